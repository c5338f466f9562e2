"""How the build chooses nvcc and architectures. The tools are scripts, and nothing is compiled."""

import ast
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import setup_cuda

ROOT = Path(__file__).parents[1]
OURS, TORCHS = "VCFAST_CUDA_ARCHITECTURES", "TORCH_CUDA_ARCH_LIST"
CODES_12 = "50 60 70 75 80 86 87 89 90"
CODES_13 = "75 80 86 87 89 90 100 110 103 120 121"
REJECTION = 'host_config.h:1:2: error: #error "unsupported GNU version!" costs $5 \\ #1'
FAULTS = {
    "old": ({"release": "11.5"}, "is release 11.5, and vcfast needs nvcc 11.8 or later"),
    "unknown": ({"release": ""}, "is of no known release"),
    "host compiler": ({"complaint": REJECTION}, f"failed: {REJECTION}"),
}


class Machine:
    """A PATH that holds only the scripts that a test puts there."""

    def __init__(self, folder):
        self.folder = folder

    def script(self, name, body):
        path = self.folder / name
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return str(path)

    def nvcc(self, release="13.0", codes=CODES_13, complaint=None):
        fail = f"printf '%s\\n' 'In file included from' {shlex.quote(complaint or '')} '  | ^'"
        return self.script(
            "nvcc",
            f"""case "$*" in
            --version) echo "Cuda compilation tools, release {release}, V0";;
            --list-gpu-code) printf 'sm_%s\\n' {codes};;
            *--dryrun*) echo '#$ LIBRARIES=  "-L/a toolkit/lib"' >&2;;
            *) echo "$*" >> {self.folder}/compiles; {f"{fail} >&2; exit 1" if complaint else ":"};;
            esac""",
        )

    def cards(self, *capabilities):
        self.script("nvidia-smi", f"printf '%s\\n' {' '.join(capabilities)}")

    def setup_py(self):
        """Runs setup.py as far as ninja, and returns the outcome and the plans that it wrote."""
        for tool in ("ninja", "c++"):
            self.script(tool, "")
        command = [sys.executable, "setup.py", "build_ext", "-t", self.folder, "-b", self.folder]
        result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        return result, [path.read_text() for path in self.folder.glob("*.ninja")]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    for variable in ("NVCC", "CXX", OURS, TORCHS):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    return Machine(tmp_path)


def codes():
    return " ".join(re.findall(r",code=(\w+)", " ".join(setup_cuda.find_cuda().command)))


@pytest.mark.parametrize(("fault", "reason"), FAULTS.values(), ids=FAULTS)
def test_an_unusable_nvcc_leaves_cuda_out(machine, monkeypatch, fault, reason):
    nvcc = machine.nvcc(**fault)
    monkeypatch.setenv(TORCHS, "8.0")
    assert setup_cuda.find_cuda().startswith(f"{nvcc} {reason}")


@pytest.mark.parametrize("variable", ["NVCC", OURS])
@pytest.mark.parametrize(("fault", "reason"), FAULTS.values(), ids=FAULTS)
def test_an_unusable_nvcc_fails_if_asked_for(machine, monkeypatch, variable, fault, reason):
    nvcc = machine.nvcc(**fault)
    monkeypatch.setenv(variable, nvcc if variable == "NVCC" else "80")
    with pytest.raises(SystemExit, match=f"{variable} asks for CUDA.*{re.escape(reason)}"):
        setup_cuda.find_cuda()


def test_a_missing_nvcc(machine, monkeypatch):
    assert "no nvcc on PATH" in setup_cuda.find_cuda()
    monkeypatch.setenv(OURS, "80")
    with pytest.raises(SystemExit, match="no nvcc on PATH"):
        setup_cuda.find_cuda()
    monkeypatch.setenv("NVCC", str(machine.folder / "absent"))
    with pytest.raises(SystemExit, match="absent cannot be run"):
        setup_cuda.find_cuda()


def test_an_empty_nvcc_overrides_a_list(machine, monkeypatch):
    machine.nvcc()
    monkeypatch.setenv("NVCC", "")
    monkeypatch.setenv(OURS, "80")
    assert setup_cuda.find_cuda() == "NVCC was set to be empty"


@pytest.mark.parametrize(
    ("cxx", "options"),
    [
        ("", []),
        ("clang++", ["-ccbin=clang++"]),
        ("ccache g++ -Wl,-s", ["-ccbin=g++", r"-Xcompiler=-Wl\,-s"]),
    ],
)
def test_nvcc_uses_cxx_and_is_probed_once(machine, monkeypatch, cxx, options):
    machine.nvcc(release="11.8")
    monkeypatch.setenv("CXX", cxx)
    command = setup_cuda.find_cuda().command
    assert [word for word in command if word.startswith(("-ccbin", "-Xcompiler"))] == options
    (probe,) = (machine.folder / "compiles").read_text().splitlines()
    assert probe.split()[: len(options)] == options


@pytest.mark.parametrize("variable", [OURS, TORCHS])
@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("80 90", "sm_80 sm_90 compute_90"),
        ("sm_120,sm_80", "sm_120 sm_80 compute_80"),
        ("8.0 9.0", "sm_80 sm_90"),
        ("8.0;8.6+PTX", "sm_80 sm_86 compute_86"),
        (" 8.0+PTX; 12.0;", "sm_80 sm_120 compute_80"),
        ("9.0a", "sm_90a"),
        ("Turing;Ampere+Tegra", "sm_75 sm_87 compute_75"),
        ("native", "sm_89 compute_89"),
        ("", "sm_89 compute_89"),
    ],
)
def test_spellings(machine, monkeypatch, variable, listed, expected):
    machine.nvcc()
    machine.cards("8.9")
    monkeypatch.setenv(variable, listed)
    assert codes() == expected


def test_our_list_overrides_torchs(machine, monkeypatch):
    machine.nvcc()
    monkeypatch.setenv(TORCHS, "8.0")
    monkeypatch.setenv(OURS, "9.0")
    assert setup_cuda.find_cuda().architectures == ["sm_90"]


@pytest.mark.parametrize("entry", ["7.0", "8", "8.00", "9.0+ptx", "H100"])
def test_an_unknown_entry_is_named(machine, monkeypatch, entry):
    machine.nvcc()
    complaint = f"lists '{entry}', and this nvcc knows only 7.5 8.0"
    monkeypatch.setenv(TORCHS, f"8.0 {entry}")
    assert f"{TORCHS} {complaint}" in setup_cuda.find_cuda()
    monkeypatch.setenv(OURS, f"8.0 {entry}")
    with pytest.raises(SystemExit, match=re.escape(f"{OURS} {complaint}")):
        setup_cuda.find_cuda()


@pytest.mark.parametrize(
    ("known", "cards", "expected"),
    [
        (CODES_12, [], "sm_70 sm_80 sm_87 sm_90 compute_80"),
        (CODES_13, ["[N/A]"], "sm_75 sm_80 sm_87 sm_90 sm_100 sm_110 sm_120 compute_100"),
        (CODES_13, ["12.0", "8.6", "8.6"], "sm_86 sm_120 compute_120"),
        (CODES_12, ["12.0"], "sm_90 compute_90"),
        (CODES_13, ["6.1", "9.0"], "sm_90 compute_90"),
    ],
    ids=["nvcc 12", "nvcc 13", "several cards", "a newer card", "an old card too"],
)
def test_without_a_list(machine, known, cards, expected):
    machine.nvcc(codes=known)
    machine.cards(*cards)
    assert codes() == expected


def test_nvidia_smi_without_a_driver_lists_no_card(machine):
    machine.nvcc(codes="75 80")
    machine.script("nvidia-smi", "echo 'NVIDIA-SMI has failed'; exit 9")
    assert codes() == "sm_75 sm_80 compute_80"


def test_a_card_that_nvcc_has_dropped(machine):
    machine.nvcc()
    machine.cards("7.0")
    assert "too new for the machine's sm_70 card" in setup_cuda.find_cuda()


def test_architectures_share_ptx_only_where_the_sources_treat_them_alike():
    sources = "".join(path.read_text() for path in ROOT.glob("csrc/*/*"))
    thresholds = re.findall(r"__CUDA_ARCH__ *(?:<|>=) *(\d+)0\b", sources)
    assert len(thresholds) == len(re.findall(r"__CUDA_ARCH__ *[<>=!]", sources)) > 0
    for binary, ptx in setup_cuda.GENERATIONS.items():
        assert not [threshold for threshold in thresholds if ptx < int(threshold) <= binary]


def test_the_plan_with_cuda(machine, monkeypatch):
    machine.nvcc()
    monkeypatch.setenv(OURS, "8.0 9.0a")
    _, (plan,) = machine.setup_py()
    assert f'-D{OURS}="sm_80 sm_90a"' in plan
    assert "'-L/a toolkit/lib' -lcudart_static" in plan
    assert plan.count("code=sm_90a") == plan.count("build cuda/")
    assert {plan.count(f"/{source.name}") for source in ROOT.glob("csrc/cuda/*.cu")} == {1}


def test_the_reason_reaches_the_output_and_the_module(machine):
    machine.nvcc(complaint=REJECTION)
    result, (plan,) = machine.setup_py()
    assert result.returncode == 0
    assert REJECTION in result.stderr
    assert "cuda/" not in plan
    command = next(line for line in plan.splitlines() if "ABSENT_BECAUSE" in line)
    literal = shlex.split(command.replace("$$", "$"))[-1].partition("=")[2]
    assert ast.literal_eval(literal).endswith(REJECTION)


def test_a_build_that_asked_for_cuda_stops_before_it_compiles(machine, monkeypatch):
    monkeypatch.setenv("NVCC", machine.nvcc(release="11.5"))
    result, plans = machine.setup_py()
    assert (result.returncode, plans) == (1, [])
    assert "needs nvcc 11.8" in result.stderr
    assert "Traceback" not in result.stderr
