"""The vertical layout: one bitset of transactions per item, so that one AND intersects 64 transactions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nextpage.arrays import Bools, Floats, Hashes, Ints
from nextpage.sessions.paths import Paths

_WORDS_IN_CACHE = 1 << 15
_CELL_BATCH_SIZE = 1 << 24


@dataclass(frozen=True, eq=False)
class Bitsets:
    """Weighted bitsets. A transaction of weight n has one bit for each power of two in n's binary expansion."""

    rows: Hashes
    """[items, words]"""
    word_weights: Floats
    """[words] The weight of each bit in the word."""

    @classmethod
    def from_transactions(cls, transactions: Paths, weights: Ints, item_count: int) -> Self:
        """Build the bitsets of the items below `item_count`. Other items are ignored."""
        blocks: list[Ints] = [np.empty((item_count, 0), np.uint8)]
        word_weights = []
        for start in range(0, len(transactions), batch_size := max(64, _CELL_BATCH_SIZE // (item_count + 1))):
            batch = slice(start, start + batch_size)
            one_hot, batch_weights = _encode_one_hot(transactions, batch, item_count), weights[batch]
            for power in range(int(batch_weights.max()).bit_length()):
                power_mask = batch_weights >> power & 1 > 0
                packed_bits = np.packbits(
                    one_hot if power_mask.all() else one_hot.compress(power_mask, axis=1), axis=1
                )
                blocks += [packed_bits, np.zeros((item_count, -packed_bits.shape[1] % 8), np.uint8)]
                word_weights += [1 << power] * -(-packed_bits.shape[1] // 8)
        exact_dtype = np.float32 if weights.sum() < 1 << 24 else np.float64
        return cls(
            np.ascontiguousarray(np.concatenate(blocks, axis=1)).view(np.uint64),
            np.array(word_weights, exact_dtype),
        )

    def count_sessions(self, rows: Hashes) -> Ints:
        """Return the weighted population count of each of the [bitsets, words] `rows`."""
        weighted_sums = np.bitwise_count(rows).astype(self.word_weights.dtype) @ self.word_weights
        counts: Ints = weighted_sums.astype(np.int64)
        return counts

    @property
    def rows_in_cache(self) -> int:
        """The number of bitsets that fit in the CPU cache."""
        return max(1, _WORDS_IN_CACHE // max(1, len(self.word_weights)))


def _encode_one_hot(transactions: Paths, batch: slice, item_count: int) -> Bools:
    """Return the [items, transactions] incidence matrix of the `transactions` in `batch`."""
    lengths, start = transactions.lengths[batch], transactions.starts[batch.start]
    items = np.minimum(transactions.pages[start : start + lengths.sum()], item_count, dtype=np.intp)
    one_hot = np.zeros((item_count + 1) * len(lengths), bool)  # The extra row receives the ignored items.
    one_hot[items * len(lengths) + np.arange(len(lengths)).repeat(lengths)] = True
    return one_hot.reshape(-1, len(lengths))[:-1]
