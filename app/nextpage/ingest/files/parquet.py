"""Reads Parquet files with pyarrow, which is an optional dependency."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
import orjson

from nextpage.arrays import Hashes
from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.files.delimited import Header
from nextpage.ingest.files.errors import UnreadableFileError
from nextpage.ingest.files.record_batch import RawBatch, hash_records
from nextpage.ingest.page_view_builder import RawColumns
from nextpage.ingest.parsers.access_log import AccessLogParser
from nextpage.ingest.parsers.extraction import extract_columns
from nextpage.ingest.parsers.field_mapping import resolve_field_mapping
from nextpage.limits import MAX_COMPRESSION_RATIO

PARQUET_MAGIC = b"PAR1"
_BATCH_ROWS = 8192
_UNCHECKED_SIZE = 16 << 20
"""A file that expands to fewer bytes and values than this is read at any compression ratio."""
_MIN_NUMERIC_TIME = 10**14
"""`parse_times` reads a smaller number in a unit other than microseconds."""


def read_parquet(
    path: str,
    chunks: Iterable[bytes],
    options: TrafficOptions,
    access_log_parser: AccessLogParser,
    on_header: Callable[[Header], None],
) -> Iterator[RawBatch]:
    """Yield batches of rows, numbered from 1. Only the columns that the field mapping names are decoded."""
    try:
        import pyarrow as pa
        from pyarrow import parquet
    except ImportError:
        raise UnreadableFileError(
            "reading Parquet requires pyarrow: pip install 'nextpage[parquet]'"
        ) from None
    with _open_seekable(path, chunks) as file:
        try:
            metadata = parquet.read_metadata(file)
            names = metadata.schema.to_arrow_schema().names
            header = Header(0, "", names, resolve_field_mapping(names, options))
            header.validate_columns(options)
            on_header(header)
            _check_expansion(metadata, file.seek(0, 2))
            mapped_names = sorted({path[0] for paths in header.mapping.paths.values() for path in paths})
            # A dictionary keeps one copy of a repeated string, in Arrow and then in Python.
            flat_names = {metadata.schema.column(index).path for index in range(metadata.num_columns)}
            reader = parquet.ParquetFile(
                file,
                metadata=metadata,
                read_dictionary=sorted(flat_names.intersection(mapped_names)),
                pre_buffer=False,
            )
            row_number = 1
            for batch in reader.iter_batches(_BATCH_ROWS, columns=mapped_names, use_threads=False):
                fields = extract_columns(header.mapping, partial(_get_column, batch), access_log_parser)
                columns = RawColumns().append_rows(len(batch), **fields)
                yield RawBatch(
                    columns, range(row_number, row_number + len(batch)), partial(_hash_rows, columns)
                )
                row_number += len(batch)
        except (pa.ArrowException, OSError, UnicodeError, OverflowError, KeyError) as error:
            cause = str(error).partition("\n")[0][:200]
            raise UnreadableFileError(f"Parquet data is corrupt, truncated or unsupported: {cause}") from None


@contextmanager
def _open_seekable(path: str, chunks: Iterable[bytes]) -> Iterator[IO[bytes]]:
    """Open `path`, or a temporary copy of `chunks` if it is a pipe or is compressed: the metadata is at the end."""
    if path != "-" and Path(path).is_file():
        with Path(path).open("rb") as file:
            if file.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC:
                yield file
                return
    with TemporaryFile() as spool_file:
        spool_file.writelines(chunks)
        yield spool_file


def _check_expansion(metadata: Any, file_bytes: int) -> None:
    row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    expanded_size = sum(max(group.total_byte_size, group.num_rows) for group in row_groups)
    if expanded_size > max(_UNCHECKED_SIZE, file_bytes * MAX_COMPRESSION_RATIO):
        raise UnreadableFileError(
            f"Parquet compression ratio exceeds the limit of {MAX_COMPRESSION_RATIO}:1; "
            "the file may be a decompression bomb"
        )


def _get_column(batch: Any, name: str) -> list[Any]:
    return _convert_array(batch.column(name))


def _convert_array(array: Any) -> list[Any]:
    """Return values of the types that JSON has. A null is None."""
    import pyarrow as pa

    if pa.types.is_dictionary(array.type):
        indices, inverse = np.unique(array.indices.fill_null(-1).to_numpy(), return_inverse=True)
        values = _convert_array(array.dictionary.take(pa.array(indices, mask=indices < 0)))
        return list(map(values.__getitem__, inverse.tolist()))
    if pa.types.is_timestamp(array.type):
        array = array.cast(pa.timestamp("us"), safe=False)
        if (array.drop_null().cast(pa.int64()).to_numpy() >= _MIN_NUMERIC_TIME).all():
            return list(array.cast(pa.int64()).to_pylist())
    if pa.types.is_temporal(array.type) or pa.types.is_decimal(array.type):
        array = array.cast(pa.string())
    values = array.to_pylist(maps_as_pydicts="lossy") if pa.types.is_nested(array.type) else array.to_pylist()
    if pa.types.is_fixed_size_binary(array.type):
        return [value and value.hex() for value in values]
    if pa.types.is_binary(array.type) or pa.types.is_large_binary(array.type):
        return [None if value is None else value.decode(errors="backslashreplace") for value in values]
    return list(values)


def _hash_rows(columns: RawColumns) -> Hashes:
    rows = zip(columns["visitor"], columns["page"], columns["time"], strict=True)
    return hash_records(map(partial(orjson.dumps, default=str), rows))
