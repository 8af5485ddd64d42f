"""Reads `.seq` files: one session per line, with its pages separated by whitespace."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np

from nextpage.arrays import Hashes, Ints, concat_ranges
from nextpage.ingest.files.chunks import LineBlock, split_lines
from nextpage.ingest.files.record_batch import EMPTY_BATCH, RecordBatch, combine_hashes, hash_records
from nextpage.ingest.page_view_builder import PageViewBuilder
from nextpage.ingest.page_views import PageViews
from nextpage.ingest.timestamp_imputer import compute_synthetic_times
from nextpage.limits import MAX_RECORD_BYTES
from nextpage.outcome import Outcome

_LABELS_COMMENT = b"different categories found"
"""In the msnbc data set, the comment before the line that lists the labels of pages 1, 2, 3 and so on."""
_BLOCK_LINES = 8192
_NO_BREAK_SPACE = "\xa0".encode()


class SequenceReader:
    """Reads all `.seq` files of one input.

    A visitor ID is a digest of the sessions up to its own, so it does not change when the file grows. Files
    that start with the same session are numbered, so that their equal sessions still have different visitors.
    """

    def __init__(self, builder: PageViewBuilder) -> None:
        self._builder = builder
        self._file_count_by_first_digest: Counter[int] = Counter()

    def read_batches(self, chunks: Iterable[bytes]) -> Iterator[RecordBatch]:
        """Yield one file's batches, with one row per page view and synthetic timestamps."""
        parser = _SequenceParser(self._builder, self._file_count_by_first_digest)
        for block in split_lines(chunks):
            if not block.lines:
                yield EMPTY_BATCH
            for start in range(0, len(block.lines), _BLOCK_LINES):
                lines = block.lines[start : start + _BLOCK_LINES]
                yield parser.parse_block(LineBlock(block.first_line_number + start, lines))


class _SequenceParser:
    def __init__(self, builder: PageViewBuilder, file_count_by_first_digest: Counter[int]) -> None:
        self._builder, self._file_count_by_first_digest = builder, file_count_by_first_digest
        self._file_number = 0
        self._digest: Hashes = np.zeros(1, np.uint64)
        self._session_count = 0
        self._label_by_token: dict[str, str] = {}
        self._expects_labels = False

    def parse_block(self, block: LineBlock) -> RecordBatch:
        lines = block.lines
        oversized_indices = []
        if max(map(len, lines)) > MAX_RECORD_BYTES:
            # An oversized line is reduced to one token, which becomes one rejected row.
            oversized_indices = [index for index, line in enumerate(lines) if len(line) > MAX_RECORD_BYTES]
            lines = [b"-" if len(line) > MAX_RECORD_BYTES else line for line in lines]
        content = b"\n".join(lines)
        if _NO_BREAK_SPACE in content:
            lines = (content := content.replace(_NO_BREAK_SPACE, b" ")).split(b"\n")
        if b"%" in content or self._expects_labels:
            lines = list(map(self._strip_metadata, lines))
            content = b"\n".join(lines)
        lengths = _count_tokens_per_line(content, len(lines))
        tokens = content.split()
        id_by_token = {token: token_id for token_id, token in enumerate(dict.fromkeys(tokens))}
        distinct_tokens = [token.decode(errors="surrogateescape") for token in id_by_token]
        pages, outcomes = self._builder.normalize_pages(
            [self._label_by_token.get(token, token) for token in distinct_tokens]
        )
        pages[outcomes != 0] = ""
        token_ids = np.fromiter(map(id_by_token.__getitem__, tokens), np.intp, len(tokens))
        pages, outcomes = pages[token_ids], outcomes[token_ids]
        oversized_rows = lengths.cumsum()[oversized_indices] - 1
        pages[oversized_rows], outcomes[oversized_rows] = "", Outcome.TOO_LARGE

        line_numbers = np.flatnonzero(lengths) + block.first_line_number
        line_hashes = hash_records(map(bytes.strip, compress(lines, lengths.tolist())))
        lengths = lengths[lengths > 0]
        if not len(lengths):
            return EMPTY_BATCH
        session_indices = np.arange(self._session_count, self._session_count + len(lengths))
        digests: Hashes = combine_hashes(line_hashes, session_indices).cumsum(dtype=np.uint64) + self._digest
        if not self._session_count:
            self._file_count_by_first_digest[int(digests[0])] += 1
            self._file_number = self._file_count_by_first_digest[int(digests[0])]
        self._session_count, self._digest = self._session_count + len(lengths), digests[-1:]
        raw_visitors = [f"{digest:016x}-{self._file_number}" for digest in digests.tolist()]
        visitors = self._builder.hash_strings(raw_visitors).repeat(lengths)
        click_indices = concat_ranges(np.zeros_like(lengths), lengths)
        times = compute_synthetic_times(session_indices.repeat(lengths), click_indices)
        views = PageViews.from_columns(outcomes, times, visitors, pages)
        return RecordBatch(
            views,
            line_numbers.repeat(lengths),
            lambda: np.array(raw_visitors, object).repeat(lengths),
            lambda: combine_hashes(digests.repeat(lengths), click_indices),
        )

    def _strip_metadata(self, line: bytes) -> bytes:
        """Return `line` without its `%` comment. The line after `_LABELS_COMMENT` is consumed as labels."""
        content = b"" if line.lstrip().startswith(b"%") else line.partition(b" %")[0]
        if not content.strip():
            self._expects_labels = _LABELS_COMMENT in line.lower() if line.strip() else self._expects_labels
        elif self._expects_labels:
            for label in content.decode(errors="surrogateescape").split():
                self._label_by_token[str(len(self._label_by_token) + 1)] = label
            self._expects_labels = False
            return b""
        return content


def _count_tokens_per_line(content: bytes, line_count: int) -> Ints:
    codes = np.frombuffer(b" " + content, np.uint8)
    whitespace_mask = (codes == ord(" ")) | (codes - np.uint8(9) < 5)  # 9 to 13 are tab, LF, VT, FF and CR.
    token_start_mask = whitespace_mask[:-1] & ~whitespace_mask[1:]
    return np.bincount((codes[:-1] == ord("\n")).cumsum()[token_start_mask], minlength=line_count)
