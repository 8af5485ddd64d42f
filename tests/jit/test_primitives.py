"""The shared kernels, compiled and interpreted."""

from contextlib import nullcontext

import numpy as np
import pytest

from nextpage.jit import interpret_kernels, kernel, multiply_sparse
from nextpage.jit.primitives import log_in_place


@pytest.mark.parametrize("context", [nullcontext, interpret_kernels])
def test_log_in_place_equals_log(context):
    values = np.append(np.exp(np.random.default_rng(0).normal(0, 10, 500)), [1, 2, 0.5**0.5, 2**0.5, 1e300])
    expected = np.log(values)
    with context():
        log_in_place(values)
    assert values == pytest.approx(expected, abs=1e-10)


@kernel
def multiply_70_by_24(inputs, weights, output):
    multiply_sparse(inputs, weights, output, 70, 24)


def test_compiled_multiply_sparse_rounds_as_the_interpreted_one():
    rng = np.random.default_rng(0)
    inputs, weights = (
        rng.normal(size=70) * rng.integers(2, size=70),
        rng.normal(size=(80, 24)).astype(np.float32),
    )
    compiled, interpreted = np.ones((2, 24), np.float32)
    multiply_70_by_24(inputs, weights, compiled)
    multiply_sparse(inputs, weights, interpreted, 70, 24)
    assert compiled.tolist() == interpreted.tolist() == pytest.approx(inputs @ weights[:70], abs=1e-4)
