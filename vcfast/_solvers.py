"""The two solvers' settings."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from ._inputs import check_count, check_number
from ._values import Value

DEFAULT_MEMORY = 2**31
LEAST_MEMORY = 2**16
_MOST_STEPS = 2**53  # which a float holds exactly


@dataclass(frozen=True)
class Exact(Value):
    """Pairwise coordinate steps, until the duality gap is at most `tol` times the value.

    It also stops when the gap is round-off, and warns if it reaches `max_iter` steps first. The
    default cap takes about a second on small problems, and is at least 100 steps a row.

    `memory` is the budget in bytes for kernel values. The Gram matrix is stored if it fits, and
    otherwise rows are computed as needed. `history` records the value after every step.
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


@dataclass(frozen=True)
class SoftmaxAdam(Value):
    """The paper's Algorithms 1 and 2: Adam on the logits of the weights.

    It stops after `steps` steps, or once a step moves the value by at most `tol`, and returns the
    last iterate. That is seldom near the optimum; the result's gap says how far it may be.
    """

    steps: int = 300
    lr: float = 1e-3
    tol: float = 1e-10
    _: KW_ONLY
    history: bool = False

    def __post_init__(self) -> None:
        check_count(self.steps, "steps", 0)
        check_number(self.lr, "lr", positive=True)
        check_number(self.tol, "tol")


Solver = Exact | SoftmaxAdam


def check_solver(solver: Any) -> Solver:
    """None stands for Exact()."""
    if solver is None:
        return _DEFAULT
    if not isinstance(solver, (Exact, SoftmaxAdam)):
        raise TypeError(f"solver must be vcfast's Exact() or SoftmaxAdam(), not {solver!r}")
    return solver


def memory_of(solver: Solver) -> int:
    return int(solver.memory) if isinstance(solver, Exact) else DEFAULT_MEMORY


def iteration_cap(solver: Solver, rows: int) -> int:
    if isinstance(solver, SoftmaxAdam):
        return min(int(solver.steps), _MOST_STEPS)
    if solver.max_iter is not None:
        return min(int(solver.max_iter), _MOST_STEPS)
    return max(100 * rows, min(5_000_000, 2_000_000_000 // rows))


def to_numbers(solver: Solver) -> list[float]:
    """The settings as an operator's argument."""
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


def from_numbers(numbers: list[float]) -> Solver:
    if numbers == _DEFAULT_NUMBERS:
        return _DEFAULT
    is_adam, history, tol, steps, last = numbers
    if is_adam:
        return SoftmaxAdam(int(steps), last, tol, history=bool(history))
    return Exact(tol, None if steps < 0 else int(steps), memory=int(last), history=bool(history))


_DEFAULT = Exact()
_DEFAULT_NUMBERS = to_numbers(_DEFAULT)
