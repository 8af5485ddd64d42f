"""Fits the pretrained weights of `blend`, and writes them to `ranking/blend/prior.json`.

    python -m benchmarks.prior [--leave-one-out DIRECTORY]

It runs a learner on many synthetic sites, on the first four fifths of each `train` split and on sites derived from
those, collects the training examples that the learner samples, and fits one network to all of them. No `test` file
is read.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path
from unittest import mock

import numpy as np
import orjson

from benchmarks import synthetic_sites
from benchmarks.inputs import DATA_DIRECTORY, SPLIT_NAMES
from nextpage.arrays import Floats, Ints
from nextpage.config.options import Options
from nextpage.ingest.files.file_source import FileSource
from nextpage.ingest.page_views import PageViews
from nextpage.learning.learner import Learner
from nextpage.mining.count_tables import CountTables
from nextpage.ranking.blend import adam, network, trainer
from nextpage.ranking.blend.adam import AdamState
from nextpage.ranking.blend.training_batch import TrainingBatch
from nextpage.sessions.page_vocabulary import PageVocabulary
from nextpage.storage.format.features import WEIGHT_COUNT

LEARNING_RATE_SCHEDULE = (0.008, 0.005, 0.003, 0.001)
"""One rate per epoch."""
MINIBATCH_SIZE = 128


def record_examples(sites: Iterable[PageViews], prior: Floats, half_rate_views: int) -> TrainingBatch:
    """Return the examples that learners initialized with `prior` sample from `sites`.

    The sampling rate starts at 1, and is 1/2 after `half_rate_views`.
    """
    batches: list[TrainingBatch] = []
    build_batch = trainer.Trainer.build_training_batch

    def build_and_record(
        self: trainer.Trainer, counts: CountTables, vocabulary: PageVocabulary, max_samples: int
    ) -> tuple[TrainingBatch, Ints]:
        batch, outcomes = build_batch(self, counts, vocabulary, max_samples)
        batches.append(batch)
        return batch, outcomes

    hyperparameters = mock.patch.multiple(
        trainer,
        load_prior=lambda: prior,
        compute_sampling_rate=lambda view_count: half_rate_views / (half_rate_views + view_count),
    )
    with hyperparameters, mock.patch.object(trainer.Trainer, "build_training_batch", build_and_record):
        for views in sites:
            Learner(Options()).learn_views(views)
    return TrainingBatch.concat(batches)


def record_synthetic_examples(scale: int, prior: Floats, rng: np.random.Generator) -> TrainingBatch:
    """The amount of traffic is proportional to `scale`."""
    random_sites = (synthetic_sites.generate_random_site(rng) for _ in range(90 * scale))
    funnel_sites = (synthetic_sites.generate_funnel_site(rng) for _ in range(40 * scale))
    tree_sites = (synthetic_sites.generate_tree_site(rng) for _ in range(6 * scale))
    news_sites = (
        synthetic_sites.simulate_news_site(8000 * scale, int(rng.integers(100, 999)), page_count, rate)
        for page_count, rate in ((50, 0.05), (300, 30), (3000, 1), (30_000, 200))
    )
    return TrainingBatch.concat(
        [
            record_examples(random_sites, prior, 150),
            record_examples(funnel_sites, prior, 300),
            record_examples(tree_sites, prior, 1000),
            record_examples(news_sites, prior, 1500),
        ]
    )


def record_split_examples(split_name: str, prior: Floats, rng: np.random.Generator) -> TrainingBatch:
    assert DATA_DIRECTORY, "NEXTPAGE_DATA is not set"
    path = DATA_DIRECTORY / "splits" / f"{split_name}.train.seq.gz"
    views = PageViews.concat(list(FileSource([str(path)], Options()).read_views())).select_accepted()
    views = views.take(slice(len(views) * 4 // 5))
    return TrainingBatch.concat(
        [
            record_examples([views.take(slice(600_000))], prior, 40_000),
            record_examples([synthetic_sites.derive_low_traffic_site(views)], prior, 4000),
            record_examples([synthetic_sites.derive_sparse_site(views, rng)], prior, 12_000),
        ]
    )


def fit_prior(example_sets: Iterable[TrainingBatch], initial_prior: Floats) -> Floats:
    """Return [2, WEIGHT_COUNT]: the averaged weights and their gradient variances."""
    examples, rng = TrainingBatch.concat(list(example_sets)), np.random.default_rng(0)
    optimizer = AdamState.from_weights(*initial_prior)
    for learning_rate in LEARNING_RATE_SCHEDULE:
        for rows in np.array_split(rng.permutation(len(examples)), len(examples) // 4096):
            optimizer = optimizer.train_epoch(examples.take(rows), learning_rate, 30_000, MINIBATCH_SIZE)
    print(f"fitted to {len(examples):,} clicks", flush=True)
    variance = optimizer.variance * (
        adam.MINIBATCH_SIZE / MINIBATCH_SIZE
    )  # It is that of a sum over a minibatch.
    return np.array([optimizer.averaged_weights, variance])


def write_prior(prior: Floats, path: Path) -> None:
    rounded_prior = [[float(f"{value:.4g}") for value in row] for row in prior.tolist()]
    path.write_bytes(orjson.dumps(rounded_prior, option=orjson.OPT_APPEND_NEWLINE))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--leave-one-out",
        type=Path,
        metavar="DIRECTORY",
        help="instead of prior.json, write DIRECTORY/SPLIT.json for each split, fitted without that split",
    )
    output_directory, rng = parser.parse_args().leave_one_out, np.random.default_rng(0)
    prior = np.array([rng.normal(0, 0.1, WEIGHT_COUNT), np.ones(WEIGHT_COUNT)], np.float32)
    # Negative sampling depends on the current weights, so a warm-up fit on synthetic sites comes first.
    prior = fit_prior([record_synthetic_examples(1, prior, rng)], prior)
    examples = {"synthetic": record_synthetic_examples(10, prior, rng)}
    examples |= {name: record_split_examples(name, prior, rng) for name in SPLIT_NAMES}
    if not output_directory:
        write_prior(fit_prior(examples.values(), prior), Path(network.__file__).with_name("prior.json"))
        return
    output_directory.mkdir(parents=True, exist_ok=True)
    for split_name in SPLIT_NAMES:
        other_examples = (batch for name, batch in examples.items() if name != split_name)
        write_prior(fit_prior(other_examples, prior), output_directory / f"{split_name}.json")


if __name__ == "__main__":
    main()
