"""`nextpage evaluate`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from nextpage.choices import StrategyName
from nextpage.cli.inputs import InputFiles, add_file_arguments
from nextpage.cli.mining_flags import ChunkSize, LocalModel, Prune, RecordLength, build_paper_option
from nextpage.cli.output import JsonFlag, print_json, print_table
from nextpage.errors import NextpageError

_MIN_CLICKS_FOR_PROGRESS_BAR = 5000


@add_file_arguments
def run_command(
    inputs: InputFiles,
    test: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Learn all the files first, then predict this one."),
    ] = None,
    strategy: Annotated[
        list[StrategyName] | None,
        typer.Option(help="Score only this strategy and the baselines. Repeatable."),
    ] = None,
    first_visits: Annotated[
        bool,
        typer.Option("--first-visits", help="Keep only each page's first visit in a session, as Kim does."),
    ] = False,
    half_life: Annotated[
        float | None, typer.Option(help="Seconds in which a score decays to half. 0 disables decay.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write a report with charts to this HTML file.")] = None,
    chunk_size: ChunkSize = None,
    model: LocalModel = None,
    kappa: Annotated[
        float | None, build_paper_option("κ: the cosine similarity above which a rule matches.")
    ] = None,
    min_support: Annotated[float | None, build_paper_option("Minimum support of an ordered rule.")] = None,
    min_confidence: Annotated[
        float | None, build_paper_option("Minimum confidence of an ordered rule.")
    ] = None,
    boolean_support: Annotated[float | None, build_paper_option("Minimum support of a boolean rule.")] = None,
    boolean_confidence: Annotated[
        float | None, build_paper_option("Minimum confidence of a boolean rule.")
    ] = None,
    record_length: RecordLength = None,
    prune: Prune = None,
    json: JsonFlag = False,
) -> None:
    """Score the strategies against popularity, Markov and sequential-rule baselines, on held-out clicks."""
    from nextpage.cli.progress import ProgressBar
    from nextpage.evaluation.api import EvaluationConfig
    from nextpage.evaluation.html_report import check_report_path
    from nextpage.evaluation.report import build_score_table, write_report

    input_paths = [*inputs.paths, *(test or [])]
    if input_paths.count("-") > 1:
        raise NextpageError("standard input can be read only once: pass `-` for at most one input")
    if report:
        check_report_path(report, input_paths)
    settings = inputs.load_settings(
        half_life=half_life,
        kappa=kappa,
        min_support=min_support,
        min_confidence=min_confidence,
        boolean_support=boolean_support,
        boolean_confidence=boolean_confidence,
        record_length=record_length,
        prune=prune,
    )
    config = EvaluationConfig.model_validate(
        {
            "strategy": strategy or (),
            "first_visits": first_visits,
            "chunk_size": chunk_size,
            "model": model,
        }
    )
    train_source, evaluator = (
        inputs.open_source(settings),
        config.create_evaluator(settings, report is not None),
    )
    with closing(ProgressBar("Predicting", _MIN_CLICKS_FOR_PROGRESS_BAR)) as progress_bar:
        evaluator.on_progress = progress_bar.update
        results = evaluator.run(
            train_source.read_views(), inputs.open_source(settings, test).read_views() if test else None
        )
    train_source.report_diagnostic(evaluator.drop_counts)
    if json:
        print_json(results.compute_scores())
    else:
        print_table(*build_score_table(results))
    if report:
        write_report(report, results, input_paths)
