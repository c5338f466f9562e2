"""Solves the ball and the hulls of a kernel matrix within a budget. `Problem` is the entry."""

from ..native import Program, Status
from .classes import Classes, pairs_of, slot_of
from .hyperplanes import Hyperplanes, pair_sums
from .problem import MatrixStack, Problem
from .settings import Exact, SoftmaxAdam, Solver, check_solver
from .solution import Solution

__all__ = [
    "Classes",
    "Exact",
    "Hyperplanes",
    "MatrixStack",
    "Problem",
    "Program",
    "SoftmaxAdam",
    "Solution",
    "Solver",
    "Status",
    "check_solver",
    "pair_sums",
    "pairs_of",
    "slot_of",
]
