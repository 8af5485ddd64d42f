"""Digests of a model's counts, for comparing the model in Redis with one learned directly from files."""

from datetime import date, timedelta

import numpy as np
from xxhash import xxh3_64_hexdigest

from nextpage.config.settings import Settings
from nextpage.ingest.files.file_source import FileSource
from nextpage.learning.learner import Learner
from nextpage.mining.contexts import extend_context
from nextpage.mining.days.day_store import get_kept_days
from nextpage.predict.listing import PageQuery, select_pages
from nextpage.predict.predictor import Predictor
from nextpage.storage.redis.reader import read_snapshot


def build_settings(env):
    fields = {
        name.removeprefix("NEXTPAGE_").lower(): value
        for name, value in env.items()
        if name.startswith("NEXTPAGE_")
    }
    return Settings(_env_file=None, **fields)


def compute_digests(snapshot, tables=("moves", "ordered", "sets"), columns=("count", "score")):
    """Return each table's entry count, total count, and a hash of its entries that is independent of page IDs."""
    digests = {}
    for name in tables:
        run = snapshot.counts.tables[name].to_single_run()
        rule_keys = extend_context(run.key - run.page, snapshot.vocabulary.keys[run.page])
        order = np.argsort(rule_keys)
        values = [rule_keys[order], *(getattr(run, column)[order].astype(np.int64) for column in columns)]
        digests[name] = (
            len(run),
            int(run.count.sum()),
            xxh3_64_hexdigest(b"".join(map(np.ndarray.tobytes, values))),
        )
    return digests


def read_stored_digests(env, **digest_options):
    return read_snapshot(build_settings(env), lambda snapshot: compute_digests(snapshot, **digest_options))


def learn_from_files(env, *files):
    """Return the snapshot of one pass over `files`. As at the end of a stream, the last sessions stay open."""
    settings = build_settings(env)
    learner = Learner(settings)
    for views in FileSource(list(map(str, files)), settings).read_views():
        learner.learn_views(views)
    return learner.take_snapshot()


def select_status_counts(status):
    return {name: status[name] for name in ("events", "sessions", "chunks", "rules", "pages", "dropped")}


def count_days(snapshot):
    """Return the views, entries and exits of each page on each kept day."""
    predictor, days = Predictor(snapshot), map(date.fromordinal, get_kept_days(snapshot.state.days))
    return {
        day: select_pages(predictor, PageQuery(since=day, until=day + timedelta(days=1), limit=0)).to_list()
        for day in days
    }
