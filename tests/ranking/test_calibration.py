"""Temperature scaling on sites where the network alone is overconfident."""

import pytest

from benchmarks.synthetic_sites import simulate_news_site
from nextpage.config.options import Options
from nextpage.evaluation.evaluator import Evaluator
from nextpage.snapshot.accuracy import compute_logit_scale
from nextpage.storage.format.state import AccuracySums


def test_site_with_many_rare_pages_is_calibrated():
    views = simulate_news_site(50_000, seed=11, page_count=2000, rate=5)
    evaluator = Evaluator(Options(), ["blend"], first_visits=False, chunk_models=None)
    assert evaluator.run([views]).compute_scores()["blend"]["ece"] < 0.02


@pytest.mark.parametrize(
    ("hits", "expected_hits", "expected_scale"),
    [(0, 0, 1), (500, 0, 1), (500, 400, 1), (370, 400, 1), (290, 400, 0.8), (0, 400, 0.6)],
)
def test_only_a_significant_shortfall_of_hits_scales_the_logits(hits, expected_hits, expected_scale):
    sums = AccuracySums(blend=(hits, 0, 0), expected_hits=expected_hits)
    assert compute_logit_scale(sums) == pytest.approx(expected_scale)
