"""An in-process model, for notebooks and scripts."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
from msgspec import structs

from nextpage.arrays import NEVER, Columns, Ints
from nextpage.catalog.editor import CatalogEditor
from nextpage.catalog.record import parse_rows
from nextpage.config.options import Options
from nextpage.config.precedence import check_fixed_options, dump_explicit_options, resolve_options
from nextpage.errors import NextpageError, to_python_names, translate_option_names
from nextpage.ingest.dataframes import build_views_from_columns
from nextpage.ingest.diagnostics import diagnose_drops
from nextpage.ingest.page_views import PageViews
from nextpage.ingest.session_lists import build_views_from_lists
from nextpage.learning.chunked_learning import add_learned_sessions, build_snapshot, create_chunk_models
from nextpage.learning.learner import Learner
from nextpage.predict.page_filter import PageFilter
from nextpage.predict.predictor import Predictor
from nextpage.predict.query_mixin import Page, QueryMixin
from nextpage.sessions.page_vocabulary import PageVocabulary
from nextpage.sessions.paths import Paths
from nextpage.sessions.session_log import read_sessions
from nextpage.snapshot.status import Status, build_status
from nextpage.storage.archive import load_archive, save_archive
from nextpage.storage.format import columns as stored_columns
from nextpage.storage.format.state import Manifest, SavedSettings


@dataclass(frozen=True, eq=False)
class _IntegerColumn(Columns):
    stored_names = stored_columns.INTEGERS

    value: Ints


class Model(QueryMixin):
    """Learns and predicts as the service does, with no server. It ignores `NEXTPAGE_*` variables.

    >>> model = Model("sar").learn([["/", "/news", "/sport"], ["/", "/news"], ["/", "/shop"]])
    >>> model.predict(["/"], k=1).predictions[0].page
    '/news'

    `options` are the model's settings by their lower-case names, such as `min_support`, `min_confidence`,
    `kappa`, `record_length` and `half_life`. With `chunk_size` or `model`, the ordered and boolean rules come
    from Kim's local models, mined from each chunk of sessions separately, and `strategy` defaults to `sar`.
    """

    def __init__(
        self,
        strategy: str | None = None,
        *,
        chunk_size: int | None = None,
        model: str | None = None,
        **options: Any,
    ) -> None:
        is_chunked = chunk_size is not None or model is not None
        self.options = Options.parse(options | {"strategy": strategy or ("sar" if is_chunked else None)})
        self._chunk_models = create_chunk_models(self.options, chunk_size, model)
        self._learner = Learner(self.options)
        self._page_filter = PageFilter(self.options, is_offline=True)
        self._cached_predictor: Predictor | None = None

    def __repr__(self) -> str:
        learned_count = self._learner.progress.learned_count
        return f"<nextpage.Model {self.options.strategy}: {learned_count:,} page views learned>"

    def __reduce__(self) -> tuple[Callable[[bytes], Self], tuple[bytes]]:
        """Pickle and copy the model as the bytes of its saved format, for `multiprocessing` and joblib."""
        with TemporaryDirectory() as directory:
            self.save(path := Path(directory, "model"))
            return type(self)._open_bytes, (path.read_bytes(),)

    @classmethod
    def _open_bytes(cls, archive: bytes) -> Self:
        with TemporaryDirectory() as directory:
            (path := Path(directory, "model")).write_bytes(archive)
            return cls.open(path)

    def learn(self, sessions: Iterable[Iterable[Page]]) -> Self:
        """Learn complete `sessions`, each a list of pages, oldest first. If any is invalid, none is learned."""
        learner = self._learner
        open_visitors = learner.sessionizer.open_sessions.to_batch().headers.visitor
        session_count = learner.sessionizer.closed_count + len(open_visitors)
        self._learn_batches(build_views_from_lists(sessions, self.options, learner.salt, session_count))
        # Sessions that `learn_events` left open stay open.
        learner.close_sessions(lambda batch: ~np.isin(batch.headers.visitor, open_visitors))
        return self

    def learn_events(
        self, table: Any, visitor: str = "visitor", page: str = "page", time: str | None = "time"
    ) -> Self:
        """Learn page views, in any order, from `table`: a DataFrame or a dict of columns.

        Sessions stay open, so the next table may continue them. With `time=None`, the row order is the
        event order, and each visitor's rows form one session.
        """
        columns = [None if name is None else _get_column(table, name) for name in (visitor, page, time)]
        views = build_views_from_columns(columns[0], columns[1], columns[2], self.options, self._learner.salt)
        sessionizer = self._learner.sessionizer
        if time is None and sessionizer.watermark != NEVER and len(accepted := views.select_accepted()):
            # Shift the synthetic times beyond the session gap, so that they extend no earlier session.
            start_time = sessionizer.watermark + sessionizer.gap_us + 1
            views = replace(views, time=views.time + (start_time - accepted.time[0]))
        self._learn_batches([views])
        return self

    def load_catalog(self, rows: Any) -> Self:
        """Add catalog records: dicts as on `NS.pages`, or a DataFrame. An invalid row is dropped with a warning."""
        learner, (records, indices, errors) = self._learner, parse_rows(rows)
        learner.catalog_state, result = CatalogEditor(self.options).write_changes(
            learner.catalog_state, records, learner.get_vocabulary().primary_host
        )
        self._cached_predictor = None
        if errors := sorted(errors + [(indices[position], reason) for position, reason in result.errors]):
            details = "; ".join(f"row {index}: {to_python_names(reason)}" for index, reason in errors[:5])
            warnings.warn(f"{len(errors):,} invalid catalog rows were dropped: {details}", stacklevel=2)
        return self

    def status(self) -> Status:
        """Return the counts of learned events, of skipped events by reason, and of evicted pages and rules."""
        status = build_status(self._get_predictor().snapshot)
        status["warnings"] = list(map(to_python_names, status["warnings"]))
        return status

    def save(self, path: str | Path) -> None:
        """Write the model to the file `path`, for `Model.open`, `nextpage import` or `nextpage serve --state`."""
        saved = SavedSettings(dump_explicit_options(self.options))
        if chunk_models := self._chunk_models:
            sessions = Paths.concat(chunk_models.chunks)
            options = saved.options | {"chunk_size": chunk_models.chunk_size, "model": chunk_models.model}
            saved = SavedSettings(options, (_IntegerColumn(sessions.pages), _IntegerColumn(sessions.lengths)))
        save_archive(path, Manifest(structs.replace(self._learner.dump_state(), saved=saved)))

    @classmethod
    def open(cls, path: str | Path, **options: Any) -> Self:
        """Load a file written by `save` or `nextpage export`. `options` override the saved options."""
        if not Path(path).is_file():
            raise NextpageError(f"there is no file {path}")
        manifest, state = load_archive(path)
        chunk_options = {
            name: options.pop(name, state.saved.options.get(name)) for name in ("chunk_size", "model")
        }
        explicit_options = Options.parse(options)
        with translate_option_names():
            check_fixed_options(explicit_options, state)
        self = cls(
            **dump_explicit_options(resolve_options(explicit_options, state, manifest.writer_options)),
            **chunk_options,
        )
        slot_count = PageVocabulary.from_state(state.vocabulary).stats.witnesses.shape[1]
        if self.options.min_visitors > slot_count:
            warnings.warn(
                f"{path} counted up to {slot_count} visitors per page, so with min_visitors="
                f"{self.options.min_visitors} a URL is predicted only once that many are learned anew",
                stacklevel=2,
            )
        self._learner = Learner.from_state(state, self.options)
        if self._chunk_models:
            if not state.saved.chunk_sessions:
                raise NextpageError(f"{path} was learned without chunk_size, so it has no local models")
            sessions = Paths(
                *(column.load_rows(_IntegerColumn).value for column in state.saved.chunk_sessions)
            )
            self._chunk_models.add_sessions(sessions)
        return self

    def _learn_batches(self, batches: Iterable[PageViews]) -> None:
        drop_counts, read_count = Counter[str](), 0
        batches = list(batches) if self._chunk_models else batches
        self._cached_predictor = None
        for views in batches:
            self._learner.learn_views(views)
            drop_counts += views.count_drops()
            read_count += len(views)
        if self._chunk_models:
            log = read_sessions(batches, self.options)
            with translate_option_names():
                add_learned_sessions(self._chunk_models, self._learner, log.paths, log.vocabulary)
        rejected_counts = {
            label: count for label, count in drop_counts.items() if label.startswith("rejected")
        }
        if diagnostic := diagnose_drops(drop_counts, read_count):
            warnings.warn(to_python_names(diagnostic), stacklevel=3)
        elif rejected_counts:
            warnings.warn(f"invalid rows were dropped: {rejected_counts}", stacklevel=3)

    def _get_predictor(self) -> Predictor:
        """Return the current predictor. Its transactions include the open sessions, as at the end of a file."""
        if self._cached_predictor is None:
            learner = self._learner
            open_paths = learner.sessionizer.open_sessions.to_batch().paths
            counts = learner.counts.add_closed_sessions(open_paths, learner.get_vocabulary().keys)
            state = structs.replace(learner.dump_state(), counts=counts.dump_state())
            with translate_option_names():
                snapshot = build_snapshot(state, self.options, self._chunk_models)
            self._cached_predictor = Predictor(snapshot, self._page_filter)
        return self._cached_predictor


def _get_column(table: Any, name: str) -> Any:
    if not hasattr(table, "columns") and not isinstance(table, dict):
        raise NextpageError(
            f"table: expected a DataFrame or a dict of columns, got {type(table).__name__}; "
            "use learn() for lists of pages"
        )
    column_names = list(getattr(table, "column_names", getattr(table, "columns", table)))
    if not isinstance(name, str | int) or name not in column_names:
        raise NextpageError(
            f"the table has no column {repr(name)[:40]}; "
            f"set visitor=, page= and time= to names among {column_names[:20]}"
        )
    return table[name]
