"""Vapnik's bounds for a hard-margin classifier."""

import math

from ._kernels import Kernel, Linear, Polynomial


def feature_dimension(kernel: Kernel | None, columns: int) -> float:
    if kernel is None or isinstance(kernel, Linear):
        return columns
    if isinstance(kernel, Polynomial):  # the number of monomials
        variables = columns + (kernel.coef0 > 0)
        return math.comb(variables + kernel.degree - 1, kernel.degree)
    return math.inf


def vc_dimension(ratio: float, dimension: float, rows: int) -> int:
    # Past `rows` the growth function's formula no longer holds, and the bound would turn negative.
    return min(math.ceil(min(ratio, dimension, rows)) + 1, rows)


def error_bound(vc_dimension: int, rows: int, confidence: float) -> float:
    """Without training errors, the bound is Vapnik's epsilon itself."""
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, not {confidence}")
    growth = vc_dimension * (math.log(2 * rows / vc_dimension) + 1)
    return 4 * (growth - math.log((1 - confidence) / 4)) / rows
