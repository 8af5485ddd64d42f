"""Turns page views into a model. Files, notebooks, `serve` and the worker all learn through this."""

from collections import Counter
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from nextpage.arrays import NEVER, SECOND, Hashes, Ints, mark_run_starts
from nextpage.config.options import Options
from nextpage.config.precedence import check_fixed_options, get_fixed_options, resolve_options
from nextpage.ingest.page_views import PageViews
from nextpage.learning.actor_ranks import rank_new_clicks
from nextpage.learning.eviction import delete_pages, finalize_counts
from nextpage.learning.step_schedule import StepSchedule
from nextpage.mining.actor_quota import ActorQuota
from nextpage.mining.count_table import CountTable
from nextpage.mining.count_tables import CountTables
from nextpage.mining.days.day_store import DayStore, get_day_state
from nextpage.mining.session_clicks import SessionClicks
from nextpage.mining.transitions import LONG_CONTEXT_QUOTA_VIEWS
from nextpage.ranking.blend.trainer import Trainer, compute_sample_quota
from nextpage.sessions.extension import Extension
from nextpage.sessions.page_mask_cache import PageMaskCache
from nextpage.sessions.page_vocabulary import PageVocabulary
from nextpage.sessions.paths import UNKNOWN_PAGE
from nextpage.sessions.session_store import SessionPredicate
from nextpage.sessions.sessionizer import Sessionizer
from nextpage.sessions.vocabulary_builder import VocabularyBuilder
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.storage.format.catalog_state import CatalogState
from nextpage.storage.format.state import LearnerProgress, ModelState, SavedSettings
from nextpage.urls.canonical import hash_host
from nextpage.urls.page_normalizer import PageNormalizer
from nextpage.urls.patterns import PagePatterns


class Learner:
    """Sessionizes page views, mines them, and merges the result into its count tables.

    For views in time order, the model does not depend on how they are batched. Everything but addition
    (eviction, rescaling and training) happens at the step boundaries that `StepSchedule` derives from the data.
    Without `fits_weights` the counts are the same, and learning is faster.
    """

    def __init__(self, options: Options, salt: int = 0, fits_weights: bool = True) -> None:
        self.options = options
        self._fits_weights = fits_weights
        self.salt = salt
        """The salt of the visitor hashes, with which a query finds its visitor's session."""
        self.hidden_patterns: tuple[str, ...] = ()
        self.catalog_state = CatalogState()
        self.saved_options: dict[str, object] = {}
        """The options that came with an exported or saved model."""
        self.vocabulary_builder = VocabularyBuilder(
            PageNormalizer(options).default_host, min_visitors=options.min_visitors
        )
        self.sessionizer = Sessionizer(round(options.session_gap * SECOND))
        self.counts = CountTables.empty(options)
        self.days = DayStore(options)
        self.quota = ActorQuota()
        self.trainer = Trainer.from_prior()
        self.progress = LearnerProgress()
        self.drop_counts = Counter[str]()

    def add_drop_counts(self, drop_counts: Mapping[str, int]) -> None:
        """Count records that were not page views, by label."""
        self.progress.read_count += sum(drop_counts.values())
        self.drop_counts.update(drop_counts)

    def learn_views(
        self, batch: PageViews, partitions: Ints | None = None, arrival_times: Ints | None = None
    ) -> None:
        """Learn a batch whose page views are sorted by time. A stream gives each one's source index and arrival."""
        self.add_drop_counts(batch.count_drops())
        views = batch.select_accepted()
        partitions = np.zeros(len(views), np.int32) if partitions is None else partitions
        arrival_times = np.full(len(views), NEVER) if arrival_times is None else arrival_times
        start = 0
        while start < len(views):
            end = start + self._schedule.count_views_in_step(views.time[start:])
            if end > start:
                rows = slice(start, end)
                self._learn_within_step(views.take(rows), partitions[rows], arrival_times[rows])
            if (start := end) < len(views):
                self.finalize_step()

    def close_sessions(self, predicate: SessionPredicate | None = None) -> None:
        """Close the open sessions that `predicate` marks, or all of them."""
        closed_sessions = self.sessionizer.close_sessions(predicate)
        self.counts = self.counts.add_closed_sessions(closed_sessions.paths, self.get_vocabulary().keys)
        self.days.add_sessions(closed_sessions)

    def forget_pages(self, patterns: PagePatterns) -> None:
        """Delete the matching pages and every count that names them."""
        self.finalize_step()
        delete_pages(self, PageMaskCache(patterns.matches_page).get_mask)

    def finalize_step(self) -> None:
        """Train on the step's samples, with the counts from before the step, and then apply the budgets."""
        progress = self.progress
        step_size = min(self.counts.view_count - progress.step_start_views, self._schedule.step_size)
        self.trainer = self.trainer.train_step(
            self.counts.at_step_boundary(progress.step_start_age, progress.step_start_views),
            self.get_vocabulary(),
            compute_sample_quota(progress.step_start_views, step_size),
        )
        finalize_counts(self)
        self.days.finalize_step(self.get_vocabulary)
        period_us = self._quota_period_us
        has_new_period = self.counts.age // period_us > progress.step_start_age // period_us
        self.quota = ActorQuota() if has_new_period else self.quota.enforce_capacity()
        progress.step_start_views, progress.step_start_age = self.counts.view_count, self.counts.age

    def take_snapshot(self) -> ModelSnapshot:
        """Return the current model. Later learning does not change it."""
        return ModelSnapshot(self.dump_state(), self.options)

    def get_vocabulary(self) -> PageVocabulary:
        return PageVocabulary.from_state(self.vocabulary_builder.dump_state())

    @property
    def _schedule(self) -> StepSchedule:
        return StepSchedule(self.options, self.progress, self.counts, self.sessionizer.watermark)

    @property
    def _quota_period_us(self) -> int:
        return round(self.options.half_life * SECOND) or 1 << 62

    def _learn_within_step(self, views: PageViews, partitions: Ints, arrival_times: Ints) -> None:
        schedule, progress = self._schedule, self.progress
        ages, earlier_view_counts = (
            schedule.compute_ages(views.time),
            schedule.count_earlier_views(views.time),
        )
        pages = self.vocabulary_builder.encode_pages(views.page, views.witness)
        keys = self.get_vocabulary().keys
        extension, reopened_sessions = self.sessionizer.merge_views(
            views,
            pages,
            partitions,
            arrival_times,
            referrer_page=self._find_referrer_pages(views.referrer),
            age=ages,
            view_count=earlier_view_counts,
            day=self.days.assign_days(views.time),
        )
        self.quota, extension = rank_new_clicks(self.quota, extension, views, keys, self._quota_period_us)
        added = SessionClicks(extension.sessions, extension.added_indices, keys)
        retracted = SessionClicks(extension.previous_sessions, extension.retracted_indices, keys)
        if self._fits_weights:
            self._sample_clicks(
                added, extension, compute_sample_quota(progress.step_start_views, schedule.step_size)
            )
        counts = replace(
            self.counts,
            age=max(self.counts.age, int(ages[-1])),
            view_count=self.counts.view_count + len(views),
        )
        counts = (
            counts.retract_clicks(retracted)
            .add_clicks(added)
            .retract_closed_sessions(reopened_sessions, keys)
        )
        closed_sessions = self.sessionizer.store_extension(extension, views.time, partitions)
        self.counts = counts.add_closed_sessions(closed_sessions.paths, keys)
        if len(reopened_sessions):  # They are the first of `previous_sessions`.
            reopened = extension.previous_sessions.take(np.arange(len(reopened_sessions)))
            self.days.add_sessions(reopened, is_retraction=True)
        self.days.add_sessions(closed_sessions)

        windows = np.append(progress.window_index, views.time // round(self.options.window * SECOND))
        progress.chunk_count += int(mark_run_starts(windows).sum()) - 1
        progress.window_index = int(windows[-1])
        progress.read_count += len(views)
        progress.views_before_watermark = int(earlier_view_counts[-1])
        progress.learned_count += len(added.indices) - len(retracted.indices)
        self.drop_counts += extension.drop_counts

    def _find_referrer_pages(self, referrers: Hashes) -> Ints:
        pages, builder = np.full(len(referrers), UNKNOWN_PAGE, np.int32), self.vocabulary_builder
        for host_hash in {0, hash_host(builder.default_host)}:  # A referrer may lack the stored default host.
            indices = np.flatnonzero((referrers != 0) & (pages == UNKNOWN_PAGE))
            pages[indices] = builder.find_page_ids(referrers.take(indices) ^ np.uint64(host_hash))
        return pages

    def _sample_clicks(self, added: SessionClicks, extension: Extension, capacity: int) -> None:
        """Offer the trainer the clicks that are new and within their actor's quota."""
        clicks = added.ranked_clicks
        mask = added.get_values(extension.batch_indices).take(added.indices) >= 0
        mask &= clicks.departure_ranks.take(clicks.indices - 1) < LONG_CONTEXT_QUOTA_VIEWS
        times = added.get_values(added.views.time).take(added.indices[mask])
        self.trainer = self.trainer.sample_clicks(
            clicks.paths, clicks.indices[mask], times, added.keys, capacity
        )

    def dump_state(self) -> ModelState:
        return ModelState(
            fixed_options=get_fixed_options(self.options),
            salt=self.salt,
            hidden_patterns=self.hidden_patterns,
            vocabulary=self.vocabulary_builder.dump_state(),
            sessionizer=self.sessionizer.dump_state(),
            counts=self.counts.dump_state(),
            trainer=self.trainer.dump_state(),
            progress=copy(self.progress),
            drop_counts=dict(self.drop_counts),
            saved=SavedSettings(self.saved_options),
            quota_runs=self.quota.runs,
            catalog=self.catalog_state,
            days=self.days.state,
        )

    @classmethod
    def from_state(cls, state: ModelState, options: Options) -> Self:
        """Load every frame of `state`. Raises `NextpageError` if `options` contradict its fixed options."""
        check_fixed_options(options, state)
        self = cls(resolve_options(options, state), state.salt)
        self.hidden_patterns, self.saved_options = state.hidden_patterns, state.saved.options
        self.vocabulary_builder = VocabularyBuilder.from_state(
            state.vocabulary, self.vocabulary_builder.default_host, self.options.min_visitors
        )
        counts = CountTables.from_state(state.counts, self.options).with_exit_table(
            self.get_vocabulary().keys
        )
        self.sessionizer = Sessionizer.from_state(
            state.sessionizer, self.sessionizer.gap_us, counts.age, counts.view_count
        )
        self.days = DayStore(self.options, get_day_state(state, self.options))
        self.quota = ActorQuota.from_state(state.quota_runs)
        self.counts = counts.with_tables(
            {name: CountTable(table.runs, table.finalized_run_count) for name, table in counts.tables.items()}
        )
        self.catalog_state = state.catalog
        self.trainer = Trainer.from_state(state.trainer)
        self.progress = copy(state.progress)
        self.drop_counts = Counter(state.drop_counts)
        return self
