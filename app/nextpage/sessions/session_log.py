"""Sessionizes a whole input in memory."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from nextpage.arrays import SECOND, Hashes, Ints
from nextpage.config.session_options import SessionOptions
from nextpage.ingest.page_views import PageViews
from nextpage.sessions.event_counts import EventCounts, build_event_counts
from nextpage.sessions.page_vocabulary import PageVocabulary
from nextpage.sessions.paths import Paths
from nextpage.sessions.session_batch import SessionBatch
from nextpage.sessions.sessionizer import Sessionizer
from nextpage.sessions.vocabulary_builder import VocabularyBuilder
from nextpage.urls.page_normalizer import PageNormalizer


@dataclass(frozen=True, eq=False)
class SessionLog:
    """Sessions sorted by start time. `paths.tolist(vocabulary.names)` returns their pages by name."""

    paths: Paths
    times: Ints
    """[pages of `paths`] The event time of each click."""
    visitor: Hashes
    """[sessions]"""
    vocabulary: PageVocabulary
    read_count: int
    drop_counts: Counter[str]

    @property
    def event_counts(self) -> EventCounts:
        return build_event_counts(self.read_count, len(self.paths.pages), 0, self.drop_counts)


def read_sessions(batches: Iterable[PageViews], options: SessionOptions) -> SessionLog:
    """Sessionize `batches`, whose page views must be sorted by time, as those of a `FileSource` are."""
    vocabulary_builder = VocabularyBuilder(PageNormalizer(options).default_host)
    sessionizer = Sessionizer(round(options.session_gap * SECOND))
    read_count, drop_counts = 0, Counter[str]()
    session_parts = []
    for batch in batches:
        views = batch.select_accepted()
        page_ids = vocabulary_builder.encode_pages(views.page, views.witness)
        partitions = np.zeros_like(page_ids)
        # No decay clock is needed, so `age` numbers the views.
        extension, _ = sessionizer.merge_views(
            views, page_ids, partitions, age=read_count + np.arange(len(views))
        )
        session_parts.append(sessionizer.store_extension(extension, views.time, partitions))
        read_count += len(batch)
        drop_counts += batch.count_drops()
        drop_counts += extension.drop_counts
    sessions = SessionBatch.concat([*session_parts, sessionizer.close_sessions()])
    sessions = sessions.take(np.argsort(sessions.views.age.take(sessions.headers.view_starts)))
    return SessionLog(
        sessions.paths,
        sessions.views.time.take(sessions.click_indices),
        sessions.headers.visitor,
        PageVocabulary.from_state(vocabulary_builder.dump_state()),
        read_count,
        drop_counts,
    )
