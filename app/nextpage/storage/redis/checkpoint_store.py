"""The model in Redis. A commit stores new blobs, and then publishes them all with one compare-and-set."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import orjson

from nextpage.config.settings import Settings
from nextpage.errors import MissingBlobError, NextpageError, UnavailableError
from nextpage.storage.format.frames import FetchBlobs, FrameWriter
from nextpage.storage.format.manifest import deserialize_manifest, list_blob_names, serialize_manifest
from nextpage.storage.format.migrations import MANIFEST_VERSION, VERSION_FIELD, Document, check_version
from nextpage.storage.format.state import Manifest
from nextpage.storage.format.stream_state import BackpressureState
from nextpage.storage.redis.blob_store import BlobStore
from nextpage.storage.redis.connection import RedisConnection, check_server

_MAX_ATTEMPTS = 20
_LOCATION = "the model in Redis"

# KEYS: the checkpoint, the garbage set, the added blobs and the removed blobs.
# ARGV: the base token, the number of added blobs, the new token, and the names and values of the other fields.
# Lua has no rollback, so everything is checked before the first write. Finding the new token means that this
# call is a retry of one that succeeded. `unpack` takes at most a few thousand values.
_PUBLISH_SCRIPT = """
local current = redis.call('HGET', KEYS[1], 'token') or ''
if current == ARGV[3] then return 1 end
if current ~= ARGV[1] then return 0 end
local last_added = ARGV[2] + 2
for first = 3, last_added, 1000 do
  local last = math.min(first + 999, last_added)
  if redis.call('EXISTS', unpack(KEYS, first, last)) <= last - first then return 0 end
end
redis.call('HSET', KEYS[1], 'token', unpack(ARGV, 3))
for first = 3, last_added, 1000 do
  redis.call('ZREM', KEYS[2], unpack(KEYS, first, math.min(first + 999, last_added)))
end
for first = last_added + 1, #KEYS, 1000 do
  local entries = {}
  for i = first, math.min(first + 999, #KEYS) do entries[#entries + 1], entries[#entries + 2] = '0', KEYS[i] end
  redis.call('ZADD', KEYS[2], unpack(entries))
end
return 1
"""

_BACKPRESSURE_SCRIPT = """
if redis.call('HGET', KEYS[1], 'token') ~= ARGV[1] then return 0 end
redis.call('HSET', KEYS[1], 'flow', ARGV[2])
return 1
"""

_REQUEST_REPAIR_SCRIPT = """
if redis.call('EXISTS', KEYS[1]) == 1 then redis.call('HSET', KEYS[1], 'repair', 1) end
"""

_DISCARD_SCRIPT = """
if (redis.call('HGET', KEYS[1], 'token') or '') == ARGV[1] then redis.call('UNLINK', KEYS[1]) end
"""


class StaleCheckpointError(UnavailableError):
    """Redis no longer holds the loaded checkpoint: another learner committed, or Redis lost data."""

    def __init__(self) -> None:
        super().__init__("the checkpoint in Redis has changed")


class CorruptCheckpointError(UnavailableError):
    """The checkpoint with `token` cannot be read. A learner repairs it from memory, or relearns the model."""

    def __init__(self, token: str, key: str) -> None:
        super().__init__(
            f"the Redis key {key} is missing or corrupt: a worker with the learn role restores it"
        )
        self.token, self.key = token, key


@dataclass(frozen=True)
class Checkpoint:
    token: str
    """The fencing token, which is random and new with each commit. An empty store has ""."""
    document: Document
    fetch_blobs: FetchBlobs
    epoch: str = ""
    """Random, and new with each commit that invalidates all precomputed predictions, such as a `hide`."""
    is_catching_up: bool = False
    """Whether the learner is in a backlog, so that this model will soon be outdated."""

    @cached_property
    def manifest(self) -> Manifest:
        return deserialize_manifest(self.document, self.fetch_blobs, _LOCATION)

    def has_same_model(self, other: Checkpoint) -> bool:
        return all(self.document.get(name) == other.document.get(name) for name in ("model", "options"))


class CheckpointStore:
    """One namespace in Redis. Every method blocks."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.connection = RedisConnection(settings)
        self.redis = self.connection.client
        self.checkpoint_key = f"{settings.namespace}:checkpoint"
        self.blobs = BlobStore(self.connection)

    def check_server(self) -> None:
        """Raise `NextpageError` if the server cannot hold the model safely."""
        check_server(self.connection)

    def get_token(self) -> str:
        return _decode_field(self._get_fields("token")[0])

    def get_backpressure_state(self) -> BackpressureState:
        """Return the learner's last published state. If it is corrupt, the next commit replaces it."""
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(self._get_fields("flow")[0] or b"{}", type=BackpressureState)
        return BackpressureState()

    def publish_backpressure_state(self, base: Checkpoint, state: BackpressureState) -> None:
        """Let intake run ahead of `base`, without a commit. Raises `StaleCheckpointError` if it was replaced."""
        arguments = base.token.encode("latin-1"), msgspec.json.encode(state)
        if not self.connection.run_script(_BACKPRESSURE_SCRIPT, [self.checkpoint_key], *arguments):
            raise StaleCheckpointError

    def read_checkpoint[T](self, read: Callable[[Checkpoint], T]) -> T:
        """Call `read` on the newest checkpoint, and again if a commit removes a blob that it fetches."""
        failed_checkpoint, missing_name = None, ""
        for _ in range(_MAX_ATTEMPTS):
            checkpoint = self._get_newest_checkpoint()
            if failed_checkpoint and missing_name in list_blob_names(checkpoint.document):
                self._check_blob(checkpoint, missing_name)
            try:
                return read(checkpoint)
            except MissingBlobError as error:
                # `failed_checkpoint` also keeps the frames that it has loaded.
                failed_checkpoint, missing_name = checkpoint, error.name
        raise UnavailableError("the model in Redis changes faster than it can be read: try again")

    def commit_manifest(
        self,
        base: Checkpoint,
        manifest: Manifest,
        backpressure: BackpressureState | None = None,
        *,
        keeps_epoch: bool = False,
        is_catching_up: bool = False,
    ) -> Checkpoint:
        """Replace `base`, or raise `StaleCheckpointError` and change nothing that a reader sees.

        Without `keeps_epoch`, all precomputed predictions are rewritten. If a reader has found a corrupt blob,
        every blob is written again.
        """
        with self.connection.use_client() as client:
            needs_repair = client.hdel(self.checkpoint_key, "repair")
        try:
            document = self._write_blobs(
                manifest, set(() if needs_repair else list_blob_names(base.document))
            )
            epoch = base.epoch if keeps_epoch and base.epoch else secrets.token_hex(8)
            return self._publish_document(base, document, backpressure, epoch, is_catching_up)
        finally:
            # Also after a failure, since the garbage may be what fills Redis.
            with suppress(UnavailableError):
                self.blobs.collect_garbage()

    def overwrite_manifest(self, manifest: Manifest) -> Checkpoint:
        """Replace the newest checkpoint, even if a learner commits meanwhile."""
        document = self._write_blobs(manifest, set())
        for _ in range(_MAX_ATTEMPTS):
            with suppress(StaleCheckpointError):
                base = self._get_newest_checkpoint()
                checkpoint = self._publish_document(base, document, None, secrets.token_hex(8), False)
                self.blobs.collect_garbage()
                return checkpoint
        raise StaleCheckpointError

    def discard_checkpoint(self, token: str) -> None:
        """Delete the checkpoint, if it still has `token`. `BlobStore.delete_orphans` then deletes its blobs."""
        self.connection.run_script(_DISCARD_SCRIPT, [self.checkpoint_key], token.encode("latin-1"))

    def _get_fields(self, *names: str) -> list[Any]:
        with self.connection.use_client() as client:
            return list(client.hmget(self.checkpoint_key, names))

    def _get_newest_checkpoint(self) -> Checkpoint:
        encoded_document, *fields = self._get_fields("manifest", "token", "epoch", "catching_up")
        token, epoch, catching_up = map(_decode_field, fields)
        document: Document = {VERSION_FIELD: MANIFEST_VERSION}
        if token or encoded_document:
            try:
                document = orjson.loads(encoded_document or b"")
                version = document[VERSION_FIELD]
            except orjson.JSONDecodeError, KeyError, TypeError:
                raise CorruptCheckpointError(token, self.checkpoint_key) from None
            check_version(version, MANIFEST_VERSION, _LOCATION)
        return Checkpoint(token, document, self.blobs.fetch_blobs, epoch, catching_up == "1")

    def _check_blob(self, checkpoint: Checkpoint, name: str) -> None:
        """Request a repair and raise `CorruptCheckpointError`, unless the blob `name` is intact by now."""
        try:
            list(checkpoint.fetch_blobs([name]))
        except MissingBlobError:
            if name not in list_blob_names(self._get_newest_checkpoint().document):
                return  # A commit has just removed it.
            with suppress(NextpageError):  # A reader may have no permission to write.
                self.connection.run_script(_REQUEST_REPAIR_SCRIPT, [self.checkpoint_key])
            raise CorruptCheckpointError(checkpoint.token, self.blobs.key_prefix + name) from None

    def _write_blobs(self, manifest: Manifest, stored_blobs: set[str]) -> Document:
        manifest = msgspec.structs.replace(manifest, committed_at=time.time())
        return serialize_manifest(manifest, FrameWriter(stored_blobs, self.blobs.write_blob))

    def _publish_document(
        self,
        base: Checkpoint,
        document: Document,
        backpressure: BackpressureState | None,
        epoch: str,
        is_catching_up: bool,
    ) -> Checkpoint:
        old_blobs, new_blobs = set(list_blob_names(base.document)), set(list_blob_names(document))
        added_names, removed_names, token = (
            new_blobs - old_blobs,
            old_blobs - new_blobs,
            secrets.token_hex(16),
        )
        blob_keys = [self.blobs.key_prefix + name for name in (*added_names, *removed_names)]
        if not self.connection.run_script(
            _PUBLISH_SCRIPT,
            [self.checkpoint_key, self.blobs.garbage_key, *blob_keys],
            *(base.token.encode("latin-1"), len(added_names), token),
            *("manifest", orjson.dumps(document)),
            *("flow", msgspec.json.encode(backpressure or BackpressureState())),
            *("epoch", epoch, "catching_up", int(is_catching_up)),
        ):
            raise StaleCheckpointError
        return Checkpoint(token, document, self.blobs.fetch_blobs, epoch, is_catching_up)


def _decode_field(value: bytes | None) -> str:
    """Latin-1 decodes any bytes, so a corrupt token can still be compared and replaced."""
    return (value or b"").decode("latin-1")
