"""Size limits on input."""

MAX_RECORD_BYTES = 1 << 20
"""A larger record is rejected. This is also Kafka's default limit."""
MAX_LINE_BYTES = 64 << 20
"""A longer line is too costly to skip, so reading its file fails."""
MAX_PAGE_CHARS = 2048
"""The maximum length of a page after normalization."""
MAX_URL_CHARS = 16384
"""The maximum length of a page before normalization, including tracking parameters."""
MAX_JSON_DEPTH = 1024
"""The maximum nesting depth. The JSON parser imposes this limit."""
MAX_GZIP_RATIO = 500
"""The maximum ratio of decompressed to compressed size for gzip data. Logs have ratios of 10 to 30."""
MAX_COMPRESSION_RATIO = 2000
"""The same for bzip2, xz, zstd and Parquet, which compress repetitive logs much further than gzip."""
MAX_FILE_CURSORS = 10_000
"""The number of files that `replay` and `serve` remember. The oldest are evicted."""
MAX_CLOCK_SKEW_S = 26 * 3600
"""The most that a client's clock is taken to be wrong by, which is the span of all time zones."""
MAX_SITEMAP_BYTES = 256 << 20
"""The maximum size of an XML document after decompression. The sitemap protocol allows 50 MB."""
MAX_FEED_BYTES = 32 << 20
"""The same for RSS and Atom, whose parser is slower."""
MAX_SOURCE_ROWS = 5_000_000
"""The maximum number of catalog rows in one load, including the sitemaps under an index."""
