"""The precomputed predictions, written by several in-process workers to a real Redis."""

import itertools
import json
from unittest import mock

import pytest

from nextpage.config.precedence import dump_explicit_options
from nextpage.learning.learner import Learner
from nextpage.predict.predictor import Predictor
from nextpage.predict.query import Query
from nextpage.storage.format.state import Manifest
from nextpage.storage.redis import prediction_plan, prediction_writer
from nextpage.storage.redis.checkpoint_store import CheckpointStore
from nextpage.storage.redis.prediction_writer import PredictionWriter, wait_for_predictions
from nextpage.storage.redis.worker_registry import WorkerRegistry
from nextpage.urls.patterns import PagePatterns
from tests.support import reference
from tests.support.comparison import build_settings


class Deployment:
    """A learner and its store. Rotation is disabled, so a key changes only if a writer finds that it must."""

    def __init__(self, store):
        self.store, self.learner = store, Learner(store.settings)
        self.checkpoint = store.read_checkpoint(lambda checkpoint: checkpoint)
        self._times = itertools.count(1)

    def learn_sessions(self, *sessions, **commit_options):
        """Learn and commit sessions that are given as (visitor, page, page, …)."""
        events = [(next(self._times), visitor, page) for visitor, *pages in sessions for page in pages]
        self.learner.learn_views(reference.build_page_views(events))
        self.commit_model(**{"keeps_epoch": True, **commit_options})

    def commit_model(self, **commit_options):
        self.learner.vocabulary_builder.pin_primary_host()
        manifest = Manifest(self.learner.dump_state(), None, dump_explicit_options(self.learner.options))
        self.checkpoint = self.store.commit_manifest(self.checkpoint, manifest, **commit_options)
        self.predictor = Predictor(self.learner.take_snapshot())

    def add_worker(self):
        registry = WorkerRegistry(self.store)
        registry.send_heartbeat()
        return registry, PredictionWriter(self.store, registry)

    def run_workers(self, *workers):
        for registry, writer in workers:
            while writer.write_due_keys(registry.send_heartbeat(), self.checkpoint, self.predictor):
                pass

    def read_keys(self, kind="next:"):
        client, prefix = self.store.redis, f"{self.store.settings.namespace}:{kind}"
        return {key.decode().removeprefix(prefix): client.get(key) for key in client.keys(f"{prefix}*")}

    def compute_keys(self, *pages):
        return {page: self.predictor.answer_query(Query(path=(page,))).to_json() for page in pages}

    def has_text(self, text):
        return text in repr([self.read_keys(), self.read_keys("popular")])


@pytest.fixture
def deploy(redis_server, namespace, monkeypatch):
    monkeypatch.setattr(prediction_writer, "_ROTATION_BURST", 0)
    env = {"NEXTPAGE_REDIS": redis_server.url, "NEXTPAGE_NAMESPACE": namespace}
    return lambda **settings: Deployment(CheckpointStore(build_settings(env | settings)))


PAGES = [f"/p{index}" for index in range(40)]


def list_pages(answer):
    return [prediction["page"] for prediction in json.loads(answer)["predictions"]]


def test_most_viewed_pages_have_keys_and_only_changed_ones_are_urgent(deploy, monkeypatch):
    monkeypatch.setattr(prediction_plan, "MAX_PRECOMPUTED_PAGES", 3)
    site = deploy()
    worker = site.add_worker()
    site.learn_sessions((1, "/a"), (2, "/a"), (3, "/b/"), (4, "/b"), (5, "/rare"), (6, "/a"))
    site.run_workers(worker)
    initial_keys = site.read_keys()
    assert initial_keys == site.compute_keys("/a", "/b", "/rare")
    site.learn_sessions((6, "/c"), (7, "/c"))
    site.run_workers(worker)
    assert site.read_keys() == site.compute_keys("/a", "/c") | {"/b": initial_keys["/b"]}
    with mock.patch.multiple(prediction_writer, _ROTATION_BURST=5, _ROTATION_KEYS_PER_S=1e9):
        site.run_workers(worker)
    assert site.read_keys() == site.compute_keys("/a", "/b", "/c")


@pytest.mark.parametrize("has_earlier_model", [True, False])
def test_backlog_defers_changed_keys_until_it_ends(deploy, monkeypatch, has_earlier_model):
    monkeypatch.setattr(prediction_writer, "_CATCH_UP_KEYS", 5)
    site = deploy()
    worker = site.add_worker()
    if has_earlier_model:
        site.learn_sessions((1, PAGES[0]))
        site.run_workers(worker)
    site.learn_sessions((2, *PAGES), is_catching_up=True)
    site.run_workers(worker, worker)
    assert 5 <= len(site.read_keys()) <= 6
    site.commit_model(keeps_epoch=True)
    site.run_workers(worker)
    assert site.read_keys() == site.compute_keys(*PAGES)


def test_workers_divide_keys_and_take_over_from_those_that_leave(deploy):
    site = deploy()
    workers = [site.add_worker() for _ in range(3)]
    site.learn_sessions((1, *PAGES))
    key_counts = [0]
    for worker in workers:
        site.run_workers(worker)
        key_counts.append(len(site.read_keys()))
    assert key_counts == sorted(set(key_counts))
    assert site.read_keys() == site.compute_keys(*PAGES)

    frozen_registry, frozen_writer = workers.pop()
    site.learn_sessions((2, *PAGES[::-1]))
    frozen_arguments = frozen_registry.send_heartbeat(), site.checkpoint, site.predictor
    frozen_registry.release_lease()
    site.learn_sessions((3, *PAGES[::2], *PAGES[1::2]))
    site.run_workers(*workers)
    frozen_writer.write_due_keys(*frozen_arguments)
    assert site.read_keys() == site.compute_keys(*PAGES)
    assert site.read_keys("popular") == {"": site.predictor.answer_query(Query()).to_json()}


@pytest.mark.parametrize("action", ["hide", "forget"])
@pytest.mark.parametrize("has_worker", [True, False])
def test_edit_rewrites_every_key_and_fences_older_models(deploy, action, has_worker):
    site = deploy()
    registry, writer = worker = site.add_worker()
    site.learn_sessions((1, *PAGES), *((visitor, "/p1", "/secret") for visitor in (2, 3)))
    site.run_workers(worker)
    site.learn_sessions((4, "/p2", "/secret"))
    outdated_arguments = registry.send_heartbeat(), site.checkpoint, site.predictor
    if action == "hide":
        site.learner.hidden_patterns = ("/secret",)
    else:
        site.learner.forget_pages(PagePatterns(["/secret"], ""))
    site.commit_model()
    if has_worker:
        with (
            mock.patch.object(prediction_writer, "_SYNC_TIMEOUT_S", 0.01),
            pytest.raises(ValueError, match="have not rewritten"),
        ):
            wait_for_predictions(site.store)
        site.run_workers(worker)
    else:
        registry.release_lease()
    wait_for_predictions(site.store)
    writer.write_due_keys(*outdated_arguments)
    assert site.read_keys() == site.compute_keys(*PAGES, *["/secret"] * (action == "hide"))
    assert not site.has_text('"/secret"')


def test_page_appears_in_all_its_predecessors_when_it_reaches_min_visitors(deploy):
    site = deploy(NEXTPAGE_SITE="https://a.example")
    worker = site.add_worker()
    site.learn_sessions(*((visitor, PAGES[visitor], "/new") for visitor in range(4)))
    site.run_workers(worker)
    assert not site.has_text('"/new"')
    site.learn_sessions((4, "/new"))
    site.run_workers(worker)
    assert [list_pages(site.read_keys()[page]) for page in PAGES[:4]] == [["/new"]] * 4


def test_rare_page_leaves_every_key_when_the_trial_ends(deploy):
    site = deploy()
    worker = site.add_worker()
    site.learn_sessions((0, "/a", "/rare"))
    site.run_workers(worker)
    assert list_pages(site.read_keys()["/a"]) == ["/rare"]
    site.learn_sessions(*((visitor, "/b") for visitor in range(1, 101)), is_catching_up=True)
    site.run_workers(worker)
    assert not site.has_text('"/rare"')


def test_keys_are_rewritten_after_redis_loses_writes(deploy):
    site = deploy()
    client, worker = site.store.redis, site.add_worker()
    site.learn_sessions((1, *PAGES))
    site.run_workers(worker)
    site.learn_sessions((2, *PAGES[::-1]))
    backup = {key: client.dump(key) for key in client.keys(f"{site.store.settings.namespace}:*")}
    for restored_keys in backup, [key for key in backup if b":checkpoint" in key or b":blob:" in key]:
        site.run_workers(worker)
        client.delete(*backup)
        for key in restored_keys:
            client.restore(key, 0, backup[key])
        site.run_workers(worker)
        assert site.read_keys() == site.compute_keys(*PAGES)


def test_default_host_stays_and_each_host_has_its_own_fallback(deploy):
    site = deploy()
    worker = site.add_worker()
    site.learn_sessions((1, "https://a.example/", "https://a.example/x"))
    site.run_workers(worker)
    site.learn_sessions(*((visitor, "https://b.example/", "https://b.example/y") for visitor in range(2, 9)))
    site.run_workers(worker)
    assert set(site.read_keys()) == {"/", "/x", "b.example/", "b.example/y"}
    hosts = {
        name: {page.split("/")[2] for page in list_pages(answer)}
        for name, answer in site.read_keys("popular").items()
    }
    assert hosts == {"": {"a.example"}, ":a.example": {"a.example"}, ":b.example": {"b.example"}}
    site.learner.forget_pages(PagePatterns(["https://b.example/*"], ""))
    site.commit_model()
    site.run_workers(worker)
    assert not site.has_text("b.example")


def test_keys_of_most_viewed_pages_fill_the_byte_budget(deploy, monkeypatch):
    monkeypatch.setattr(prediction_writer, "MAX_PRECOMPUTED_BYTES", 500_000)
    site, pages = deploy(), [f"/{index}" + "/path" * 400 for index in range(60)]
    workers = [site.add_worker() for _ in range(2)]
    for visitor, favorite_page in enumerate([pages[0], pages[-1]]):
        site.learn_sessions(
            (visitor, *pages), *((10 * visitor + index, favorite_page) for index in range(2, 9))
        )
        site.run_workers(*workers)
        keys = site.read_keys()
        assert 400_000 < sum(len(page) + len(answer) for page, answer in keys.items()) <= 500_000
        assert keys[favorite_page] == site.compute_keys(favorite_page)[favorite_page]
