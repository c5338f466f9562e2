"""Spreads work through joblib, whose back end may be a cluster."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

Result = TypeVar("Result")


class Workers:
    def __init__(self, n_jobs: int | None) -> None:
        self.count = effective_n_jobs(n_jobs)
        self._backend = get_active_backend()[0]
        # joblib would send data to a Dask cluster for every call, and fail if the worker that had
        # it were lost. So its client is asked directly.
        self._cluster = getattr(self._backend, "client", None) if self.count > 1 else None

    def place(self, value: Any) -> Any:
        """Returns what stands for the value among the arguments of `map`. On a cluster that is a
        task's result, which goes there once, and which the scheduler can make again."""
        if self._cluster is None:
            return value
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._cluster.submit(_Parcel(value).open, pure=False)

    def map(
        self, function: Callable[..., Result], calls: Iterable[tuple[Any, ...]]
    ) -> list[Result]:
        if self.count == 1:
            return [function(*arguments) for arguments in calls]
        if self._cluster is None:
            spread = Parallel(self.count, prefer="threads")  # which would ignore a configured count
            return spread(delayed(function)(*arguments) for arguments in calls)
        tasks = [self._cluster.submit(function, *arguments, pure=False) for arguments in calls]
        with self._backend.retrieval_context():  # frees the thread, if this is a task itself
            return self._cluster.gather(tasks)


class _Parcel:
    """Dask takes containers apart, but not this."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def open(self) -> Any:
        return self.value
