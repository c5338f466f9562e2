"""Solves the ball and the hulls of a kernel matrix within a budget. `Problem` is the entry."""

from ..native import Program, Status
from .budget import Budget
from .classes import Classes, pairs_of
from .hyperplanes import Hyperplanes
from .problem import MatrixStack, Problem
from .settings import Exact, SoftmaxAdam, Solver, check_solver
from .solution import Solution

__all__ = [
    "Budget",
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
    "pairs_of",
]
