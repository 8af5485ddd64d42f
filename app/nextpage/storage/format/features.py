"""The input order and layout of the `blend` network, which index the stored weights and `prior.json`.

`ranking.blend` looks up each feature's definition by name, in the order declared here. Changing this order, the
hidden size, the input scale or a definition changes what stored weights mean, and needs a migration.
"""

import numpy as np

from nextpage.arrays import Floats

HIDDEN_SIZE = 64
INPUT_SCALE = 0.25
"""Multiplies every feature to bring it near 1, so that one learning rate suits every weight."""

COUNT_FEATURES = (
    "latest_count",
    "recent1_count",
    "recent2_count",
    "recent3_count",
    "visited_count",
    "first_count",
    "after0_count",
    "before0_count",
    "after1_count",
    "before1_count",
    "recent4_count",
    "back0_count",
    "back1_count",
    "back2_count",
    "back3_count",
    "landing_count",
    "visit_count",
    "decayed_visit_count",
    "followed_count",
    "preceded_count",
)
SHARE_FEATURES = (
    "latest_share",
    "recent1_share",
    "recent2_share",
    "recent3_share",
    "visited_share",
    "first_share",
    "after0_share",
    "before0_share",
    "after1_share",
    "before1_share",
    "recent4_share",
    "after2_to_3_share",
    "before2_to_3_share",
    "after4_to_7_share",
    "before4_to_7_share",
    "after_neighbour_share",
    "before_neighbour_share",
    "near0_share",
    "near0_to_7_share",
    "near1_to_7_share",
)
PAGE_FEATURES = (
    "views",
    "view_share",
    "latest_views",
    "latest_view_share",
    "trend_views",
    "trend_view_share",
    "revisit_rate",
    "landing_rate",
)
URL_FEATURES = ("section_lift", "url_ascent", "url_descent", "series_next", "series_previous")
CANDIDATE_FEATURES = (*COUNT_FEATURES, *SHARE_FEATURES, *PAGE_FEATURES, *URL_FEATURES)

TOTAL_FEATURES = (
    "latest_total",
    "recent1_total",
    "recent2_total",
    "recent3_total",
    "visited_total",
    "first_total",
    "after0_total",
    "before0_total",
    "recent4_total",
    "path_length",
    "back1_total",
)
PATH_FEATURES = (*CANDIDATE_FEATURES, *TOTAL_FEATURES, "distinct_pages", "bias")
"""The leading `CANDIDATE_FEATURES` are those of the path's current page."""

CANDIDATE_FEATURE_COUNT, PATH_FEATURE_COUNT = len(CANDIDATE_FEATURES), len(PATH_FEATURES)
WEIGHT_COUNT = HIDDEN_SIZE * (CANDIDATE_FEATURE_COUNT + 2 * PATH_FEATURE_COUNT + 1)
GATE_SCALE = 0.25
"""Multiplies the gates, which are the path's additions to the output weights."""

_FORMAT_2_FEATURES = ("near0_share", "near0_to_7_share", "near1_to_7_share", *URL_FEATURES)


def split_weights(weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Return views of the flat `weights`: [hidden, candidate features], [2 × hidden, path features] and [hidden].

    The second has the path's weights in the hidden layer, and then those of the gates.
    """
    path_offset = HIDDEN_SIZE * CANDIDATE_FEATURE_COUNT
    return (
        weights[:path_offset].reshape(HIDDEN_SIZE, -1),
        weights[path_offset:-HIDDEN_SIZE].reshape(2 * HIDDEN_SIZE, -1),
        weights[-HIDDEN_SIZE:],
    )


def migrate_weights(values: Floats, fill_value: float = 0) -> Floats:
    """Return one value per weight in today's layout. The weights that format 1 lacks get `fill_value`."""
    if len(values) == WEIGHT_COUNT:
        return values
    format_1_mask = np.zeros(WEIGHT_COUNT, np.float32)
    candidate_mask, path_mask, output_mask = split_weights(format_1_mask)
    candidate_mask[:] = [name not in _FORMAT_2_FEATURES for name in CANDIDATE_FEATURES]
    path_mask[:HIDDEN_SIZE] = [name not in _FORMAT_2_FEATURES for name in PATH_FEATURES]
    output_mask[:] = 1
    migrated_values = np.full(WEIGHT_COUNT, fill_value, np.float32)
    migrated_values[format_1_mask > 0] = values
    return migrated_values
