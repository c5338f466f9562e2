"""A linear classifier on unit rows."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .._core.inputs import check_number


class VCHead(nn.Module):
    """Scales rows to one length, as `VCLoss` does, and then applies a linear layer.

    Args:
        in_features: The width of the embeddings.
        n_classes: The number of logits.
        scale: The rows' length. By default it is chosen from the two sizes, so that the usual
            learning rates work. It is part of the `state_dict`.
        device: As for `nn.Linear`.
        dtype: As for `nn.Linear`.
    """

    scale: Tensor

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        *,
        scale: float | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        # Not a base class: tools that swap out every nn.Linear would drop the scaling with it.
        self.linear = nn.Linear(in_features, n_classes, device=device, dtype=dtype)
        length = _usual_scale(in_features, n_classes) if scale is None else scale
        self._initial_scale = check_number(length, "scale", positive=True)
        self.register_buffer("scale", self.linear.weight.new_full((), self._initial_scale))

    def reset_parameters(self) -> None:
        """Draws the linear layer afresh, and sets the scale to what it was built with."""
        self.linear.reset_parameters()
        nn.init.constant_(self.scale, self._initial_scale)

    def forward(self, embeddings: Tensor) -> Tensor:
        """Returns the logits.

        Args:
            embeddings: A tensor whose last axis has `in_features` entries.
        """
        wide = torch.promote_types(embeddings.dtype, torch.float32)  # squares overflow in float16
        factors = self.scale * inverse_root(embeddings.to(wide).square().sum(-1, keepdim=True))
        return self.linear((embeddings * factors).to(embeddings.dtype))

    # Loaders give a module empty memory, and then initialise only the layers that they know. So the
    # scale fills its own.

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "VCHead":
        before = self.scale
        super()._apply(fn, recurse)
        if self.scale is not before:
            self.scale.detach()[...] = self._initial_scale if before.is_meta else before.detach()
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        # from_pretrained marks the tensors that it found in a checkpoint.
        is_unfilled = name == "scale" and name in self._buffers and self.scale.is_meta
        if is_unfilled and not hasattr(value, "_is_hf_initialized"):
            value = torch.full_like(value, self._initial_scale)
        super().__setattr__(name, value)

    # Heads from before 0.4.0 had no scale, which is a scale of 1.

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "scale" not in self._buffers:
            self.register_buffer("scale", self.linear.weight.new_ones(()))
        if "_initial_scale" not in state:
            self._initial_scale = 1.0 if self.scale.is_meta else float(self.scale)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        if (weight := state_dict.get(f"{prefix}linear.weight")) is not None:
            state_dict.setdefault(f"{prefix}scale", torch.ones((), device=weight.device))
        if (scale := state_dict.get(f"{prefix}scale")) is not None and self.scale.is_meta:
            self.scale = torch.empty_like(self.scale, device=scale.device)  # so the next is kept
        super()._load_from_state_dict(state_dict, prefix, *rest)


def _usual_scale(in_features: int, n_classes: int) -> float:
    """The loss's curvature goes as the squared scale over the classes, so SGD needs a scale that
    grows with their root. Beyond 4 for each entry, the first logits would be too far from equal."""
    width = math.sqrt(in_features)
    return min(4 * width, max(min(2 * width, 16), 2 * math.sqrt(n_classes)))


def inverse_root(length_sq: Tensor) -> Tensor:
    """Returns 0 for a row of zeros. A small floor would give that row a gradient of 1e12."""
    empty = length_sq == 0
    return length_sq.masked_fill(empty, 1).rsqrt().masked_fill(empty, 0)
