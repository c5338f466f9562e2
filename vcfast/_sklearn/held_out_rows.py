"""Finds the training rows' held-out probabilities when they are first wanted, and keeps them."""

from typing import Any

import numpy as np
import torch

from .evaluation.conformal import Conformal
from .evaluation.training_rows import ChangedRowsError, TrainingRows
from .torch_settings import plain_torch


class HeldOutRows:
    def __init__(
        self, pending: TrainingRows | None, conformal: Any = None, probabilities: Any = None
    ) -> None:
        self._pending, self._probabilities = pending, probabilities
        self._conformal = conformal and Conformal(*conformal)

    def conformal(self) -> Conformal:
        if self._conformal is None and (pending := self._pending):
            with torch.inference_mode(), plain_torch():
                self._conformal = pending.conformal()
        return self._conformal

    def probabilities(self) -> np.ndarray:
        if pending := self._pending:
            self.conformal()
            with torch.inference_mode(), plain_torch():
                self._probabilities, self._pending = pending.probabilities(), None
        if self._probabilities is None:
            raise AttributeError(
                "held_out_proba_ needs the training rows, which this model was stored without. "
                "Read it before you store the model."
            )
        return self._probabilities

    def plain(self) -> tuple[Any, Any] | None:
        """Returns the arrays to store, without those that would refit a large model."""
        try:
            if self._pending and self._pending.is_small:
                self.probabilities()
            return tuple(self.conformal()), self._probabilities
        except ChangedRowsError:
            return self._conformal and (tuple(self._conformal), None)
