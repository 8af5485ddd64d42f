"""A sorted selection of rows, which are decoded only when they are read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nextpage.arrays import Ints


@dataclass(frozen=True, eq=False)
class Listing[R]:
    """Holds no snapshot, so a slow reader does not keep an old model in memory."""

    total_count: int
    """The number of matching rows, before `offset` and `limit`."""
    indices: Ints
    decode_rows: Callable[[Ints], list[R]]
    warning: str | None = None
    """What the user must know about the rows, such as the part of their period that is not kept."""

    def __len__(self) -> int:
        return len(self.indices)

    def iter_batches(self, batch_size: int) -> Iterator[list[R]]:
        for start in range(0, len(self), batch_size):
            yield self.decode_rows(self.indices[start : start + batch_size])

    def to_list(self) -> list[R]:
        return self.decode_rows(self.indices)
