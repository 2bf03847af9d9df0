"""The processes that share a piece of work. The base class is a single process; `collectives` has larger worlds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

from multihead.core.errors import ConfigError

Item = TypeVar("Item")
Result = TypeVar("Result")

# The exit status of a process that stops only because another one failed.
PEER_FAILED_STATUS = 3


class RankError(RuntimeError):
    """Another process failed or vanished."""


class World:
    """Every process must make the same calls in the same order. Values must be picklable."""

    rank = 0
    size = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the process that writes files and prints."""
        return self.rank == 0

    def all_gather(self, value: Item) -> list[Item]:
        """Each process's value, by rank. It waits for as long as they live, and raises what one of them failed with."""
        return [value]

    def all_reduce(self, tensor: Any) -> None:
        """Replaces a tensor by its sum over all processes. Call it within `collective`."""

    def start_all_reduce(self, tensor: Any) -> Callable[[], object]:
        """As `all_reduce`, but a card goes on computing meanwhile. Call the result before the tensor is next used."""
        return lambda: None

    def broadcast(self, tensor: Any, source: int = 0) -> None:
        """Replaces a tensor by that of one process. Call it within `collective`."""

    @property
    def shares_memory(self) -> bool:
        """Whether the next two methods can be used. That takes several processes on one machine's CPU."""
        return False

    def reduce_to_owners(self, owned: Sequence[tuple[int, Any]]) -> None:
        """Replaces each tensor by its sum over all processes, in the rank that it comes with and no other."""
        raise NotImplementedError

    def broadcast_from_owners(self, owned: Sequence[tuple[int, Any]]) -> None:
        """Replaces each tensor by that of the rank that it comes with."""
        raise NotImplementedError

    @contextmanager
    def collective(self) -> Iterator[None]:
        """A block that moves tensors. It starts once all have come, and a failure within it ends the world."""
        yield

    @contextmanager
    def synchronized(self) -> Iterator[None]:
        """All leave the block together, and an error in one process is raised in all."""
        yield

    def broadcast_from_main(self, tensors: Iterable[Any]) -> None:
        """Gives every process the main one's values, in place."""
        with self.collective():
            for tensor in tensors:
                self.broadcast(tensor)

    def run_on_main(self, work: Callable[[], Result]) -> Result:
        """Does the work in rank 0 alone, and gives everyone its result."""
        with self.synchronized():
            result: Any = self.all_gather(work() if self.is_main else None)[0]
        return result

    def map(
        self, work: Callable[[Item], Result], items: Iterable[Item], mark: Callable[[Item], object]
    ) -> Iterator[tuple[Item, Result]]:
        """Deals out the items in turn, and gives everyone each item with its result, in order.

        All must have the same items, which are compared by their `mark`.
        """
        items = iter(items)
        while True:
            with self.synchronized():
                some = list(islice(items, self.size))
                marks = [mark(item) for item in some] if self.size > 1 else []
                found = self.all_gather((marks, [work(item) for item in some[self.rank : self.rank + 1]]))
                if any(theirs != marks for theirs, _ in found):
                    raise ConfigError("The processes were given different inputs. Give every one the same.")
            if not some:
                return
            yield from zip(some, (result for _, results in found for result in results), strict=True)


SINGLE_PROCESS = World()
