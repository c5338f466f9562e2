"""Finds the training rows' held-out probabilities when they are first wanted, and keeps them."""

from dataclasses import dataclass

import numpy as np
import torch

from .evaluation.conformal import Conformal
from .evaluation.held_out import HeldOut
from .evaluation.training_rows import TrainingRows
from .torch_settings import plain_torch


@dataclass
class HeldOutRows:
    rows: TrainingRows | None
    """What further fits need, or None once every row has its probabilities."""
    margins: HeldOut | None = None
    """Those that the model was calibrated on, until they have been scored."""
    is_chosen: bool = False
    """Whether a search chose the model among several."""
    found: np.ndarray | None = None
    """[the user's rows, classes], with NaN for the rows that no fit has held out yet."""
    thresholds: Conformal | None = None

    def conformal(self) -> Conformal:
        """Scores the margins that the fit left. This never starts a fit."""
        if (rows := self.rows) and (margins := self.margins):
            with torch.inference_mode(), plain_torch():
                self.thresholds, self.found = rows.scored(margins, self.is_chosen)
                self.margins = None
                if not rows.needs_fits(self.found):
                    self.found, self.rows = rows.completed(self.found), None
        assert self.thresholds is not None
        return self.thresholds

    def probabilities(self) -> np.ndarray:
        self.conformal()
        if self.found is None:
            raise AttributeError(
                "held_out_proba_ needs the training rows, which this model was stored without. "
                "Read it before you store the model."
            )
        if rows := self.rows:
            with torch.inference_mode(), plain_torch():
                self.found, self.rows = rows.completed(self.found), None
        return self.found.copy()
