"""The radius-margin ratio of VC theory, as a fast PyTorch loss and a kernel selector."""

import sys as _sys
from importlib import import_module as _import_module
from pkgutil import extend_path as _extend_path
from typing import TYPE_CHECKING as _TYPE_CHECKING

# In a checkout's root, Python finds these sources before the installed package, which alone has the
# compiled module.
__path__ = _extend_path(__path__, __name__)

from ._core.kernels import Gaussian, Laplacian, Linear, Polynomial, Precomputed
from ._core.native import build_info
from ._core.solver import Exact, SoftmaxAdam
from ._torch.gram import gaussian_gram
from ._torch.head import VCHead
from ._torch.loss import VCLoss, vc_loss
from ._torch.objectives import radius_objective, simplex_quadratic
from ._torch.programs import enclosing_ball, hull_distance, pairwise_hull_distances, radius_margin
from ._version import __version__

if _TYPE_CHECKING:
    from ._sklearn.classifier import HullClassifier
    from ._sklearn.columns.column_map import ColumnMap
    from ._sklearn.selector import KernelSelector

__all__ = [
    "ColumnMap",
    "Exact",
    "Gaussian",
    "HullClassifier",
    "KernelSelector",
    "Laplacian",
    "Linear",
    "Polynomial",
    "Precomputed",
    "SoftmaxAdam",
    "VCHead",
    "VCLoss",
    "__version__",
    "build_info",
    "enclosing_ball",
    "gaussian_gram",
    "hull_distance",
    "pairwise_hull_distances",
    "radius_margin",
    "radius_objective",
    "simplex_quadratic",
    "vc_loss",
]

# Pickles name a function by its public path. Those from 0.2.0 and before used these modules.
for _name in __all__:
    if callable(globals().get(_name)):
        globals()[_name].__module__ = __name__
for _name in ("_kernels", "_loss", "_objectives", "_programs"):
    _sys.modules[f"{__name__}.{_name}"] = _sys.modules[__name__]

# These load scikit-learn, which a training script should not wait for.
_LAZY = {
    "ColumnMap": "._sklearn.columns.column_map",
    "HullClassifier": "._sklearn.classifier",
    "KernelSelector": "._sklearn.selector",
}


def __getattr__(name: str) -> type:
    if name not in _LAZY:
        raise AttributeError(f"module 'vcfast' has no attribute {name!r}")
    return getattr(_import_module(_LAZY[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
