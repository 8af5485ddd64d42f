"""An inverted index of rule antecedents, for finding those that are similar to a record by Kim's cosine.

Pages are ordered from rarest to most frequent. If the rarest page that a record and an antecedent share is p, their
cosine is at most the product of the norms of their suffixes from p. So an antecedent is indexed only under the pages
whose suffix has more than κ of its norm (prefix filtering), and a frequent page has few postings.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from nextpage.arrays import Array, Hashes, Ints
from nextpage.jit import noalloc_kernel, nogil_kernel
from nextpage.mining.rules import Rules

LENGTH_LIMIT = 65
"""The exclusive upper bound of the length of an antecedent and of a record."""
BOUND_SLACK = 1e-5
"""Exceeds the rounding error of a bound on the squared cosine."""
POSITION_FIELD, LENGTH_FIELD, FIRST_RULE_FIELD, RULE_COUNT_FIELD, HEADER_SIZE = range(5)
"""A block is a header with these fields, an antecedent's pages, and the consequents of its consecutive rules."""

_LOW_SHARE, _LENGTH_CLASS_COUNT = 0.8, 5
GROUP_MAX_LENGTHS = np.array([*range(1, _LENGTH_CLASS_COUNT), LENGTH_LIMIT - 1]).repeat(2)
GROUP_MAX_SHARES = np.tile([_LOW_SHARE, 1.0], _LENGTH_CLASS_COUNT)
GROUP_COUNT = len(GROUP_MAX_SHARES)
"""A page's postings are grouped by their suffix's length and share, so that a long record skips the short ones."""

_POSTING_DTYPE = np.dtype(
    [
        ("signature", "u8"),
        ("suffix_share", "f4"),
        ("min_share", "f4"),
        ("block", "u4"),
        ("suffix_length", "u4"),
    ]
)
"""One suffix of an antecedent. `signature` is the Bloom filter of its pages after the first. A share is a fraction
of the antecedent's squared norm: that of the suffix, and that of the antecedent's last page, which is the least.
"""


class RuleIndex(NamedTuple):
    """Rules of one kind with one-page consequents, as kernels take them."""

    posting_offsets: Ints
    """[pages × GROUP_COUNT + 1]."""
    postings: Array
    blocks: Ints
    page_ranks: Ints
    """[pages]: distinct integers that increase with the page's frequency."""
    page_keys: Hashes
    rule_counts: Ints
    """[rules, 2]: the count of the rule and of its antecedent."""
    position_weights: Ints
    """[positions]."""
    prefix_squared_norms: Ints
    """[positions + 1]: the sum of the squared weights of all earlier positions."""
    min_squared_cosine: float
    """Exclusive."""
    record_length: int
    is_ordered: bool

    @classmethod
    def from_rules(
        cls, rules: Rules, page_keys: Hashes, record_length: int, kappa: float, is_ordered: bool
    ) -> RuleIndex:
        weights = record_length - np.arange(LENGTH_LIMIT) if is_ordered else np.ones(LENGTH_LIMIT, np.int64)
        squared_norms, min_squared_cosine = (
            np.append(0, (weights**2).cumsum()),
            float(Fraction(str(kappa)) ** 2),
        )
        (pages, lengths), page_count = rules.antecedent.to_kernel_arrays(), len(page_keys)
        page_ranks = np.bincount(pages, minlength=page_count) * page_count + np.arange(page_count)
        positions, consequents = (
            np.maximum(rules.start, 0).astype(np.int32),
            rules.consequent.to_kernel_arrays()[0],
        )
        blocks = _pack_blocks(pages, lengths, positions, consequents)
        return cls(
            *_build_postings(blocks, len(pages), page_ranks, squared_norms, min_squared_cosine),
            blocks,
            page_ranks,
            page_keys,
            np.stack([rules.count, rules.antecedent_count], axis=1, dtype=np.int64),
            weights,
            squared_norms,
            min_squared_cosine,
            record_length,
            is_ordered,
        )


@nogil_kernel
def _pack_blocks(pages: Ints, lengths: Ints, positions: Ints, consequents: Ints) -> Ints:
    """Return a block for each run of rules with the same antecedent, so that a match reads one cache line or two."""
    blocks, block, end, start = np.empty(len(pages) + (HEADER_SIZE + 1) * len(lengths), np.int32), 0, 0, 0
    for rule, length in enumerate(lengths):
        is_repeat = rule > 0 and length == lengths[rule - 1] and positions[rule] == positions[rule - 1]
        for index in range(start, start + length):
            is_repeat = is_repeat and pages[index] == pages[index - length]
        if not is_repeat:
            block, end = end, end + HEADER_SIZE + length
            blocks[block + POSITION_FIELD], blocks[block + LENGTH_FIELD] = positions[rule], length
            blocks[block + FIRST_RULE_FIELD], blocks[block + RULE_COUNT_FIELD] = rule, 0
            for offset in range(length):
                blocks[block + HEADER_SIZE + offset] = pages[start + offset]
        blocks[block + RULE_COUNT_FIELD] += 1
        blocks[end] = consequents[rule]
        start, end = start + length, end + 1
    return blocks[:end]


@nogil_kernel
def _build_postings(
    blocks: Ints, capacity: int, page_ranks: Ints, squared_norms: Ints, min_squared_cosine: float
) -> tuple[Ints, Array]:
    """Return each group's offset in the postings, and the postings, of which there are at most `capacity`."""
    unsorted, groups = np.empty(capacity, _POSTING_DTYPE), np.empty(capacity, np.int64)
    offsets, order = np.zeros(len(page_ranks) * GROUP_COUNT + 2, np.uint32), np.empty(LENGTH_LIMIT, np.int64)
    block = posting_count = 0
    while block < len(blocks):
        position, length = blocks[block + POSITION_FIELD], blocks[block + LENGTH_FIELD]
        pages, norms = blocks[block + HEADER_SIZE :][:length], squared_norms[position:]
        sort_by_frequency(pages, page_ranks, order)
        scale, signature, suffix_share = 1 / (norms[length] - norms[0]), np.uint64(0), 0.0
        for suffix_length in range(1, length + 1):
            offset = order[suffix_length - 1]
            suffix_share += (norms[offset + 1] - norms[offset]) * scale
            if suffix_share + BOUND_SLACK > min_squared_cosine:
                posting = unsorted[posting_count]
                posting["signature"], posting["suffix_share"] = signature, suffix_share
                posting["min_share"] = (norms[length] - norms[length - 1]) * scale
                posting["block"], posting["suffix_length"] = block, suffix_length
                group = 2 * (min(suffix_length, _LENGTH_CLASS_COUNT) - 1) + int(suffix_share > _LOW_SHARE)
                groups[posting_count] = pages[offset] * GROUP_COUNT + group
                offsets[groups[posting_count] + 2] += 1
                posting_count += 1
            signature |= get_signature_bit(pages[offset])
        block += HEADER_SIZE + length + blocks[block + RULE_COUNT_FIELD]
    for index in range(2, len(offsets)):
        offsets[index] += offsets[index - 1]
    postings = np.empty(posting_count, _POSTING_DTYPE)
    for index in range(posting_count):  # A counting sort, which moves each offset to the end of its group.
        postings[offsets[groups[index] + 1]] = unsorted[index]
        offsets[groups[index] + 1] += 1
    return offsets[:-1], postings


@noalloc_kernel
def sort_by_frequency(pages: Ints, page_ranks: Ints, order: Ints) -> None:
    """Write to `order` the indices of `pages`, most frequent first."""
    for index in range(len(pages)):
        rank, page_rank = index, page_ranks[pages[index]]
        while rank and page_ranks[pages[order[rank - 1]]] < page_rank:
            order[rank] = order[rank - 1]
            rank -= 1
        order[rank] = index


@noalloc_kernel
def get_signature_bit(page: int) -> np.uint64:
    return np.uint64(1) << np.uint64(page & 63)
