"""The base of kernels and solvers: frozen values that scikit-learn can clone and search over."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class Value:
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Returns the fields by name, for scikit-learn.

        Args:
            deep: Ignored, since no field has parameters of its own.
        """
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
