"""The criteria, each of which solves and scores a batch of stored problems."""

from .base import Criterion, HeldOutCriterion, Rules, Score, Start
from .folds import FoldCriterion
from .ratio import RatioCriterion
from .span import SpanCriterion

__all__ = [
    "Criterion",
    "FoldCriterion",
    "HeldOutCriterion",
    "RatioCriterion",
    "Rules",
    "Score",
    "SpanCriterion",
    "Start",
]
