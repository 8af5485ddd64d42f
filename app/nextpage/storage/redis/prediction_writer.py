"""Writes the precomputed predictions: `NS:next:PAGE`, `NS:popular` and `NS:popular:HOST`.

A key's hash assigns it to one of the live workers with the predict role. Whenever the fence changes, with the
membership or with the checkpoint's epoch, each of them rewrites its whole shard, and Redis refuses earlier writers.
"""

import time
import zlib
from collections.abc import Iterator, Mapping
from itertools import batched
from typing import cast

import numpy as np

from nextpage.arrays import Ints
from nextpage.config.options import Options
from nextpage.config.precedence import resolve_options
from nextpage.errors import UnavailableError
from nextpage.predict.predictor import Predictor
from nextpage.predict.query import Query
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.storage.redis.checkpoint_store import Checkpoint, CheckpointStore, StaleCheckpointError
from nextpage.storage.redis.prediction_plan import PredictionPlan
from nextpage.storage.redis.worker_registry import Membership, WorkerRegistry

MAX_PRECOMPUTED_BYTES = 128 << 20
"""The limit for the names and values of all `NS:next:` keys."""
MAX_FALLBACK_HOSTS = 100
"""Only this many hosts, the most viewed, have a key."""
_KEYS_PER_STEP = 2000
"""After this many keys, the writer renews its lease and takes the newest model."""
_KEYS_PER_BATCH = 250
_MAX_WRITE_BYTES = 1 << 19
_SCAN_BATCH_SIZE = 1000
_CATCH_UP_KEYS = 100
"""The changed keys that are rewritten for each model version while the learner is in a backlog."""
_ROTATION_KEYS_PER_S = 500
"""The rate, for all workers together, at which the keys whose own counts have not changed are rewritten."""
_ROTATION_BURST = 5000
_SYNC_TIMEOUT_S = 60


class PredictionWriter:
    """Keeps one worker's shard current. Every method blocks."""

    def __init__(self, store: CheckpointStore, registry: WorkerRegistry) -> None:
        self._store, self._registry = store, registry
        self._page_prefix = f"{store.settings.namespace}:next:".encode()
        self._fallback_key = f"{store.settings.namespace}:popular".encode()
        self._plan: PredictionPlan | None = None
        self._fence, self._shard_index, self._shard_count = "", 0, 1
        self._fallback_keys: set[bytes] = set()
        self._catch_up_quota = 0
        self._rotation_tokens, self._refilled_at = float(_ROTATION_BURST), time.monotonic()

    def write_due_keys(self, membership: Membership, checkpoint: Checkpoint, predictor: Predictor) -> bool:
        """Write up to `_KEYS_PER_STEP` keys from the `predictor` of `checkpoint`. Returns whether more may be due."""
        if not checkpoint.token or checkpoint.epoch != membership.epoch:
            return False
        # After any error the state of the keys is unknown, so the next call rewrites the whole shard.
        plan, self._plan = self._plan, None
        try:
            if plan is None or membership.fence != self._fence:
                plan = self._create_plan(membership)
            if predictor is not plan.predictor:
                plan.update_model(predictor, checkpoint.is_catching_up)
                self._catch_up_quota = _CATCH_UP_KEYS
                self._write_fallbacks(plan, predictor)
            rows = self._select_rows(plan, checkpoint.is_catching_up)
            self._write_rows(plan, predictor, rows)
        except StaleCheckpointError:
            return True
        self._plan = plan
        if not plan.unverified_count and self._registry.synced_fence != self._fence:
            self._registry.synced_fence = self._fence
            return True  # The next heartbeat reports it.
        return len(rows) == _KEYS_PER_STEP or bool(plan.unverified_count)

    def _is_in_shard(self, key: bytes) -> bool:
        return zlib.crc32(key) % self._shard_count == self._shard_index

    def _create_plan(self, membership: Membership) -> PredictionPlan:
        worker_ids = sorted({*membership.synced_fences, self._registry.worker_id})
        self._shard_index, self._shard_count = worker_ids.index(self._registry.worker_id), len(worker_ids)
        self._fence, self._fallback_keys = membership.fence, set()
        plan = PredictionPlan(
            self._page_prefix, self._is_in_shard, MAX_PRECOMPUTED_BYTES // self._shard_count
        )
        plan.orphan_keys.update(filter(self._is_in_shard, self._scan_keys()))
        return plan

    def _scan_keys(self) -> Iterator[bytes]:
        """Yield the existing keys. In a Redis with millions of other keys, this outlasts a lease."""
        cursor, pattern = 0, f"{self._store.settings.namespace}:[np]*"
        while True:
            with self._store.connection.use_client() as client:
                cursor, keys = client.scan(cursor, pattern, _SCAN_BATCH_SIZE)
            yield from (
                key
                for key in cast("list[bytes]", keys)
                if key.startswith((self._page_prefix, self._fallback_key))
            )
            if not cursor:
                return
            self._registry.send_heartbeat()

    def _select_rows(self, plan: PredictionPlan, is_catching_up: bool) -> Ints:
        if is_catching_up:
            quota, self._catch_up_quota = max(self._catch_up_quota, plan.unverified_count), 0
            return plan.select_rows(min(quota, _KEYS_PER_STEP), is_changed=True)
        now, rows = time.monotonic(), plan.select_rows(_KEYS_PER_STEP, is_changed=True)
        refill = (now - self._refilled_at) * _ROTATION_KEYS_PER_S / self._shard_count
        self._rotation_tokens, self._refilled_at = min(_ROTATION_BURST, self._rotation_tokens + refill), now
        rotation_count = min(int(self._rotation_tokens), _KEYS_PER_STEP - len(rows))
        stale_rows = plan.select_rows(len(rows) + rotation_count, is_changed=False)
        stale_rows = stale_rows[~np.isin(stale_rows, rows)][:rotation_count]
        self._rotation_tokens -= len(stale_rows)
        return np.append(rows, stale_rows)

    def _write_fallbacks(self, plan: PredictionPlan, predictor: Predictor) -> None:
        query = Query(only=predictor.snapshot.options.only)
        answers = {}
        if self._is_in_shard(self._fallback_key):
            answers[self._fallback_key] = predictor.answer_query(query).to_json()
        for host in predictor.snapshot.vocabulary.list_hosts(MAX_FALLBACK_HOSTS):
            key = b"%b:%b" % (self._fallback_key, host.encode())
            if self._is_in_shard(key) and (answer := predictor.answer_fallback(host, query)).predictions:
                answers[key] = answer.to_json()
        plan.orphan_keys = (plan.orphan_keys | self._fallback_keys) - answers.keys()
        self._fallback_keys = set(answers)
        self._write_values(answers)

    def _write_rows(self, plan: PredictionPlan, predictor: Predictor, rows: Ints) -> None:
        query = Query(only=predictor.snapshot.options.only)
        self._delete_orphans(plan)
        for start in range(0, len(rows), _KEYS_PER_BATCH):
            batch = rows[start : start + _KEYS_PER_BATCH]
            answers = predictor.encode_answers(
                [((page_id,), ()) for page_id in plan.page_ids[batch].tolist()], query
            )
            values = plan.record_values(batch, answers)
            self._delete_orphans(plan)
            self._write_values(values)

    def _delete_orphans(self, plan: PredictionPlan) -> None:
        for keys in batched(plan.orphan_keys, _KEYS_PER_BATCH, strict=False):
            self._registry.write_keys(self._fence, {}, keys)
        plan.orphan_keys.clear()

    def _write_values(self, values: Mapping[bytes, bytes]) -> None:
        """Write `values` in commands of at most about `_MAX_WRITE_BYTES`, so that none blocks Redis."""
        if values:
            keys_per_write = max(1, _MAX_WRITE_BYTES // max(map(len, values.values())))
            for entries in batched(values.items(), keys_per_write, strict=False):
                self._registry.write_keys(self._fence, dict(entries))


def wait_for_predictions(store: CheckpointStore) -> None:
    """Return once every precomputed prediction reflects the latest edit or import.

    If no worker with the predict role runs, this writes them itself, with the learner's options.
    """
    registry, deadline = WorkerRegistry(store, is_member=False), time.monotonic() + _SYNC_TIMEOUT_S

    def write_all_keys(checkpoint: Checkpoint) -> bool:
        if not (model := checkpoint.manifest.model):
            return True
        options = resolve_options(Options(), model, checkpoint.manifest.writer_options)
        writer, predictor = PredictionWriter(store, registry), Predictor(ModelSnapshot(model, options))
        while registry.synced_fence != membership.fence == registry.send_heartbeat().fence:
            if not writer.write_due_keys(membership, checkpoint, predictor):
                break
        return registry.synced_fence == membership.fence

    while time.monotonic() < deadline:
        membership = registry.send_heartbeat()
        fences = set(membership.synced_fences.values())
        if fences == {membership.fence} or not store.get_token():
            return
        if not fences and store.read_checkpoint(write_all_keys):
            return
        time.sleep(0.05)
    raise UnavailableError(
        f"the workers with the predict role have not rewritten the precomputed predictions in {_SYNC_TIMEOUT_S} s: "
        "check their logs"
    )
