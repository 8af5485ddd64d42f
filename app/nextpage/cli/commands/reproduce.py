"""`nextpage reproduce`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from nextpage.cli.inputs import InputFiles, add_file_arguments
from nextpage.cli.mining_flags import Prune, RecordLength, build_paper_option
from nextpage.cli.output import JsonFlag, print_json, print_table


@add_file_arguments
def run_command(
    inputs: InputFiles,
    report: Annotated[Path | None, typer.Option(help="Write a report with charts to this HTML file.")] = None,
    chunk_size: Annotated[
        int | None, typer.Option(min=1, help="Sessions per chunk. The default gives about 20 chunks.")
    ] = None,
    kappa: Annotated[
        float | None, build_paper_option("κ: the cosine similarity above which a rule matches. 0.9 on msnbc.")
    ] = None,
    min_support: Annotated[
        float | None, build_paper_option("Minimum support of an ordered rule. 0.001 on msnbc.")
    ] = None,
    min_confidence: Annotated[
        float | None, build_paper_option("Minimum confidence of an ordered rule. 0.01 by default.")
    ] = None,
    boolean_support: Annotated[
        float | None, build_paper_option("Minimum support of a boolean rule. 0.01 on msnbc.")
    ] = None,
    boolean_confidence: Annotated[
        float | None, build_paper_option("Minimum confidence of a boolean rule. 0.1 by default.")
    ] = None,
    record_length: RecordLength = None,
    prune: Prune = None,
    json: JsonFlag = False,
) -> None:
    """Run Kim's experiment, and show the results beside those published for the msnbc data."""
    from nextpage.evaluation.html_report import check_report_path
    from nextpage.evaluation.kim import KimExperiment
    from nextpage.evaluation.published import build_comparison_table

    if report:
        check_report_path(report, inputs.paths)
    settings = inputs.load_settings(
        kappa=kappa,
        min_support=min_support,
        min_confidence=min_confidence,
        boolean_support=boolean_support,
        boolean_confidence=boolean_confidence,
        record_length=record_length,
        prune=prune,
    )
    log = inputs.open_source(settings).load_sessions()
    experiment = KimExperiment(
        log.paths, log.vocabulary.keys, int(log.vocabulary.live_mask.sum()), settings, chunk_size
    )
    if json:
        print_json(experiment.build_rows())
    else:
        title = f"Means over {len(experiment.chunks) - 1} chunks of {experiment.chunk_size:,} sessions"
        print_table(
            *build_comparison_table(experiment.build_rows()), f"{title}. The paper's figures are on msnbc."
        )
    if report:
        from nextpage.evaluation.papers_report import render_papers_report

        dataset_name = ", ".join(Path(path).name for path in inputs.paths)
        report.write_text(
            render_papers_report(experiment, dataset_name, time.process_time), "utf-8", errors="replace"
        )
