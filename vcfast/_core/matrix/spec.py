"""A kernel as the native code takes it: a profile of a measure (csrc/common/kernel.h)."""

from typing import NamedTuple

from torch import Tensor

from ..native import Measure, Profile


class KernelSpec(NamedTuple):
    gamma: Tensor
    """In float64, on the data's device: a scalar, or one for each problem of a batch."""
    measure: int
    profile: int
    coef0: float
    degree: int

    @classmethod
    def from_formula(cls, gamma: Tensor, formula: list[float]) -> "KernelSpec":
        measure, profile, coef0, degree = formula
        return cls(gamma, int(measure), int(profile), coef0, int(degree))

    @property
    def formula(self) -> list[float]:
        """Every field but gamma, as one argument of a torch operator."""
        return [float(self.measure), float(self.profile), self.coef0, float(self.degree)]

    @property
    def is_precomputed(self) -> bool:
        return self.measure == Measure.STORED

    @property
    def is_linear(self) -> bool:
        return self.measure == Measure.DOT and self.profile == Profile.IDENTITY

    @property
    def is_decay(self) -> bool:
        return self.profile in (Profile.DECAY, Profile.RELATIVE_DECAY)

    def of_problems(self, at: int | slice) -> "KernelSpec":
        return self._replace(gamma=self.gamma[at])

    def relative(self) -> "KernelSpec":
        """Returns a kernel with the same distances in feature space and a diagonal of zeros:
        exp(-gamma d) - 1 for a decay, and -|x - z|² / 2 for the linear kernel. Others stay."""
        if self.is_linear:
            return self._replace(measure=Measure.SQUARED_DISTANCE, profile=Profile.MINUS_HALF)
        if self.profile == Profile.DECAY:
            return self._replace(profile=Profile.RELATIVE_DECAY)
        return self
