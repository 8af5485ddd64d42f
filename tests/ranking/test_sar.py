"""`sar`, `hybrid`, pruning and the local models, against Kim's tables and reference implementations."""

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextpage import Model
from nextpage.mining.pruning import limit_rules
from nextpage.snapshot.rule_cache import get_rules
from tests.support import reference

# The example data sets in Kim's paper.
D1 = [["p1", "p2"], ["p1", "p3", "p2"], ["p1", "p3", "p2"]]
D2 = [["p1", "p2"], ["p1", "p2"], ["p2", "p1"]]
PAGES = st.sampled_from("abcdefg")
SESSIONS = st.lists(st.lists(PAGES, min_size=1, max_size=7), min_size=1, max_size=15)


def find_rule(model, kind, antecedent, consequent):
    rules = model.rules(kind, min_support=0, min_confidence=0)
    key = (antecedent, [consequent], 0)
    return next(
        (rule for rule in rules if (rule["antecedent"], rule["consequent"], rule.get("start", 0)) == key),
        None,
    )


def get_rule_keys(rules):
    return {(rule.get("start"), tuple(rule["antecedent"]), tuple(rule["consequent"])) for rule in rules}


def test_rule_weights_match_kim_table_1():
    model = Model(record_length=3).learn(D1 + D2)
    assert find_rule(model, "ordered", ["p1"], "p2")["weights"] == [3, 2]
    assert find_rule(model, "ordered", ["p1", "p3"], "p2")["weights"] == [3, 2, 1]
    assert find_rule(model, "ordered", ["p2"], "p1")["weights"] == [3, 2]
    assert find_rule(model, "boolean", ["p1", "p3"], "p2")["count"] == 2


@pytest.mark.parametrize(
    ("sessions", "kind", "short_rule_counts", "long_rule_counts"),
    [
        (D1, "boolean", (3, 3), (2, 2)),
        (D1, "ordered", (3, 1), (2, 2)),
        (D2, "boolean", (3, 3), None),
        (D2, "ordered", (2, 2), None),
        (D1 + D2, "boolean", (6, 6), (2, 2)),
        (D1 + D2, "ordered", (5, 3), (2, 2)),
    ],
)
def test_rule_counts_match_kim_table_2(sessions, kind, short_rule_counts, long_rule_counts):
    """Counts are (antecedent count, rule count). Kim's `sup` is the first, and his `conf` is second ÷ first."""
    model = Model(record_length=3).learn(sessions)
    for antecedent, expected in ((["p1"], short_rule_counts), (["p1", "p3"], long_rule_counts)):
        rule = find_rule(model, kind, antecedent, "p2")
        assert (rule and (round(rule["count"] / rule["confidence"]), rule["count"])) == expected


def match_by_linear_scan(rules, path, record_length, kappa):
    """Return the best (squared cosine, confidence, count) for each consequent of a matching rule."""
    first_visits = list(dict.fromkeys(path))
    record, matches = first_visits[(len(first_visits) - 1) // record_length * record_length :], {}
    for rule in rules:
        record_vector = {
            page: record_length - position if "weights" in rule else 1 for position, page in enumerate(record)
        }
        rule_vector = dict(zip(rule["antecedent"], rule.get("weights", [1] * 9), strict=False))
        dot = sum(weight * rule_vector.get(page, 0) for page, weight in record_vector.items())
        record_squared_norm, rule_squared_norm = (
            sum(weight**2 for weight in vector.values()) for vector in (record_vector, rule_vector)
        )
        squared_cosine = Fraction(dot**2, record_squared_norm * rule_squared_norm)
        page, *other_pages = rule["consequent"]
        if squared_cosine > Fraction(str(kappa)) ** 2 and page not in first_visits and not other_pages:
            matches[page] = max(matches.get(page, ()), (squared_cosine, rule["confidence"], rule["count"]))
    return matches


@given(
    SESSIONS,
    st.lists(st.lists(PAGES | st.just("z"), min_size=1, max_size=6), min_size=1, max_size=6),
    st.sampled_from([2, 4, 17, 64]),
    st.sampled_from([0, 0.5, 0.7, 0.9, 1]),
)
def test_rankings_match_linear_scan(sessions, paths, record_length, kappa):
    model = Model(record_length=record_length, kappa=kappa).learn(sessions)
    known_pages = set().union(*sessions)
    for path in paths:
        path = [page if page in known_pages else f"new-{position}" for position, page in enumerate(path)]
        ordered, boolean = (
            match_by_linear_scan(model.rules(kind), path, record_length, kappa)
            for kind in ("ordered", "boolean")
        )
        for strategy, expected in (("sar", ordered), ("hybrid", ordered or boolean)):
            predictions = model.predict(path, strategy=strategy).predictions
            matches, backfill = predictions[: len(expected)], predictions[len(expected) :]
            assert [expected[match.page] for match in matches] == sorted(expected.values(), reverse=True)
            assert all(
                (match.rule.confidence, match.rule.count) == expected[match.page][1:] for match in matches
            )
            assert all(prediction.source == "popularity" for prediction in backfill)
            assert sorted(prediction.page for prediction in predictions) == sorted(known_pages - set(path))
            probabilities = [prediction.probability for prediction in predictions]
            assert probabilities == sorted(probabilities, reverse=True)
            assert sum(probabilities) <= 1 and all(probabilities)


@settings(max_examples=40)
@given(SESSIONS, st.sampled_from(["sar", "hybrid"]))
def test_predictions_and_rule_listings_are_independent_of_page_ids(sessions, strategy):
    model, reversed_model = (Model(strategy, kappa=0.6).learn(order) for order in (sessions, sessions[::-1]))
    assert model.predict(["a", "b"]).predictions == reversed_model.predict(["a", "b"]).predictions
    for kind in ("ordered", "boolean", "recent"):
        assert model.rules(kind, sort="lift")[:3] == reversed_model.rules(kind, sort="lift", limit=3)


@given(SESSIONS, st.sampled_from(["ordered", "boolean"]))
def test_pruning_implements_kim_rules_2_and_5(sessions, kind):
    def is_extension(rule_key, base_key):
        (start, antecedent, consequent), (base_start, base_antecedent, base_consequent) = rule_key, base_key
        return (
            (start, consequent) == (base_start, base_consequent)
            and set(base_antecedent) < set(antecedent)
            and (kind == "boolean" or antecedent[: len(base_antecedent)] == base_antecedent)
        )

    sessions = [session[:4] for session in sessions]
    all_keys, without_longer, without_shorter = (
        get_rule_keys(Model(prune=mode).learn(sessions).rules(kind)) for mode in ("safe", "longer", "shorter")
    )
    assert without_longer == {
        key for key in all_keys if not any(is_extension(key, other) for other in all_keys)
    }
    assert without_shorter == {
        key for key in all_keys if not any(is_extension(other, key) for other in all_keys)
    }


@settings(max_examples=40)
@given(SESSIONS, st.integers(1, 6), st.sampled_from(["ordered", "boolean"]))
def test_local_models_match_rules_mined_per_chunk(sessions, chunk_size, kind):
    sessions = [session[:5] for session in sessions]
    thresholds = {"min_support": 0.5, "boolean_support": 0.5, "min_confidence": 0, "boolean_confidence": 0}
    rules_by_chunk = [
        Model(**thresholds).learn(sessions[start : start + chunk_size]).rules(kind)
        for start in range(0, len(sessions), chunk_size)
    ]
    simple, wrm, rm = (
        Model(chunk_size=chunk_size, model=name, **thresholds)
        .learn(sessions[:2])
        .learn(sessions[2:])
        .rules(kind)
        for name in ("simple", "wrm", "rm")
    )
    assert simple == rules_by_chunk[-1]
    assert sorted(map(str, wrm)) == sorted(str(rule) for rules in rules_by_chunk for rule in rules)
    global_rules = Model(**thresholds).learn(sessions).rules(kind, min_support=0.25)
    assert rm == [rule for rule in global_rules if get_rule_keys([rule]) <= get_rule_keys(wrm)]


def test_limit_rules_drops_rarest_and_longest_first():
    sessions = [list("abc"), list("abc"), list("defg")]
    rules = get_rules(Model().learn(sessions)._get_predictor().snapshot, "ordered")
    assert len(rules) == len(reference.count_ordered_rules(sessions)) == 9
    retained = limit_rules(rules, max_antecedent_pages=8)
    expected = [(1, 1), (1, 1), (1, 1), (2, 1), (2, 1), (2, 2)]
    assert sorted(zip(retained.count, retained.antecedent.lengths, strict=True)) == expected
