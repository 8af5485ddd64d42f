"""The result of `predict_many`."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import overload

from nextpage.predict.query import Answer

_BLOCK_SIZE = 128


class AnswerList(Sequence[Answer]):
    """Answers that are already ranked, and become Python objects when first read, a block at a time.

    It equals a `list` of the same answers, and is copied and pickled as one.
    """

    def __init__(self, length: int, build_answers: Callable[[slice], list[Answer]]) -> None:
        self._length, self._build_answers = length, build_answers
        self._blocks: dict[int, list[Answer]] = {}

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Answer: ...
    @overload
    def __getitem__(self, index: slice) -> list[Answer]: ...
    def __getitem__(self, index: int | slice) -> Answer | list[Answer]:
        if isinstance(index, slice):
            return list(map(self.__getitem__, range(self._length)[index]))
        if not -self._length <= index < self._length:
            raise IndexError(f"index {index} is out of range for {self._length} answers")
        block_index, offset = divmod(int(index) % self._length, _BLOCK_SIZE)
        return self._get_block(block_index * _BLOCK_SIZE)[offset]

    def __iter__(self) -> Iterator[Answer]:
        return chain.from_iterable(map(self._get_block, range(0, self._length, _BLOCK_SIZE)))

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, list | AnswerList) else NotImplemented

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<{self._length:,} answers>"

    def __reduce__(self) -> tuple[type, tuple[list[Answer]]]:
        return list, (list(self),)

    def _get_block(self, start: int) -> list[Answer]:
        return self._blocks.get(start) or self._blocks.setdefault(
            start, self._build_answers(slice(start, start + _BLOCK_SIZE))
        )
