"""Run by package_check.py in each environment: installed_check.py COMPILER OPENMP CUDA"""

import math
import sys
from pathlib import Path

import torch

import vcfast


def check_build(compiler: str, openmp: bool, cuda: bool) -> None:
    package = Path(vcfast.__file__).parent
    assert package.is_relative_to(sys.prefix), f"imported {package}, not the installed package"
    for name in ("py.typed", "_C.pyi"):
        assert (package / name).exists(), f"{name} did not ship"
    binary = next(package.glob("_C.*.so")).read_bytes()
    assert (b"clang version" in binary) == (compiler == "clang++"), f"not built by {compiler}"
    linked = any(library in binary for library in (b"libgomp.so", b"libomp.so"))
    assert linked == openmp, f"OpenMP is {'' if linked else 'not '}linked"
    assert b"libtorch" not in binary, "the module links torch, so it suits one version only"
    assert vcfast.build_info()["cuda"] == cuda, f"expected cuda={cuda}: {vcfast.build_info()}"


def check_answers() -> None:
    """On two threads, and large enough to use them."""
    torch.set_num_threads(2)
    x = torch.randn(1500, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    expected = torch.exp(-0.1 * torch.cdist(x, x).square())
    torch.testing.assert_close(vcfast.gaussian_gram(x, gamma=0.1), expected)
    # Orthogonal unit rows in classes of 50: D² = 1/50 + 1/50 for every pair.
    rows = torch.eye(500, requires_grad=True)
    loss = torch.compile(vcfast.VCLoss("margin"), backend="aot_eager", fullgraph=True)(
        rows, torch.arange(500) % 10
    )
    loss.backward()
    assert math.isclose(loss.item(), -0.04, rel_tol=1e-3), f"the loss is {loss.item()}"
    assert rows.grad.any(), "the loss gave no gradient"
    labels = x[:, :2].norm(dim=1) > 1.2
    accuracy = vcfast.KernelSelector().fit(x[:1000], labels[:1000]).score(x[1000:], labels[1000:])
    assert accuracy > 0.9, f"the selector's accuracy is {accuracy}"


def check_threads() -> None:
    """Before scikit-learn is imported, which brings an OpenMP runtime of its own."""
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    runtimes = [path for path in mapped if "libgomp" in path]
    assert len(runtimes) == 1, f"torch's OpenMP runtime is not the only one: {runtimes}"


if __name__ == "__main__":
    check_build(sys.argv[1], *(flag == "1" for flag in sys.argv[2:]))
    check_threads()
    check_answers()
    print(f"torch {torch.__version__}, {vcfast.build_info()}")
