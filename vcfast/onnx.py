"""Importing this module lets skl2onnx export `HullClassifier` and `KernelSelector`.

    import skl2onnx, vcfast.onnx
    model = skl2onnx.to_onnx(pipeline, X[:1], options={"zipmap": False})

The first output is the label. The second has a column for each class: `predict_proba` with
probability=True, or else `decision_function`, whose score f for two classes becomes [-f, f].

The options are zipmap, raw_scores, nocl and output_class_labels. As for `SVC`, a model without
probabilities gets no ZipMap. The file needs opset 13 or later, and only onnxruntime to run.
"""

from importlib.util import find_spec as _find_spec

if not (_find_spec("skl2onnx") and _find_spec("onnxruntime")):
    raise ImportError('exporting needs skl2onnx and onnxruntime: pip install "vcfast[onnx]"')

from ._sklearn.export.converter import input_types
from ._sklearn.export.converter import register as _register

__all__ = ["input_types"]

_register()
