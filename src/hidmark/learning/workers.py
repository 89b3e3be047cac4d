"""Who runs the work: this process, or a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from hidmark.runtime import progress
from hidmark.runtime.threads import limited_to


class Workers:
    """This process. A handle to a value is the value itself."""

    remote = False

    def submit(self, function: Callable[..., Any], *handles: Any) -> Any:
        """A handle to the result of `function`, which stays where it was computed."""
        return function(*handles)

    def map(self, function: Callable[..., Any], items: Sequence[Any], *handles: Any) -> Iterator[Any]:
        """`function(item, *handles)` for each item, in order. Items may be handles too."""
        return (function(item, *handles) for item in items)

    def each(self, description: str, function: Callable[..., Any], items: Sequence[Any]) -> Iterator[Any]:
        """`map`, with a progress bar."""
        with progress.task(description, len(items)) as advance:
            for result in self._one_by_one(function, items):
                advance(1)
                yield result

    def _one_by_one(self, function: Callable[..., Any], items: Sequence[Any]) -> Iterator[Any]:
        return self.map(function, items)


class Cluster(Workers):
    """The workers of a `distributed.Client`. If one is lost, Dask computes again what it held."""

    remote = True

    def __init__(self, client: Any) -> None:
        self.client = client

    def submit(self, function: Callable[..., Any], *handles: Any) -> Any:
        return self.client.submit(partial(_in_worker, function), *handles, pure=False)

    def map(self, function: Callable[..., Any], items: Sequence[Any], *handles: Any) -> Iterator[Any]:
        return iter(self.client.gather([self.submit(function, item, *handles) for item in items]))

    def _one_by_one(self, function: Callable[..., Any], items: Sequence[Any]) -> Iterator[Any]:
        waiting = [self.submit(partial(function, item)) for item in items][::-1]
        while waiting:
            yield waiting.pop().result()


def _in_worker(function: Callable[..., Any], *arguments: Any) -> Any:
    # Dask runs a task on each of a worker's threads already.
    with limited_to(1):
        return function(*arguments)


def workers_for(client: Any) -> Workers:
    return Workers() if client is None else Cluster(client)
