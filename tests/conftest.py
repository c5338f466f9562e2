import importlib.util
import os
import sys
import sysconfig
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path

import hypothesis
import pytest
import torch
from sklearn.datasets import load_breast_cancer

import vcfast
from tests.pretend_card import HostQueue, pretend_card
from vcfast._core import native

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=30,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

# tools/gpu_check.py rehearses with "emulated".
GPU_BACKEND = os.environ.get("VCFAST_GPU_BACKEND", "cuda")
# Of those that this machine can run. "cpu" is the best.
LESSER_INSTRUCTION_SETS = [name for name in native._C.backends if name != "cuda"][1:]


@cache
def emulator():
    folder = os.environ.get("VCFAST_EMULATOR", Path(__file__).parents[1] / "build" / "emulator")
    path = Path(folder, "_emulated" + sysconfig.get_config_var("EXT_SUFFIX"))
    assert path.exists(), "build the emulator first: python tests/emulator/build.py"
    module = importlib.util.module_from_spec(
        importlib.util.spec_from_file_location("_emulated", path)
    )
    module.__spec__.loader.exec_module(module)
    return module


@pytest.hookimpl(tryfirst=True)  # before `-m gpu` is applied
def pytest_collection_modifyitems(items):
    for item in items:
        if hasattr(item, "callspec") and item.callspec.params.get("backend") == GPU_BACKEND:
            item.add_marker("gpu")


@pytest.fixture(params=["cpu", *LESSER_INSTRUCTION_SETS, "emulated", "cuda"])
def backend(request, monkeypatch):
    """The device to put inputs on. Under "emulated" that is a pretend card, whose tensors go
    through the CUDA kernels. In a test that is marked `traced`, CPU tensors do that."""
    if request.param in LESSER_INSTRUCTION_SETS:
        monkeypatch.setattr(native, "_INSTRUCTION_SET", request.param)
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if request.param != "emulated":
        yield torch.device("cuda" if request.param == "cuda" else "cpu")
        return
    is_traced = request.node.get_closest_marker("traced")
    with nullcontext(torch.device("cpu")) if is_traced else pretend_card() as card:
        module, host_queue = emulator(), native._queue
        allocate = partial(torch.empty, dtype=torch.uint8, device=card)
        queue = module.Queue(module.backends["cuda"], 1, card, 0, allocate)
        monkeypatch.setattr(
            native,
            "_queue",
            lambda device: queue if device.type == card.type else HostQueue(host_queue(device)),
        )
        monkeypatch.setattr(native, "is_gpu", lambda device: device.type == card.type)
        monkeypatch.setattr(native, "multiprocessors", lambda device: 20)  # each costs time here
        yield card


@pytest.fixture(params=[torch.float32, torch.float64], ids=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def cancer_arrays():
    x, y = load_breast_cancer(return_X_y=True)
    return (x - x.mean(0)) / x.std(0), y


@pytest.fixture
def cancer(cancer_arrays, backend):
    return tuple(torch.tensor(array, device=backend) for array in cancer_arrays)


@pytest.fixture
def set_constants(monkeypatch):
    """Sets constants in every module that has them, to reach a route at a small size."""
    vcfast.KernelSelector  # noqa: B018 (loads the estimators' modules)

    def set_(**constants):
        modules = [module for name, module in sys.modules.items() if name.startswith("vcfast.")]
        for name, value in constants.items():
            owners = [module for module in modules if name in vars(module)]
            assert owners, f"no module has {name}"
            for module in owners:
                monkeypatch.setattr(module, name, value)

    return set_


@pytest.fixture
def small_is_large(set_constants):
    """Makes max_basis="auto" treat 300 rows as it would 40,000, with a basis of 60."""
    set_constants(EXACT_ROWS=300, EXACT_PAIR_ROWS=100, BASIS_ROWS=60)
