"""The pairs' scores as a table [row, a, b], and the decisions and probabilities that follow."""

import numpy as np
from sklearn.exceptions import NotFittedError

from ..._core.kernels import Linear
from ..data.rows import dense, medians_of
from ..model.expansion import Expansion, pair_tables
from ..model.model import Model
from .graph import Graph
from .kernels import kernel_values, mapped, products

_NUMBERS_PER_BLOCK = 2**19


def rows_per_block(model: Model) -> int:
    numbers = model.width + len(model.expansion.support) + model.expansion.offsets.size
    return max(_NUMBERS_PER_BLOCK // numbers, 1)


def pair_table(g: Graph, x: str, model: Model) -> str:
    x, expansion, k = mapped(g, x, model.columns), model.mapped_expansion, len(model.classes)
    if expansion.normals is not None:
        return _as_table(g, g("Add", products(g, x, expansion.normals), expansion.intercepts()), k)
    # With many classes and sparse rows, the pairs' normals would outweigh the support vectors.
    in_normals = k * (k - 1) // 2 * model.width
    in_vectors = expansion.vectors.size + expansion.multipliers.size
    if isinstance(model.kernel, Linear) and (k == 2 or in_normals <= in_vectors):
        return _from_normals(g, x, expansion)
    values, dtype = kernel_values(g, x, model)
    multipliers = expansion.multipliers.T.astype(dtype)
    if k == 2:
        signed = (multipliers[:, :1] - multipliers[:, 1:]).copy()
        by_pair = g("Add", g.cast(g("MatMul", values, signed), float), expansion.intercepts())
        return _as_table(g, by_pair, k)
    parts = g.several("Split", k, values, expansion.sizes, axis=1)
    factors = zip(parts, np.split(multipliers, expansion.sizes.cumsum()[:-1]), strict=True)
    by_class = g("Concat", *(g("MatMul", *both) for both in factors), axis=1)
    sums = g("Reshape", g.cast(by_class, float), [-1, k, k])
    differences = g("Sub", sums, g("Transpose", sums, perm=[0, 2, 1]))
    return g("Add", differences, expansion.offsets.astype(np.float64))


def _from_normals(g: Graph, x: str, expansion: Expansion) -> str:
    origin = dense(medians_of(expansion.vectors))
    from_origin = products(g, g("Sub", x, origin), dense(expansion.linear_normals()))
    by_pair = g("Add", from_origin, expansion.linear_scores_at(origin[0]))
    return _as_table(g, by_pair, len(expansion.sizes))


def _as_table(g: Graph, by_pair: str, k: int) -> str:
    numbers, signs = pair_tables(k)
    return g("Mul", g("Gather", by_pair, numbers, axis=1), signs)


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
    if (calibration := model.calibration) is None:
        raise NotFittedError("probability was False during the fit; fit again with it True")
    biases = calibration.biases
    exponents = g("Sub", biases - biases[:, None], g("Mul", table, float(calibration.slope)))
    logits = g("Neg", g.log_sum_exp(exponents, 2))
    return g("Sub", logits, g("Unsqueeze", g.log_sum_exp(logits, 1), [1]))
