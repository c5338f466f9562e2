"""The code that the README, the guides and examples/ show."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from sklearn.svm import SVC

ROOT = Path(__file__).parents[1]
BLOCKS = {
    f"{page.stem}-{number}": block
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, block in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", BLOCKS)
def test_code_in_the_pages_runs_and_prints(name, capsys, monkeypatch, tmp_path):
    block = BLOCKS[name]
    monkeypatch.chdir(tmp_path if name.startswith("README") else ROOT)
    monkeypatch.setenv("MPLBACKEND", "agg")
    exec(block, {})
    printed = capsys.readouterr().out
    assert printed
    assert "nan" not in printed


def test_the_checkouts_root_finds_an_installed_module(tmp_path):
    """`pip install .` leaves the checkout without a compiled module, yet first on the path."""
    shutil.copytree(ROOT / "vcfast", tmp_path / "vcfast", ignore=shutil.ignore_patterns("*.so"))
    code = "import vcfast; print(vcfast.__file__, vcfast.build_info()['version'])"
    installed = os.environ | {"PYTHONPATH": str(ROOT)}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=installed)
    assert printed.decode().startswith(str(tmp_path))


def test_the_svm_head_is_an_svm_and_trains():
    exec(BLOCKS["operators-1"], found := {})
    assert ((found["scores"] > 0) == found["labels"][10:]).float().mean() > 0.85
    x, y = torch.randn(12, 3).double(), torch.arange(12) % 2
    svc = SVC(kernel="precomputed", C=1e9, tol=1e-9).fit(x @ x.T + torch.eye(12), y)
    assert found["svm_scores"](x, y, x).tolist() == pytest.approx(
        svc.decision_function(x @ x.T), abs=1e-3
    )


def test_learned_scales_switch_noise_off():
    found = runpy.run_path(str(ROOT / "examples" / "feature_scales.py"))
    assert found["noise"].max() < 0.15 * found["signal"].min()


def test_training_on_every_pixel():
    assert runpy.run_path(str(ROOT / "examples" / "every_pixel.py"))["accuracy"] > 0.8


def test_probabilities():
    found = runpy.run_path(str(ROOT / "examples" / "probabilities.py"))
    assert found["log_loss"](found["y_test"], found["probabilities"]) < 0.3


def test_demo(capsys):
    runpy.run_path(str(ROOT / "examples" / "demo.py"), run_name="__main__")
    accuracies = re.findall(r"([\d.]+)%", capsys.readouterr().out)
    assert len(accuracies) == 6
    assert min(map(float, accuracies)) > 85


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in slugs, (page, path, anchor)
