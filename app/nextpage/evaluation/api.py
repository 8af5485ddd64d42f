"""`nextpage.evaluate`."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nextpage.choices import ModelName, StrategyName
from nextpage.config.options import Options
from nextpage.errors import NextpageError, format_validation_error, to_python_names, translate_option_names
from nextpage.evaluation.evaluator import Evaluator
from nextpage.evaluation.html_report import check_report_path
from nextpage.evaluation.report import write_report
from nextpage.ingest.dataframes import build_views_from_columns
from nextpage.ingest.files.file_source import FileSource
from nextpage.ingest.page_views import PageViews
from nextpage.ingest.session_lists import build_views_from_lists
from nextpage.learning.chunked_learning import create_chunk_models
from nextpage.ranking.baselines import BASELINES


class EvaluationConfig(BaseModel):
    """The strategies to score, and the evaluation protocol."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    strategy: tuple[StrategyName, ...] = ()
    """Empty means all strategies."""
    first_visits: bool = False
    chunk_size: int | None = Field(None, ge=1)
    model: ModelName | None = None
    predictors: dict[str, Any] = {}
    """The caller's own predictors, by name."""

    def create_evaluator(self, options: Options, has_report: bool = False) -> Evaluator:
        chunk_models = create_chunk_models(options, self.chunk_size, self.model)
        strategies = self.strategy or get_args(StrategyName)
        if reserved_names := sorted(self.predictors.keys() & {*get_args(StrategyName), *BASELINES}):
            raise NextpageError(f"predictors: {reserved_names[0]!r} is a built-in name; choose another")
        return Evaluator(options, strategies, self.first_visits, chunk_models, has_report, self.predictors)


def evaluate(
    train: Any,
    test: Any = None,
    *,
    strategy: str | Sequence[str] | None = None,
    predictors: Mapping[str, Any] | None = None,
    first_visits: bool = False,
    chunk_size: int | None = None,
    model: str | None = None,
    report: str | PathLike[str] | None = None,
    **options: Any,
) -> list[dict[str, Any]]:
    """Score the strategies and the baselines, as `nextpage evaluate` does. Returns dicts for a DataFrame.

    `train` and `test` are each a file, a list of files, a list of sessions, or a DataFrame with the columns
    `visitor`, `page` and `time`. Without `test`, each chunk of `train` is predicted before it is learned.
    `options` are settings by their lower-case names, as for `Model`. `predictors` are your own, by name: each
    is a function from a path to its next pages, or has `predict(path, k)` and optionally `learn(sessions)`.

    >>> row = evaluate([["/", "/news"]] * 5, test=[["/", "/news"]], strategy="blend")[0]
    >>> row["strategy"], row["hit@1"], row["predictions"]
    ('blend', 1.0, 1)
    """
    parsed_options = Options.parse(options)
    strategies = (strategy,) if isinstance(strategy, str) else strategy or ()
    fields = {"strategy": strategies, "first_visits": first_visits, "chunk_size": chunk_size, "model": model}
    try:
        config = EvaluationConfig.model_validate(
            fields | {"predictors": {} if predictors is None else predictors}
        )
    except ValidationError as error:
        raise NextpageError(format_validation_error(error)) from None
    input_paths = _get_file_paths(train) + _get_file_paths(test)
    if report is not None:
        check_report_path(Path(report), input_paths)
    with translate_option_names():
        results = config.create_evaluator(parsed_options, report is not None).run(
            _read_views(train, parsed_options), None if test is None else _read_views(test, parsed_options)
        )
    if report is not None:
        write_report(Path(report), results, input_paths)
    return [{"strategy": name, **scores} for name, scores in results.compute_scores().items()]


def _warn(message: str) -> None:
    warnings.warn(to_python_names(message), stacklevel=2)


def _get_file_paths(data: Any) -> list[str]:
    """Return `data` as a list of file paths, or an empty list if it is not a path or a list of paths."""
    items = data if isinstance(data, list | tuple) else [data]
    return list(map(fspath, items)) if all(isinstance(item, str | PathLike) for item in items) else []


def _read_views(data: Any, options: Options) -> Iterable[PageViews]:
    if paths := _get_file_paths(data):
        return FileSource(paths, options, report=_warn).read_views()
    if not hasattr(data, "columns"):
        return build_views_from_lists(data, options)
    columns = [options.visitor_field or "visitor", options.page_field or "page", options.time_field or "time"]
    if missing_columns := [name for name in columns if name not in data.columns]:
        raise NextpageError(
            f"the table has no column {missing_columns[0]}: set visitor_field, page_field and time_field"
        )
    return [build_views_from_columns(data[columns[0]], data[columns[1]], data[columns[2]], options)]
