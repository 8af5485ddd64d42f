"""Kernels that find, for one record, the rule with the highest cosine for each consequent."""

import numpy as np

from nextpage.arrays import Array, Floats, Hashes, Ints
from nextpage.jit import kernel, noalloc_kernel, prefetch
from nextpage.ranking.sar.rule_index import (
    BOUND_SLACK,
    FIRST_RULE_FIELD,
    GROUP_COUNT,
    GROUP_MAX_LENGTHS,
    GROUP_MAX_SHARES,
    HEADER_SIZE,
    LENGTH_FIELD,
    LENGTH_LIMIT,
    POSITION_FIELD,
    RULE_COUNT_FIELD,
    RuleIndex,
    get_signature_bit,
    sort_by_frequency,
)

MATCH_DTYPE = np.dtype(
    [
        ("squared_cosine", "f8"),
        ("confidence", "f8"),
        ("count", "i8"),
        ("page", "i4"),
        ("rule", "i4"),
        ("block", "i8"),
    ]
)
"""`squared_cosine` is computed by a single division of integers, so equal cosines give equal floats."""
_POSTING_BATCH_SIZE = 512
_PREFETCH_DISTANCE = 12
"""In loop iterations. Blocks are accessed in random order, so each would otherwise be a cache miss."""


@kernel
def match_record(index: RuleIndex, record: Ints, scratch: Ints, matches: Array) -> int:
    """Write the best rule for each consequent to `matches`, in no order, and return their number.

    `scratch` is [2, pages]: each page's weight in `record`, and 1 + the index of the match that predicts it.
    It is all zeros between calls. `UNKNOWN_PAGE` indexes the last page, which no rule contains.
    """
    order, blocks = np.empty(len(record), np.int64), np.empty(_POSTING_BATCH_SIZE, np.uint32)
    sort_by_frequency(record, index.page_ranks, order)
    for position, page in enumerate(record):
        scratch[0, page] = index.position_weights[position]
    squared_norm, signature, match_count = index.prefix_squared_norms[len(record)], np.uint64(0), 0
    # By overlap: the largest share of the squared norm in that many pages, among those already iterated.
    earlier_shares, overlap_shares = np.zeros(LENGTH_LIMIT), np.zeros(LENGTH_LIMIT)
    for rank in range(len(order)):
        position = int(order[rank])
        page, share = record[position], index.position_weights[position] ** 2 / squared_norm
        for overlap in range(1, LENGTH_LIMIT):
            overlap_shares[overlap] = earlier_shares[overlap - 1] + share
        for group in range(GROUP_COUNT if page >= 0 else 0):
            bound = overlap_shares[GROUP_MAX_LENGTHS[group]] * GROUP_MAX_SHARES[group]
            if bound + BOUND_SLACK <= index.min_squared_cosine:
                continue
            offsets = index.posting_offsets[int(page) * GROUP_COUNT + group :]
            end = int(offsets[1])
            for start in range(int(offsets[0]), end, _POSTING_BATCH_SIZE):
                postings = index.postings[start : min(end, start + _POSTING_BATCH_SIZE)]
                count = _filter_postings(
                    postings, signature, overlap_shares, index.min_squared_cosine, blocks
                )
                match_count = _update_matches(
                    index, blocks[:count], squared_norm, scratch, matches, match_count
                )
        signature |= get_signature_bit(page)
        for overlap in range(1, LENGTH_LIMIT):
            earlier_shares[overlap] = max(earlier_shares[overlap], overlap_shares[overlap])
    for page in record:
        scratch[0, page] = 0
    for match in range(match_count):
        scratch[1, matches[match]["page"]] = 0
    return match_count


@noalloc_kernel
def _filter_postings(
    postings: Array,
    record_signature: np.uint64,
    overlap_shares: Floats,
    min_squared_cosine: float,
    blocks: Ints,
) -> int:
    """Write to `blocks` those of `postings` whose bound on the cosine is high enough, and return their number."""
    passed_count = 0
    for posting in postings:
        missing_count, missing_bits = 0, posting["signature"] & ~record_signature
        while missing_bits:  # Compiles to one instruction.
            missing_count, missing_bits = missing_count + 1, missing_bits & missing_bits - np.uint64(1)
        antecedent_share = posting["suffix_share"] - np.float32(missing_count) * posting["min_share"]
        record_share = overlap_shares[np.uint32(int(posting["suffix_length"]) - missing_count)]
        blocks[np.uint32(passed_count)] = posting["block"]
        passed_count += int(antecedent_share * record_share > min_squared_cosine - BOUND_SLACK)
    return passed_count


@noalloc_kernel
def _update_matches(
    index: RuleIndex, blocks: Ints, record_squared_norm: int, scratch: Ints, matches: Array, match_count: int
) -> int:
    """Append the rules of each matching block, or replace a worse match. Returns the new `match_count`."""
    record_weights, match_numbers, squared_norms = scratch[0], scratch[1], index.prefix_squared_norms
    for step in range(min(len(blocks), _PREFETCH_DISTANCE)):
        prefetch(index.blocks, int(blocks[step]) + HEADER_SIZE)
    for step in range(len(blocks)):
        prefetch(index.blocks, int(blocks[min(step + _PREFETCH_DISTANCE, len(blocks) - 1)]) + HEADER_SIZE)
        block = index.blocks[int(blocks[step]) :]
        position, length, dot = np.uint32(block[POSITION_FIELD]), np.uint32(block[LENGTH_FIELD]), 0
        for offset in range(length):
            page = np.uint32(block[np.uint32(HEADER_SIZE + offset)])
            dot += int(record_weights[page]) * index.position_weights[np.uint32(position + offset)]
        squared_norm = squared_norms[position + length] - squared_norms[position]
        squared_cosine = dot * dot / (squared_norm * record_squared_norm)
        if squared_cosine <= index.min_squared_cosine:
            continue
        for offset in range(block[RULE_COUNT_FIELD]):
            page, rule = (
                np.uint32(block[np.uint32(HEADER_SIZE + length + offset)]),
                block[FIRST_RULE_FIELD] + offset,
            )
            is_new = not match_numbers[page]
            if is_new:
                match_count += 1
                match_numbers[page] = match_count
            match = matches[np.uint32(match_numbers[page] - 1)]
            if (
                is_new
                or squared_cosine > match["squared_cosine"]
                or (
                    squared_cosine == match["squared_cosine"]
                    and _wins_tie(index.rule_counts, rule, match["rule"])
                )
            ):
                match["squared_cosine"], match["page"] = squared_cosine, page
                match["rule"], match["block"] = rule, blocks[step]
    return match_count


@noalloc_kernel
def _wins_tie(rule_counts: Ints, rule: int, other_rule: int) -> bool:
    """Return whether `rule` has the higher confidence, or else the higher count, or else the lower index."""
    count, other_count = rule_counts[rule, 0], rule_counts[other_rule, 0]
    confidence, other_confidence = count / rule_counts[rule, 1], other_count / rule_counts[other_rule, 1]
    if confidence != other_confidence:
        return bool(confidence > other_confidence)
    return bool(count > other_count or (count == other_count and rule < other_rule))


@kernel
def sort_matches(index: RuleIndex, matches: Array) -> Ints:
    """Return the indices of `matches` by descending cosine, confidence and count, then by page key."""
    order, gap = np.empty(len(matches), np.uint32), 1
    for rank, match in enumerate(matches):
        order[rank], match["count"] = rank, index.rule_counts[match["rule"], 0]
        match["confidence"] = match["count"] / index.rule_counts[match["rule"], 1]
    while 4 * gap < len(matches):
        gap = 3 * gap + 1
    while gap:  # Shellsort, since numba sorts only by one key.
        for start in range(gap, len(matches)):
            rank, inserted = start, order[start]
            while rank >= gap and _precedes_match(
                matches[inserted], matches[order[rank - gap]], index.page_keys
            ):
                order[rank] = order[rank - gap]
                rank -= gap
            order[rank] = inserted
        gap //= 3
    return order


@noalloc_kernel
def _precedes_match(match: Array, other: Array, page_keys: Hashes) -> bool:
    if match["squared_cosine"] != other["squared_cosine"]:
        return bool(match["squared_cosine"] > other["squared_cosine"])
    if match["confidence"] != other["confidence"]:
        return bool(match["confidence"] > other["confidence"])
    if match["count"] != other["count"]:
        return bool(match["count"] > other["count"])
    return bool(page_keys[match["page"]] < page_keys[other["page"]])
