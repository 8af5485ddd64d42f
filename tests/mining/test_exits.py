from dataclasses import replace

import numpy as np
import pytest

from nextpage.storage.format.names import EXIT_TABLE
from tests.ranking.helpers import build_events, learn_events


def get_exit_probabilities(snapshot):
    return dict(zip(snapshot.vocabulary.names, snapshot.exit_probabilities, strict=False))


@pytest.mark.parametrize("is_format_1", [False, True])
def test_exit_probability_is_the_share_of_views_that_end_a_session(is_format_1):
    sessions = [["/", "/cart", *["/checkout"] * (index % 10 == 0)] for index in range(1000)]
    snapshot = learn_events(build_events(sessions)).take_snapshot()
    if is_format_1:
        tables = {name: table for name, table in snapshot.counts.tables.items() if name != EXIT_TABLE}
        snapshot.counts = replace(snapshot.counts, tables=tables)
    assert get_exit_probabilities(snapshot) == pytest.approx(
        {"/": 0, "/cart": 0.9, "/checkout": 1}, abs=0.011
    )


def test_rare_pages_get_the_site_rate_if_pages_do_not_differ():
    rng = np.random.default_rng(0)
    sessions = [[f"/{page}" for page in rng.choice(900, rng.geometric(0.4))] for _ in range(1000)]
    probabilities = get_exit_probabilities(learn_events(build_events(sessions)).take_snapshot())
    assert list(probabilities.values()) == pytest.approx([0.4] * len(probabilities), abs=0.1)
