"""Who runs the work: this process, or a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from hidmark.runtime import progress
from hidmark.runtime.threads import limited_to

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")


class Workers:
    """This process. A handle to a value is the value itself."""

    remote = False

    def submit(self, function: Callable[..., object], *handles: object) -> object:
        """A handle to the result of `function`, which stays where it was computed."""
        return function(*handles)

    def map(self, function: Callable[..., T], items: Sequence[object], *handles: object) -> Iterator[T]:
        """`function(item, *handles)` for each item, in order. Items may be handles too."""
        return (function(item, *handles) for item in items)

    def each(self, description: str, function: Callable[..., T], items: Sequence[object]) -> Iterator[T]:
        """`map`, with a progress bar."""
        with progress.task(description, len(items)) as advance:
            for result in self._one_by_one(function, items):
                advance(1)
                yield result

    def _one_by_one(self, function: Callable[..., T], items: Sequence[object]) -> Iterator[T]:
        return self.map(function, items)


class Cluster(Workers):
    """The workers of a `distributed.Client`. If one is lost, Dask computes again what it held."""

    remote = True

    def __init__(self, client: "Client") -> None:
        self.client = client

    def submit(self, function: Callable[..., object], *handles: object) -> object:
        return self.client.submit(partial(_in_worker, function), *handles, pure=False)

    def map(self, function: Callable[..., T], items: Sequence[object], *handles: object) -> Iterator[T]:
        return iter(self.client.gather([self.submit(function, item, *handles) for item in items]))

    def _one_by_one(self, function: Callable[..., T], items: Sequence[object]) -> Iterator[T]:
        waiting = [self.client.submit(partial(_in_worker, function, item), pure=False) for item in items][::-1]
        while waiting:
            yield waiting.pop().result()


def _in_worker(function: Callable[..., T], *arguments: object) -> T:
    # Dask runs a task on each of a worker's threads already.
    with limited_to(1):
        return function(*arguments)


def workers_for(client: "Client | None") -> Workers:
    return Workers() if client is None else Cluster(client)
