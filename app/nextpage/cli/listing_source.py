"""The period flags of the commands that list rows, and the model that they list: of files, or in the store."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from nextpage.cli.inputs import InputFiles
from nextpage.cli.output import print_warning

if TYPE_CHECKING:
    from nextpage.config.settings import Settings
    from nextpage.predict.listing import Listing
    from nextpage.predict.predictor import Predictor
    from nextpage.snapshot.model_snapshot import ModelSnapshot

Since = Annotated[str | None, typer.Option(metavar="DATE", help="The first day, such as 2027-01-05.")]
Until = Annotated[str | None, typer.Option(metavar="DATE", help="The day after the last one.")]
Timezone = Annotated[
    str | None, typer.Option(metavar="ZONE", help="For files: where a day starts, such as Europe/Berlin.")
]

_UNLIMITED = 1 << 60


def load_listing[R](
    inputs: InputFiles, settings: Settings, select: Callable[[Predictor], Listing[R]], has_period: bool
) -> Listing[R]:
    """Call `select` on the model of the input files or, if there are none, on the stored one."""
    from nextpage.predict.predictor import Predictor

    if inputs.paths:
        return select(Predictor(_learn_from_files(inputs, settings, has_period)))

    from nextpage.storage.redis.reader import read_snapshot

    return read_snapshot(settings, lambda snapshot: select(Predictor(snapshot)))


def _learn_from_files(inputs: InputFiles, settings: Settings, has_period: bool) -> ModelSnapshot:
    """Every day of the files is kept if `has_period`, and otherwise none."""
    from nextpage.learning.learner import Learner

    day_budgets = {"keep_days": _UNLIMITED * has_period, "max_day_bytes": _UNLIMITED}
    learner = Learner(settings.model_copy(update=day_budgets), fits_weights=False)
    source = inputs.open_source(settings)
    for views in source.read_views():
        learner.learn_views(views)
    source.report_diagnostic(learner.drop_counts)
    learner.close_sessions()
    if (evicted_count := learner.progress.dropped_rule_count) and not has_period:
        print_warning(
            f"the input exceeds the budget, so {evicted_count:,} rare rules were evicted; "
            "raise NEXTPAGE_MAX_RULES or NEXTPAGE_MAX_PAGES"
        )
    return learner.take_snapshot()
