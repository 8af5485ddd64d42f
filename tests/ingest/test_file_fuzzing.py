"""Mutated files give page views or a `NextpageError`, never another exception.

For a longer run: `python -m tests.ingest.test_file_fuzzing CASES`.
"""

import bz2
import gzip
import lzma
import random
import sys
from collections import Counter
from compression import zstd
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from nextpage.config.traffic_options import TrafficOptions
from nextpage.errors import NextpageError
from nextpage.ingest.files import chunks
from nextpage.ingest.files.file_cursor import ResumableFileSource
from tests.ingest.test_file_formats import IIS_LOG, encode_parquet
from tests.ingest.test_file_reader import CONTENT_BY_FORMAT

TOKENS = [
    *(bytes([byte]) for byte in b'"\\,;|\t\r\n []{}#%:-\0\xff\xe9'),
    *(b"#Fields: ", b"#Date:", b"\xef\xbb\xbf", b"\xff\xfe", b"1.2E+15", b"01/02/2027", b"9" * 30, b"null"),
]
COMPRESSORS = [partial(gzip.compress, mtime=0), bz2.compress, partial(lzma.compress, preset=0), zstd.compress]


def mutate_bytes(content, generator):
    for _ in range(generator.randint(1, 4)):
        start, end = sorted(generator.randint(0, len(content)) for _ in range(2))
        replacement = generator.choice(
            [generator.choice(TOKENS), generator.randbytes(1), b"", content[start:end]]
        )
        content = content[:start] + replacement + content[generator.choice([start, start, start + 1, end]) :]
    return content


def run_cases(directory, case_count):
    """Return how many mutated files were read and refused. A file that is read must not be read twice."""
    samples = [text.encode() for text in (*CONTENT_BY_FORMAT.values(), IIS_LOG)]
    samples += [CONTENT_BY_FORMAT[name].encode("utf-16") for name in ("csv", "w3c", "json lines")]
    samples.append(encode_parquet({"user": ["a", "b"], "url": ["/a", "/b"], "time": [1, 2]}))
    path, options, results = Path(directory, "input"), TrafficOptions(), Counter()
    for seed in range(case_count):
        generator = random.Random(seed)
        content = generator.choice(samples)
        if generator.random() < 0.15:
            content = generator.choice(COMPRESSORS)(content)
        path.write_bytes(content := mutate_bytes(content, generator))
        try:
            with patch.object(chunks, "CHUNK_BYTES", generator.choice([7, 64, 1 << 19])):
                source = ResumableFileSource([path], options)
                assert sum(map(len, source.read_views())) == source.record_count
                assert not list(ResumableFileSource([path], options, source.dump_cursors()).read_events(b""))
            results["read"] += 1
        except NextpageError:
            results["refused"] += 1
        except Exception as error:
            error.add_note(f"seed {seed}: {content!r}")
            raise
    return results


def test_mutated_files_are_read_or_refused(tmp_path):
    assert run_cases(tmp_path, 300).keys() == {"read", "refused"}


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        print(run_cases(temporary_directory, int(sys.argv[1])))
