"""Solves the ball and the hulls of a kernel matrix within a budget. `Problem` is the entry."""

from .._native import Program, Status
from .classes import Classes, pairs_of
from .problem import MatrixStack, Problem
from .settings import Exact, SoftmaxAdam, Solver, check_solver
from .solution import Solution

__all__ = [
    "Classes",
    "Exact",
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
