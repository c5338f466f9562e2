"""The graph from rows to the pairs' scores, and from those to decisions and probabilities.

ONNX has no sparse product to add up a class's pairs, so the scores are a table [row, a, b].
"""

import numpy as np
from sklearn.exceptions import NotFittedError

from ..._core.kernels import Linear
from ..data.rows import dense
from ..model.expansion import Expansion
from ..model.linear import middle_of, normals_of, scores_at
from ..model.model import Model
from ..model.pairs import pair_lookup
from ..model.public_layout import to_offset_table
from .graph import Graph
from .kernels import kernel_values, mapped, products

# A block's intermediate results have about so many numbers, so that they stay in the cache.
_NUMBERS_PER_BLOCK = 2**19


def rows_per_block(model: Model) -> int:
    """Returns how many rows the graph scores at once."""
    numbers = model.width + len(model.expansion.support) + len(model.classes) ** 2
    return max(_NUMBERS_PER_BLOCK // numbers, 1)


def pair_table(g: Graph, x: str, model: Model) -> str:
    """Returns [row, a, b]: the score for class a against class b."""
    x, expansion, k = mapped(g, x, model.columns), model.mapped_expansion, len(model.classes)
    if expansion.normals is not None:
        return _as_table(g, g("Add", products(g, x, expansion.normals), expansion.offsets), k)
    # With many classes and sparse rows, the pairs' normals would outweigh the support vectors.
    size_of_normals = len(expansion.offsets) * model.width
    size_of_vectors = expansion.vectors.size + expansion.multipliers.size
    if isinstance(model.kernel, Linear) and (k == 2 or size_of_normals <= size_of_vectors):
        return _as_table(g, _linear_scores(g, x, expansion), k)
    values, dtype = kernel_values(g, x, model)
    if k == 2:
        sums = g("MatMul", values, expansion.binary_weights()[:, None].astype(dtype))
        return _as_table(g, g("Add", g.cast(sums, float), expansion.offsets), k)
    # sums[row, a, b] adds up class a's support vectors, with their multipliers against class b.
    values_by_class = g.several("Split", k, values, expansion.sizes, axis=1)
    multipliers = np.split(expansion.multipliers.T.astype(dtype), expansion.class_starts[1:-1])
    by_class = [g("MatMul", *both) for both in zip(values_by_class, multipliers, strict=True)]
    sums = g("Reshape", g.cast(g("Concat", *by_class, axis=1), float), [-1, k, k])
    differences = g("Sub", sums, g("Transpose", sums, perm=[0, 2, 1]))
    return g("Add", differences, to_offset_table(expansion.offsets))


def _linear_scores(g: Graph, x: str, expansion: Expansion) -> str:
    """Returns [row, pair]. Measuring rows from amid the vectors keeps their digits."""
    origin, normals = dense(middle_of(expansion.vectors)), normals_of(expansion)
    from_origin = products(g, g("Sub", x, origin), dense(normals))
    return g("Add", from_origin, scores_at(origin[0], expansion, normals))


def _as_table(g: Graph, by_pair: str, n_classes: int) -> str:
    indices, signs = pair_lookup(n_classes)
    return g("Mul", g("Gather", by_pair, indices.astype(np.int32), axis=1), signs)


def decisions(g: Graph, table: str, model: Model) -> str:
    """Returns `Model.decisions`, with two classes as [-f, f]. The first largest is the winner."""
    k = len(model.classes)
    if k == 2:
        return g.sum(table, 2)
    if model.calibration and not model.decides_by_votes:
        return g("Sub", log_probabilities(g, table, model), model.calibration.biases)
    total, votes = g.sum(table, 2), g("Div", g("Add", g.sum(g("Sign", table), 2), k - 1.0), 2.0)
    return g("Add", votes, g("Div", total, g("Mul", g("Add", g("Abs", total), 1.0), 3.0)))


def log_probabilities(g: Graph, table: str, model: Model) -> str:
    """Returns `Model.log_probabilities`."""
    if (calibration := model.calibration) is None:
        raise NotFittedError("probability was False during the fit; fit again with it True")
    biases = calibration.biases
    exponents = g("Sub", biases - biases[:, None], g("Mul", table, float(calibration.slope)))
    logits = g("Neg", g.log_sum_exp(exponents, 2))
    return g("Sub", logits, g("Unsqueeze", g.log_sum_exp(logits, 1), [1]))
