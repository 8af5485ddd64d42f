"""The blobs in Redis, and the garbage collection of those that no checkpoint refers to.

No blob has an expiry, which would let a `volatile-*` policy evict it before it is published. Instead, the sorted set
`NS:garbage` has each unreferenced blob's key, scored by the time in seconds from which it may be deleted.
"""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any

from nextpage.errors import MissingBlobError
from nextpage.storage.format.frames import compute_blob_name
from nextpage.storage.redis.connection import RedisConnection

UNPUBLISHED_BLOB_TTL_S = 300
"""How long a blob is kept for the commit that is to publish it."""
_FETCH_BATCH_SIZE = 4
_DELETE_BATCH_SIZE = 32
_SCAN_BATCH_SIZE = 1000

# A blob that exists and is not garbage is in use, and a stale learner must not schedule its deletion.
_STAGE_SCRIPT = """
if redis.call('EXISTS', KEYS[2]) == 0 or redis.call('ZSCORE', KEYS[1], KEYS[2]) then
  redis.call('ZADD', KEYS[1], redis.call('TIME')[1] + ARGV[1], KEYS[2])
end
"""

_COLLECT_SCRIPT = """
local keys = redis.call('ZRANGE', KEYS[1], 0, redis.call('TIME')[1], 'BYSCORE', 'LIMIT', 0, ARGV[1])
if #keys > 0 then
  redis.call('UNLINK', unpack(keys))
  redis.call('ZREM', KEYS[1], unpack(keys))
end
return #keys
"""

# A blob in `NS:garbage` is skipped, because an import may be about to publish it.
_DELETE_ORPHANS_SCRIPT = """
if redis.call('EXISTS', KEYS[1]) == 1 then return end
for i = 3, #KEYS do
  if not redis.call('ZSCORE', KEYS[2], KEYS[i]) then redis.call('UNLINK', KEYS[i]) end
end
"""


class BlobStore:
    """Every method blocks."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection, namespace = connection, connection.settings.namespace
        self.key_prefix = f"{namespace}:blob:"
        self.garbage_key = f"{namespace}:garbage"

    def fetch_blobs(self, names: Sequence[str]) -> Iterator[bytes]:
        for batch in batched(names, _FETCH_BATCH_SIZE, strict=False):
            with self._connection.use_client() as client:
                blobs: list[Any] = client.mget([self.key_prefix + name for name in batch])
            for name, content in zip(batch, blobs, strict=True):
                if content is None or compute_blob_name(content) != name:
                    raise MissingBlobError(name)
                yield content

    def write_blob(self, name: str, content: bytes) -> None:
        """Store a blob, or repair it. A new one is garbage until a commit publishes it."""
        key = self.key_prefix + name
        with self._connection.use_client() as client, client.pipeline() as transaction:
            transaction.eval(_STAGE_SCRIPT, 2, self.garbage_key, key, str(UNPUBLISHED_BLOB_TTL_S))
            transaction.set(key, content)
            transaction.execute()

    def collect_garbage(self) -> None:
        """Delete the blobs that are due, in batches that do not block Redis."""
        deleted_count = _DELETE_BATCH_SIZE
        while deleted_count == _DELETE_BATCH_SIZE:
            deleted_count = self._connection.run_script(
                _COLLECT_SCRIPT, [self.garbage_key], _DELETE_BATCH_SIZE
            )

    def delete_orphans(self, checkpoint_key: str) -> None:
        """Delete the blobs of a deleted checkpoint, unless `checkpoint_key` exists again."""
        with self._connection.use_client() as client:
            keys = client.scan_iter(f"{self.key_prefix}*", _SCAN_BATCH_SIZE)
            for batch in batched(keys, _DELETE_BATCH_SIZE, strict=False):
                client.eval(_DELETE_ORPHANS_SCRIPT, len(batch) + 2, checkpoint_key, self.garbage_key, *batch)
