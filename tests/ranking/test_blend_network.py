"""The features, forward pass and gradient of `blend`, against reference implementations."""

from collections import Counter, defaultdict
from contextlib import nullcontext
from hashlib import sha256
from itertools import chain, pairwise

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nextpage.jit import interpret_kernels
from nextpage.mining.transitions import LONG_CONTEXT_QUOTA_VIEWS, QUOTA_VIEWS
from nextpage.ranking.blend.adam import AdamState
from nextpage.ranking.blend.candidate_sources import (
    NEIGHBOUR_COUNT,
    SECOND_HOP_SOURCES,
    SLOT_BY_NAME,
    TABLE_SOURCES,
)
from nextpage.ranking.blend.feature_definitions import COUNT_DEFINITIONS, SHARE_DEFINITIONS, TOTAL_DEFINITIONS
from nextpage.ranking.blend.network import load_prior
from nextpage.ranking.blend.popularity import Popularity
from nextpage.ranking.blend.scorer import Scorer, score_path
from nextpage.ranking.blend.training_batch import CANDIDATES_PER_SAMPLE, TrainingBatch, compute_gradient
from nextpage.storage.format import features as layout
from tests.ranking.helpers import build_events, learn_events
from tests.support import reference

PATH_LISTS = st.lists(st.lists(st.sampled_from("abcdefgh"), min_size=1, max_size=30), min_size=1, max_size=6)


def count_by_source(sessions, path, neighbours):
    """Return each candidate source's counts by page."""
    rows = defaultdict(Counter)
    for pages in sessions:
        ranks = [pages[:position].count(page) for position, page in enumerate(pages)]
        is_scored = [rank < QUOTA_VIEWS for rank in ranks]
        for position, page in enumerate(pages):
            for length in range(1, min(position, 4) + 1):
                quota = QUOTA_VIEWS if length == 1 else LONG_CONTEXT_QUOTA_VIEWS
                rows["recent", *pages[position - length : position]][page] += ranks[position - 1] < quota
            for distance in range(1, min(position, 8) + 1):
                weight, earlier_page = 256 // distance / 256, pages[position - distance]
                rows["after", earlier_page][page] += weight * is_scored[position - distance]
                rows["before", page][earlier_page] += weight * is_scored[position]
            if 0 < position <= 24:
                rows["visited", frozenset(pages[:position]), pages[position - 1]][page] += is_scored[
                    position - 1
                ]
    counts = defaultdict(Counter, first=rows["after", path[0]], landing=Counter(path[:1]))
    counts["visited"] = rows["visited", frozenset(path), path[-1]]
    for lag, page in enumerate(reversed(path)):
        counts[f"back{max(start for start in (0, 1, 2, 3, 4, 6, 9, 15, 28) if start <= lag)}"][page] += 1
        counts[f"after{lag}"], counts[f"before{lag}"] = rows["after", page], rows["before", page]
        counts[f"recent{lag + 1}"] = rows["recent", *path[-lag - 1 :]]
    earlier_transitions = list(pairwise(path[:-1]))
    counts["followed"].update(target for source, target in earlier_transitions if source == path[-1])
    counts["preceded"].update(source for source, target in earlier_transitions if target == path[-1])
    for rank, page in enumerate(neighbours):
        for direction in "after", "before":
            counts[f"{direction} neighbour{rank}"] = rows[direction, page]
    return counts


def evaluate_definitions(definitions, values_by_source):
    return {
        name: sum(values_by_source[source] * coefficient for source, coefficient in coefficients.items())
        for name, coefficients in definitions.items()
    }


def compute_page_features(sessions, page):
    """Return the features by name, before the logarithm. With `half_life=0`, the short-term tables are empty."""
    views = sum(
        (Counter(pages) & Counter(dict.fromkeys(pages, QUOTA_VIEWS)) for pages in sessions), Counter()
    )
    revisits = views - Counter(chain.from_iterable(map(set, sessions)))
    landings = Counter(pages[0] for pages in sessions)
    features = dict.fromkeys(("latest_views", "latest_view_share", "trend_views", "trend_view_share"), 0)
    for name, clicks in ("revisit_rate", revisits), ("landing_rate", landings):
        features[name] = 50 * (clicks[page] + 5 * clicks.total() / (views.total() + 1)) / (views[page] + 5)
    return features | {"views": views[page], "view_share": 3000 * views[page] / (views.total() + 1)}


def compute_logits(weights, candidate_features, path_features):
    candidate_weights, path_weights, output_weights = layout.split_weights(weights)
    path_hidden, gates = np.split((path_features @ path_weights.T)[..., None, :], 2, axis=-1)
    hidden = np.maximum(candidate_features @ candidate_weights.T + path_hidden, 0)
    return (hidden * (output_weights + layout.GATE_SCALE * gates)).sum(-1)


@settings(max_examples=40)
@given(PATH_LISTS, PATH_LISTS)
@example([list("ab"), list("acd"), list("ace")] * 20, [list("a"), list("ac"), list("acd")])
@example([list("abab")], [list("aa"), list("abaca"), list("abcdefgh" * 4)])
def test_features_and_probabilities_match_reference(sessions, paths):
    events = build_events([list("abcdefgh"), *sessions])
    sessions, snapshot = (
        reference.sessionize(events, 1800)[0],
        learn_events(events, half_life=0).take_snapshot(),
    )
    page_keys, page_names = snapshot.vocabulary.keys, snapshot.vocabulary.names.tolist()
    popularity, weights = Popularity(snapshot.counts, snapshot.vocabulary), load_prior()[0]
    for path in paths:
        with interpret_kernels():  # `test_contract` compares the compiled kernels with the interpreted ones.
            scorer = Scorer.from_counts(snapshot.counts, page_keys, popularity, weights)
            page_ids = np.array(list(map(page_names.index, path)), np.int32)
            candidates, features, probabilities = score_path(
                scorer, page_ids, snapshot.vocabulary.locations[page_ids[-1]]
            )
        neighbours = [page_names[page_id] for page_id in candidates.neighbours]
        source_counts = count_by_source(sessions, path, neighbours)
        totals = {source: source_counts[source].total() for source in SLOT_BY_NAME}

        retrieval_scores = Counter()
        for source in TABLE_SOURCES:
            for page, count in source_counts[source.name].items():
                retrieval_scores[page] += (
                    (page not in path) * source.weight * count / (totals[source.name] + 1.5)
                )
        top_scores = [score for _, score in (+retrieval_scores).most_common(NEIGHBOUR_COUNT)]
        assert [retrieval_scores[page] for page in neighbours] == pytest.approx(top_scores)

        slot_weights = dict.fromkeys(SLOT_BY_NAME, 1)
        for index, source in enumerate(SECOND_HOP_SOURCES[: 2 * len(top_scores)]):
            slot_weights[source] = top_scores[index // 2] / sum(top_scores)
        expected_by_page = {}
        shortlist = [page_names[page_id] for page_id in candidates.pages[features.candidate_indices][1:]]
        for page, actual in zip(shortlist, features.candidate_features[1:], strict=True):
            counts = {source: source_counts[source][page] for source in SLOT_BY_NAME}
            shares = {
                source: slot_weights[source] * counts[source] / (totals[source] + 1) for source in counts
            }
            expected = expected_by_page[page] = (
                evaluate_definitions(COUNT_DEFINITIONS, counts)
                | evaluate_definitions(SHARE_DEFINITIONS, shares)
                | compute_page_features(sessions, page)
                | dict.fromkeys(layout.URL_FEATURES, 0)  # `test_blend_urls` covers them.
            )
            assert actual == pytest.approx(np.log1p([expected[name] for name in layout.CANDIDATE_FEATURES]))

        expected = expected_by_page[path[-1]] | evaluate_definitions(TOTAL_DEFINITIONS, totals)
        expected |= {"distinct_pages": 6 * len(set(path)), "bias": 50}
        assert features.path_features == pytest.approx(
            np.log1p([expected[name] for name in layout.PATH_FEATURES])
        )

        odds = np.exp(compute_logits(weights, features.candidate_features / 4, features.path_features / 4))
        odds[features.current_row] = 0
        expected, row = odds[1:] / odds.sum(), +source_counts["visited"]
        if len(path) <= 2 and (excess := row.total() - 30) > 0:
            weight = 0.75 * excess / (excess + 3 * max(2, len(row)) ** 2)
            expected += weight * (np.array([row[page] for page in shortlist]) / row.total() - expected)
        # The forward pass is in float32.
        assert probabilities[features.candidate_indices[1:]] == pytest.approx(expected, rel=1e-5)
        assert probabilities.sum() == pytest.approx(1)


def test_gradient_matches_finite_difference_of_log_loss():
    rng = np.random.default_rng(0)
    weights, direction = rng.normal(0, 0.2, (2, layout.WEIGHT_COUNT))
    candidate_features = rng.random((3, CANDIDATES_PER_SAMPLE, layout.CANDIDATE_FEATURE_COUNT))
    path_features, logit_offsets = (
        rng.random((3, layout.PATH_FEATURE_COUNT)),
        rng.random((3, CANDIDATES_PER_SAMPLE)),
    )

    def compute_loss(weights):
        logits = compute_logits(weights, candidate_features, path_features) + logit_offsets
        return (np.log(np.exp(logits).sum(1)) - logits[:, 0]).sum()

    expected = (compute_loss(weights + 1e-7 * direction) - compute_loss(weights - 1e-7 * direction)) / 2e-7
    gradient = compute_gradient(weights, candidate_features, path_features, logit_offsets)
    assert gradient @ direction == pytest.approx(expected, rel=1e-3)


def test_epoch_matches_adam_on_whitened_inputs():
    rng, sample_count = np.random.default_rng(0), 80
    batch = TrainingBatch.allocate(sample_count)
    for column in batch.get_columns().values():
        column[:] = rng.random(column.shape)

    def compute_whitening(inputs):
        moments = np.einsum("ij,ik->jk", inputs, inputs, dtype=float) / len(inputs)
        vectors, values, _ = np.linalg.svd((moments + 0.03 * np.eye(len(moments))) / 0.08)
        return vectors @ np.diag(values**-0.5) @ vectors.T

    whitenings = (
        compute_whitening(np.concatenate(batch.candidate_features[:, :8])),
        compute_whitening(batch.path_features),
        np.eye(layout.HIDDEN_SIZE),
    )

    def whiten(values):
        return np.concatenate(
            list(map(np.matmul, layout.split_weights(values), whitenings, strict=True)), axis=None
        )

    initial_state = AdamState.from_weights(*load_prior())
    averaged_weights, weights, momentum, variance = initial_state.get_columns().values()
    for start in range(0, sample_count, 32):
        minibatch = batch.take(slice(start, start + 32))
        gradient = whiten(compute_gradient(weights.astype(np.float32), *minibatch.get_columns().values()))
        momentum = 0.8 * momentum + 0.2 * gradient
        variance = variance + 0.005 * (gradient**2 + 1e-4 - len(minibatch) / 32 * variance)
        weights = weights - 0.001 * whiten(momentum / np.sqrt(variance))
        averaged_weights = averaged_weights + len(minibatch) / 100 * (weights - averaged_weights)
    for context in nullcontext(), interpret_kernels():
        with context:
            state = initial_state.train_epoch(batch, 0.001, 100)
        assert state.weights == pytest.approx(weights, abs=1e-4)
        assert state.averaged_weights == pytest.approx(averaged_weights, abs=1e-4)


def test_format_1_weights_give_the_same_logits():
    rng = np.random.default_rng(0)
    candidate_weights, path_weights, output_weights = (rng.normal(size=(64, size)) for size in (45, 58, 1))
    weights = layout.migrate_weights(
        np.concatenate([candidate_weights, path_weights, output_weights], axis=None)
    )
    candidate_features, path_features = rng.random((5, 53)), rng.random(66)
    added_indices = [37, 38, 39, *range(48, 53)]
    hidden = np.delete(candidate_features, added_indices, axis=1) @ candidate_weights.T
    expected = np.maximum(hidden + path_weights @ np.delete(path_features, added_indices), 0) @ output_weights
    assert compute_logits(weights, candidate_features, path_features) == pytest.approx(
        expected[:, 0], abs=1e-4
    )


def test_every_defined_feature_is_declared_in_its_group():
    for definitions, names in (
        (COUNT_DEFINITIONS, layout.COUNT_FEATURES),
        (SHARE_DEFINITIONS, layout.SHARE_FEATURES),
        (TOTAL_DEFINITIONS, layout.TOTAL_FEATURES),
    ):
        assert sorted(definitions) == sorted(names)
        assert set(chain.from_iterable(definitions.values())) <= set(SLOT_BY_NAME)


def test_feature_order_and_weight_layout_match_stored_weights():
    """A failure means that saved models and `prior.json` need a migration."""
    assert (
        sha256(repr((layout.CANDIDATE_FEATURES, layout.PATH_FEATURES)).encode()).hexdigest()[:16]
        == "ed0865753b66dcb4"
    )
    layers = layout.split_weights(np.arange(layout.WEIGHT_COUNT))
    assert [layer.shape for layer in layers] == [(64, 53), (128, 66), (64,)]
    assert np.concatenate(layers, axis=None).tolist() == list(range(load_prior().shape[1]))
