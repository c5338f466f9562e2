from collections.abc import Callable

from torch import Tensor

from ._native import Batch, Classes

_Kernel = tuple[int, int, Tensor, float, int]

class Backend: ...

backends: dict[str, Backend]
cuda_architectures: str

def judge(
    program: int, is_double: bool, tol: float, evaluation: list[float], /
) -> tuple[int, float, float]: ...
def judge_adam(
    program: int,
    is_double: bool,
    tol: float,
    evaluation: list[float],
    previous: float,
    is_last_step: bool,
    /,
) -> tuple[int, float, float]: ...

class Queue:
    def __init__(
        self,
        backend: Backend,
        threads: int,
        device: int,
        stream: int,
        allocate: Callable[[int], Tensor] | None,
        /,
    ) -> None: ...
    def gram(self, kernel: _Kernel, x: Tensor, z: Tensor, out: Tensor, /) -> None: ...
    def decay(self, distances: Tensor, gammas: Tensor, out: Tensor, /) -> None: ...
    def product(
        self, kernel: _Kernel, x: Tensor, z: Tensor, weights: Tensor, out: Tensor, /
    ) -> None: ...
    def gradient(
        self,
        kernel: _Kernel,
        x: Tensor,
        z: Tensor,
        coefficients: int,
        row_stride: int,
        column_stride: int,
        add_transpose: bool,
        by_x: Tensor,
        by_gamma: Tensor,
        /,
    ) -> None: ...
    def objective(
        self,
        kernel: _Kernel,
        x: Tensor,
        on_second_side: Tensor | None,
        logits: Tensor,
        ridge: float,
        value: Tensor,
        by_logits: Tensor,
        coefficients: Tensor,
        /,
    ) -> None: ...
    def check_gram(self, matrix: Tensor, faults: Tensor, /) -> None: ...
    def submatrix(self, matrix: Tensor, rows: Tensor, out: Tensor, /) -> None: ...
    def solve_exact(
        self, batch: Batch, tol: float, piece_gap: float, linear: Tensor | None, warm: bool, /
    ) -> None: ...
    def solve_adam(
        self, batch: Batch, lr: float, tol: float, logits: Tensor, means: Tensor, squares: Tensor, /
    ) -> None: ...
    def group_rows(
        self,
        x: Tensor,
        labels: Tensor,
        ignore_index: int,
        seed: Tensor | None,
        normalize: bool,
        order: Tensor,
        starts: Tensor,
        count: Tensor,
        grouped: Tensor,
        lengths: Tensor,
        /,
    ) -> None: ...
    def ungroup_gradient(
        self,
        grouped: Tensor,
        by_grouped: Tensor,
        lengths: Tensor,
        order: Tensor,
        classes: Classes,
        normalize: bool,
        by_x: Tensor,
        /,
    ) -> None: ...
    def loss_value(
        self,
        classes: Classes,
        lengths: Tensor,
        distances_sq: Tensor,
        radius_sq: Tensor | None,
        loss: Tensor,
        /,
    ) -> None: ...
    def gram_gradient(
        self,
        classes: Classes,
        weights: Tensor,
        by_distance_sq: Tensor,
        ball_weights: Tensor | None,
        by_radius_sq: Tensor | None,
        out: Tensor,
        /,
    ) -> None: ...
    def span(self, batch: Batch, out: Tensor, /) -> None: ...
