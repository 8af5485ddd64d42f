import gc
from unittest import mock

import numpy as np
import pytest

from nextpage.config.options import Options
from nextpage.config.precedence import dump_explicit_options
from nextpage.errors import NextpageError
from nextpage.jit import interpret_kernels
from nextpage.learning.learner import Learner
from nextpage.predict.predictor import Predictor
from nextpage.predict.query import Query
from nextpage.storage import archive
from nextpage.storage.format import frames, manifest
from nextpage.storage.format.state import Manifest
from nextpage.storage.redis.blob_store import BlobStore
from nextpage.storage.redis.checkpoint_store import (
    CheckpointStore,
    CorruptCheckpointError,
    StaleCheckpointError,
)
from nextpage.storage.redis.reader import read_snapshot
from nextpage.stream.checkpointed_learner import CheckpointedLearner
from tests.support import reference
from tests.support.comparison import build_settings, compute_digests


@pytest.fixture
def store(redis_server, namespace):
    return CheckpointStore(
        build_settings({"NEXTPAGE_REDIS": redis_server.url, "NEXTPAGE_NAMESPACE": namespace})
    )


def build_learner(store, size, pages=3000, learner=None):
    learner, rng = learner or Learner(store.settings), np.random.default_rng(size)
    start = learner.counts.view_count
    learner.learn_views(
        reference.build_page_views(
            [(n / 100, n // 9, f"/{rng.integers(pages)}") for n in range(start, start + size)]
        )
    )
    return learner


def commit_learner(store, learner, base=None):
    state = Manifest(learner.dump_state(), None, dump_explicit_options(learner.options))
    return store.commit_manifest(base or store.read_checkpoint(lambda newest: newest), state)


def list_stored_blobs(store):
    return {key.decode().rpartition(":")[2] for key in store.redis.keys(f"{store.settings.namespace}:blob:*")}


def test_a_commit_leaves_exactly_its_own_blobs_and_none_expires(store):
    learner = build_learner(store, 20_000)
    first = commit_learner(store, learner)
    before = list_stored_blobs(store)
    second = commit_learner(store, build_learner(store, 10, learner=learner), first)
    assert list_stored_blobs(store) == set(manifest.list_blob_names(second.document)) != before
    sizes = {
        name: store.redis.strlen(f"{store.settings.namespace}:blob:{name}")
        for name in list_stored_blobs(store)
    }
    assert max(sizes.values()) <= 1 << 20
    assert sum(sizes[name] for name in list_stored_blobs(store) - before) < sum(sizes.values()) / 2
    assert {store.redis.ttl(f"{store.settings.namespace}:blob:{name}") for name in sizes} == {-1}


def test_a_stale_learner_is_fenced_and_changes_nothing(store):
    base = commit_learner(store, build_learner(store, 10))
    newer_learner = build_learner(store, 50)
    published = commit_learner(store, newer_learner, base)
    for stale in build_learner(store, 70), newer_learner:
        with pytest.raises(StaleCheckpointError):
            commit_learner(store, stale, base)
    assert store.get_token() == published.token
    garbage_keys = set(store.redis.zrange(store.blobs.garbage_key, 0, -1))
    published_names = set(manifest.list_blob_names(published.document))
    assert {key.decode().rpartition(":")[2] for key in garbage_keys} == list_stored_blobs(
        store
    ) - published_names
    assert garbage_keys
    store.redis.zadd(store.blobs.garbage_key, dict.fromkeys(garbage_keys, 0))
    store.blobs.collect_garbage()
    assert list_stored_blobs(store) == published_names


def test_a_publish_that_is_sent_twice_succeeds(store):
    send = store.redis.eval
    with mock.patch.object(store.redis, "eval", lambda *arguments: send(*arguments) and send(*arguments)):
        assert commit_learner(store, build_learner(store, 10)).token == store.get_token()


def test_reader_retries_after_concurrent_commit(store):
    commit_learner(store, build_learner(store, 100))
    gc.collect()
    view_counts = []

    def read_counts(snapshot):
        view_counts.append(snapshot.state.counts.view_count)
        if len(view_counts) == 1:
            commit_learner(store, build_learner(store, 200))
        return compute_digests(snapshot)

    assert read_snapshot(store.settings, read_counts) == compute_digests(
        build_learner(store, 200).take_snapshot()
    )
    assert view_counts == [100, 200]


def corrupt_store(store, damage):
    """Damage the checkpoint, or its largest blob."""
    client = store.redis
    key = max(client.keys(f"{store.blobs.key_prefix}*"), key=client.strlen)
    match damage:
        case "flipped":
            client.setbit(key, 800, not client.getbit(key, 800))
        case "truncated":
            client.set(key, client.get(key)[:-1])
        case "deleted":
            client.delete(key)
        case "manifest":
            client.hset(store.checkpoint_key, "manifest", b'{"format":2,\xff')


def load_all_frames(store):
    """Load the model from Redis alone, although this process has its frames in memory."""
    with mock.patch.object(frames, "_loaded_columns", {}):
        return store.read_checkpoint(
            lambda checkpoint: Learner.from_state(checkpoint.manifest.model, store.settings)
        )


@pytest.mark.parametrize("damage", ["flipped", "truncated", "deleted", "manifest"])
def test_corruption_is_reported_and_repaired_by_next_commit(store, damage):
    learner = build_learner(store, 100)
    checkpoint = commit_learner(store, learner)
    corrupt_store(store, damage)
    with pytest.raises(CorruptCheckpointError, match="is missing or corrupt"):
        load_all_frames(store)
    commit_learner(store, learner, checkpoint)
    assert compute_digests(load_all_frames(store).take_snapshot()) == compute_digests(learner.take_snapshot())


@pytest.mark.parametrize("damage", ["flipped", "deleted", "manifest"])
def test_only_a_worker_discards_a_corrupt_checkpoint_on_load(store, damage):
    token = commit_learner(store, build_learner(store, 100)).token
    gc.collect()
    corrupt_store(store, damage)
    with pytest.raises(CorruptCheckpointError):
        CheckpointedLearner(store, Options())
    assert store.get_token() == token
    assert CheckpointedLearner(store).pipeline.learner.counts.view_count == 0
    assert store.redis.keys(f"{store.settings.namespace}:*") == []


def test_checkpoint_of_newer_format_is_refused_and_kept(store):
    store.redis.hset(store.checkpoint_key, mapping={"token": "t", "manifest": '{"format":99}'})
    with pytest.raises(NextpageError, match="has format 99"):
        CheckpointedLearner(store)
    assert store.get_token() == "t"


def test_commit_command_count_follows_changed_blobs(store):
    learner = build_learner(store, 20_000)
    with mock.patch.object(frames, "_BLOCK_BYTES", 1 << 12):
        checkpoint = commit_learner(store, learner)
    assert len(list_stored_blobs(store)) > 1000
    store.redis.config_resetstat()
    commit_learner(store, learner, checkpoint)
    assert sum(stats["calls"] for stats in store.redis.info("commandstats").values()) < 20


def test_one_query_fetches_a_small_part_and_answers_the_same(store):
    learner, query = build_learner(store, 60_000), Query(path=("/1", "/2"))
    expected = Predictor(learner.take_snapshot()).answer_query(query)
    with mock.patch.object(frames, "_BLOCK_BYTES", 1 << 14):
        commit_learner(store, learner)
    del learner
    gc.collect()
    fetched = []
    fetch = BlobStore.fetch_blobs
    spy = mock.patch.object(
        BlobStore, "fetch_blobs", lambda self, names: fetched.extend(names) or fetch(self, names)
    )
    with spy, interpret_kernels():
        assert (
            read_snapshot(store.settings, lambda snapshot: Predictor(snapshot).answer_query(query))
            == expected
        )
    assert 0 < len(fetched) < len(list_stored_blobs(store)) / 4


def test_a_reader_takes_the_learners_options_unless_it_sets_its_own(store):
    writer_store = CheckpointStore(
        build_settings(
            {
                "NEXTPAGE_REDIS": store.settings.redis,
                "NEXTPAGE_NAMESPACE": store.settings.namespace,
                "NEXTPAGE_SITE": "https://a.example",
                "NEXTPAGE_KAPPA": "0.5",
            }
        )
    )
    commit_learner(writer_store, build_learner(writer_store, 10))
    options = read_snapshot(
        store.settings.model_copy(update={"kappa": 0.7}), lambda snapshot: snapshot.options
    )
    assert (options.site, options.kappa) == (("https://a.example",), 0.7)


def test_a_damaged_file_is_refused(store, tmp_path):
    archive.save_archive(tmp_path / "model", Manifest(build_learner(store, 100).dump_state()))
    content = (tmp_path / "model").read_bytes()
    for damaged in content[:-200], content[:300] + b"xxxx" + content[304:], b"", b"visitor,page\n":
        (tmp_path / "model").write_bytes(damaged)
        with pytest.raises(NextpageError, match="damaged"):
            archive.load_archive(tmp_path / "model")
