"""Reproduces the papers' results on the public data sets."""

import gzip

import numpy as np
import pandas as pd
import pytest
from mlxtend.frequent_patterns import apriori

from nextpage import Model
from nextpage.config.options import Options
from nextpage.evaluation.kim import HoldoutSet, KimExperiment
from nextpage.evaluation.miner_benchmark import benchmark_miners
from nextpage.ingest.files.file_source import FileSource
from nextpage.mining.chunk_models import ChunkModels
from nextpage.mining.itemsets.search import ALGORITHMS, mine_frequent_itemsets
from nextpage.ranking.sar.rule_ranker import RuleRanker, build_rule_index
from nextpage.sessions.session_log import read_sessions


@pytest.fixture(scope="module")
def msnbc(data):
    log = read_sessions(FileSource([data / "msnbc990928.seq.gz"], Options()).read_views(), Options())
    return log.paths, log.vocabulary.keys


def test_ordered_simple_model_matches_published_accuracy(msnbc):
    experiment = KimExperiment(*msnbc, 17, Options())
    (hit_counts,) = experiment.score_model("ordered", "simple", [experiment.kappa])
    assert experiment.chunk_size == 50_000
    assert hit_counts.compute_mean("accuracy") == pytest.approx([0.2157, 0.2094, 0.1833], abs=0.015)


def test_merged_model_keeps_its_accuracy_with_chunks_of_200(msnbc):
    sessions, keys = msnbc
    holdout, accuracies = HoldoutSet(sessions.take(slice(950_000, None)), keys), []
    for chunk_size in (50_000, 200):
        models = ChunkModels(Options(), chunk_size)
        models.add_sessions(sessions.take(slice(300_000)))
        rules = models.mine_rules("ordered", keys, 17)
        index = build_rule_index(
            "ordered", rules, keys, Options().record_length, Options().get_min_cosine(17)
        )
        prediction_counts, hits, *_ = holdout.score_ranker(
            RuleRanker([index], models.get_popularity(keys), keys)
        )
        accuracies.append(hits / prediction_counts)
        assert len(rules) < 1000
    assert (accuracies[0] - accuracies[1] <= 0.01).all()


def test_every_algorithm_finds_the_same_943_itemsets_as_mlxtend(msnbc):
    sessions, keys = msnbc
    one_hot = np.zeros((len(sessions), 17), bool)
    one_hot[sessions.path_index, sessions.pages] = True
    reference = apriori(pd.DataFrame(one_hot), 0.001, low_memory=True)
    expected = dict(zip(reference.itemsets, (reference.support * len(sessions)).round(), strict=True))
    assert len(expected) == 943
    for algorithm in ALGORITHMS:
        itemsets = mine_frequent_itemsets(sessions, keys, 0.001, algorithm=algorithm)
        assert dict(zip(map(frozenset, itemsets.sets.tolist()), itemsets.count, strict=True)) == expected
    assert benchmark_miners(sessions, keys, None, lambda: 0)[-1].full_transaction_count == 937


def test_rules_answer_most_queries_on_a_large_shop(data):
    train, test = (
        [
            line.split()
            for line in gzip.decompress((data / f"splits/diginetica.{part}.seq.gz").read_bytes())
            .decode()
            .splitlines()
        ]
        for part in ("train", "test")
    )
    model = Model("sar").learn(train)
    paths = [session[:end] for session in test[:600] for end in range(1, len(session))]
    assert np.mean([model.predict(path, k=1).predictions[0].source == "rule" for path in paths]) > 0.5
