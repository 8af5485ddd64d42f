"""`nextpage predict`."""

from contextlib import nullcontext
from typing import Annotated

import typer

from nextpage.cli.output import JsonFlag, print_json, print_table, print_warning

_MAX_INTERPRETED_PAGES, _MAX_INTERPRETED_K = 100_000, 100
"""Above these limits, an interpreted query may take longer than loading numba."""


def run_command(
    pages: Annotated[
        list[str] | None,
        typer.Argument(metavar="PAGE...", help="The path so far, oldest first.", show_default=False),
    ] = None,
    visitor: Annotated[
        str | None, typer.Option(metavar="ID", help="Start from this visitor's open session.")
    ] = None,
    k: Annotated[int, typer.Option("-k", help="Maximum number of pages.")] = 10,
    strategy: Annotated[str | None, typer.Option(metavar="NAME", help="blend, sar or hybrid.")] = None,
    unseen: Annotated[bool, typer.Option("--unseen", help="Exclude pages already visited.")] = False,
    only: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Predict only these. Repeatable.")
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Never predict these. Repeatable.")
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME:VALUE", help="Predict only pages with this catalog attribute. Repeatable."
        ),
    ] = None,
    max_age: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Predict only pages published this recently.")
    ] = None,
    candidate: Annotated[
        list[str] | None, typer.Option(metavar="PAGE", help="Rank only these pages. Repeatable.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Predict the next pages from the model in Redis. No worker needs to be running."""
    from msgspec import to_builtins

    from nextpage.config.settings import load_settings
    from nextpage.jit import interpret_kernels
    from nextpage.predict.predictor import Predictor
    from nextpage.predict.query import Answer, Query
    from nextpage.snapshot.model_snapshot import ModelSnapshot
    from nextpage.storage.redis.reader import read_snapshot

    list_fields = {"path": pages or (), "only": only or (), "exclude": exclude or ()}
    catalog_fields = {"where": where, "max_age": max_age, "candidates": candidate or None}
    query = Query.parse(
        {"visitor": visitor, "k": k, "strategy": strategy, "unseen": unseen, **list_fields, **catalog_fields}
    )

    def answer_query(snapshot: ModelSnapshot) -> Answer:
        is_small_query = len(snapshot.vocabulary) <= _MAX_INTERPRETED_PAGES and query.k <= _MAX_INTERPRETED_K
        is_blend = (query.strategy or snapshot.options.strategy) == "blend"  # The others index all rules.
        with interpret_kernels() if is_small_query and is_blend else nullcontext():
            return Predictor(snapshot).answer_query(query)

    answer = read_snapshot(load_settings(), answer_query)
    if answer.unknown_pages and not json:
        print_warning(f"the model does not have {', '.join(map(repr, answer.unknown_pages))}")
    if json:
        print_json(to_builtins(answer))
        return
    rows, has_titles = [], any(prediction.title for prediction in answer.predictions)
    for prediction in answer.predictions:
        rule = prediction.rule
        rule_cells = (
            (f"{rule.kind}: {' → '.join(rule.antecedent)}", rule.count, f"{rule.confidence:.1%}")
            if rule
            else (prediction.source, None, None)
        )
        rows.append(
            (prediction.page, f"{prediction.probability:.1%}", *rule_cells, *[prediction.title] * has_titles)
        )
    print_table(
        ["page", "probability", "why", "count", "confidence", *["title"] * has_titles],
        rows,
        f"{answer.strategy}, as of {answer.as_of or 'no click'}, exit probability {answer.exit_probability:.1%}",
    )
