"""Keeps the caller's settings of torch from changing an estimator's results."""

from contextlib import ExitStack

import torch


def plain_torch() -> ExitStack:
    """Sets the caller's autocast and default device aside. Each context takes time, so only those
    that are needed are entered."""
    stack = ExitStack()
    for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
        stack.enter_context(torch.autocast(kind, enabled=False))
    if torch.empty(0).device.type != "cpu":
        stack.enter_context(torch.device("cpu"))
    return stack
