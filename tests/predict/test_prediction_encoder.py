"""The JSON kernel, against msgspec's encoding of the decoded predictions."""

from contextlib import nullcontext

import msgspec
import numpy as np
import pytest

from nextpage.jit import interpret_kernels
from nextpage.predict.prediction_decoder import PredictionDecoder
from nextpage.predict.prediction_encoder import encode_predictions
from nextpage.ranking.ranked_pages import ROUNDING_SCALE, RULE_KINDS, URL_KIND, RankedPages

NAMES = np.array(["/", 'a "b"\\', "line\nbreak", "/é/😀", "null", "/" + "x" * 500, "/hidden"], object)


@pytest.mark.parametrize("context", [nullcontext, interpret_kernels])
def test_json_equals_that_of_the_decoded_predictions(context):
    rng, shape = np.random.default_rng(0), (60, 4)
    predictions = RankedPages.allocate(*shape).predictions
    predictions["page"] = rng.integers(len(NAMES) - 1, size=shape)
    predictions["kind"] = rng.integers(URL_KIND, len(RULE_KINDS), size=shape)
    predictions["count"] = rng.integers(1 << 62, size=shape) >> rng.integers(63, size=shape)
    predictions["start"] = rng.integers(20, size=shape)
    predictions["end"] = predictions["start"] + rng.integers(4, size=shape)
    for field in ("probability", "confidence"):
        millionths = rng.integers(101, size=shape) * 10 ** rng.integers(5, size=shape)
        predictions[field] = millionths / ROUNDING_SCALE
        predictions[field][:8] = np.array([0, 1e-6, 9e-6, 1e-5, 0.1, 0.123456, 0.999999, 1])[:, None]
    lengths = np.append(np.full(8, 4), rng.integers(5, size=52))
    ranked = RankedPages(predictions, lengths, rng.integers(len(NAMES), size=23).astype(np.int32))
    decoder = PredictionDecoder(NAMES, NAMES != "/hidden")
    with context():
        encoded = encode_predictions(ranked, decoder.visible_names)
    assert list(map(bytes, encoded)) == list(map(msgspec.json.encode, decoder.decode_predictions(ranked)))
