"""The two solvers' settings."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from ..inputs import check_count, check_number
from ..values import Value

# This holds a float32 matrix of 23,000 rows, and leaves room on a laptop or a small card.
DEFAULT_MEMORY = 2**31
# With less, a working set would have too few rows to make progress.
LEAST_MEMORY = 2**16
_MOST_STEPS = 2**53  # which a float holds exactly


@dataclass(frozen=True)
class Exact(Value):
    """Solves by sequential minimal optimisation (SMO), to a proven duality gap.

    Args:
        tol: It stops once the gap is at most this share of the value, or is round-off.
        max_iter: It warns if it reaches this many steps first. The default takes about a second on
            small problems, and is at least 100 steps a row.
        memory: The budget in bytes for kernel values. What does not fit is computed as needed.
        history: Whether to record the value after every step.
    """

    tol: float = 1e-4
    max_iter: int | None = None
    _: KW_ONLY
    memory: int = DEFAULT_MEMORY
    history: bool = False

    def __post_init__(self) -> None:
        check_number(self.tol, "tol")
        if self.max_iter is not None:
            check_count(self.max_iter, "max_iter", 0)
        if check_number(self.memory, "memory") < LEAST_MEMORY:
            raise ValueError(f"memory must be at least {LEAST_MEMORY} bytes, not {self.memory}")

    def _iteration_cap(self, rows: int, is_training_step: bool, is_stored: bool) -> int:
        if self.max_iter is not None:
            return min(int(self.max_iter), _MOST_STEPS)
        if is_training_step:  # it must not stall on one hard pair, whose last weights serve as well
            return 2000 + 20 * rows
        per_row = 100 if is_stored else 500  # a working set takes more steps, and far cheaper ones
        return max(per_row * rows, min(5_000_000, 2_000_000_000 // rows))


@dataclass(frozen=True)
class SoftmaxAdam(Value):
    """Runs the paper's Algorithms 1 and 2, which are Adam on the logits of the weights.

    It returns the last iterate. That is seldom near the optimum; its gap says how far it may be.

    Args:
        steps: It stops after this many steps.
        lr: Adam's learning rate.
        tol: It also stops once a step moves the value by at most this.
        history: Whether to record the value after every step.
    """

    steps: int = 300
    lr: float = 1e-3
    tol: float = 1e-10
    _: KW_ONLY
    history: bool = False
    memory: ClassVar[int] = DEFAULT_MEMORY

    def __post_init__(self) -> None:
        check_count(self.steps, "steps", 0)
        check_number(self.lr, "lr", positive=True)
        check_number(self.tol, "tol")

    def _iteration_cap(self, rows: int, is_training_step: bool, is_stored: bool) -> int:
        return min(int(self.steps), _MOST_STEPS)


Solver = Exact | SoftmaxAdam


def check_solver(solver: Any) -> Solver:
    """Returns the solver, or Exact() for None."""
    if solver is None:
        return _DEFAULT
    if not isinstance(solver, (Exact, SoftmaxAdam)):
        raise TypeError(f"solver must be vcfast's Exact() or SoftmaxAdam(), not {solver!r}")
    return solver


def to_numbers(solver: Solver) -> list[float]:
    """Returns the settings as an operator's argument."""
    if isinstance(solver, SoftmaxAdam):
        return [
            1.0,
            float(solver.history),
            float(solver.tol),
            float(solver.steps),
            float(solver.lr),
        ]
    max_iter = -1 if solver.max_iter is None else solver.max_iter
    return [0.0, float(solver.history), float(solver.tol), float(max_iter), float(solver.memory)]


def records_history(numbers: list[float]) -> bool:
    return bool(numbers[1])


def from_numbers(numbers: list[float]) -> Solver:
    if numbers == _DEFAULT_NUMBERS:
        return _DEFAULT
    is_adam, history, tol, steps, last = numbers
    if is_adam:
        return SoftmaxAdam(int(steps), last, tol, history=bool(history))
    return Exact(tol, None if steps < 0 else int(steps), memory=int(last), history=bool(history))


_DEFAULT = Exact()
_DEFAULT_NUMBERS = to_numbers(_DEFAULT)
