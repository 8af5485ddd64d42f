"""The Adam optimizer on whitened inputs, with an exponential moving average of the weights for serving."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nextpage.arrays import Columns, Floats, Stored
from nextpage.jit import noalloc_kernel
from nextpage.ranking.blend.training_batch import TrainingBatch, compute_gradient
from nextpage.storage.format import columns as stored_columns
from nextpage.storage.format.features import migrate_weights, split_weights

MINIBATCH_SIZE = 32
BETA1, BETA2 = 0.8, 0.995
"""The decay rates of the first and second moments."""
_COVARIANCE_SAMPLES = 512
_DAMPING = 0.03
"""Added to each eigenvalue, which bounds the step in a direction where a batch's inputs barely vary."""
_UNSCALED_EIGENVALUE = 0.05


@dataclass(frozen=True, eq=False)
class AdamState(Columns):
    """One row per network weight. Queries use `averaged_weights`."""

    stored_names = stored_columns.ADAM_STATE

    averaged_weights: Floats
    weights: Floats
    momentum: Floats
    variance: Floats

    @classmethod
    def from_weights(cls, weights: Floats, variance: Floats) -> Self:
        return cls(weights, weights, np.zeros_like(weights), variance)

    @classmethod
    def from_stored(cls, stored: Stored) -> Self:
        """Load a state of any format. The weights that it lacks are 0, and so change no logit."""
        averaged_weights, weights, momentum, variance = stored.load_rows(cls).get_columns().values()
        return cls(
            migrate_weights(averaged_weights),
            migrate_weights(weights),
            migrate_weights(momentum),
            migrate_weights(variance, fill_value=1),
        )

    def train_epoch(
        self,
        batch: TrainingBatch,
        learning_rate: float,
        averaging_window: float,
        minibatch_size: int = MINIBATCH_SIZE,
    ) -> Self:
        """Return the state after one pass over `batch`. The average spans about `averaging_window` samples.

        `batch` must be shuffled. The moments are those of the gradient for whitened inputs.
        """
        state = type(self)(*(column.copy() for column in self.get_columns().values()))
        candidate_whitening = _compute_whitening(batch.candidate_features[:_COVARIANCE_SAMPLES, :8])
        path_whitening = _compute_whitening(batch.path_features[:_COVARIANCE_SAMPLES])

        def apply_whitening(values: Floats) -> Floats:
            candidate_values, path_values, output_values = split_weights(values)
            blocks = (candidate_values @ candidate_whitening, path_values @ path_whitening, output_values)
            return np.concatenate(blocks, axis=None)

        for start in range(0, len(batch), minibatch_size):
            rows = slice(start, start + minibatch_size)
            logit_offsets = batch.logit_offsets[rows]
            gradient = compute_gradient(
                state.weights, batch.candidate_features[rows], batch.path_features[rows], logit_offsets
            )
            direction = apply_whitening(gradient)
            _update_moments(direction, state.momentum, state.variance, len(logit_offsets) / minibatch_size)
            averaging_rate = min(1.0, len(logit_offsets) / averaging_window)
            _update_weights(
                apply_whitening(direction),
                state.weights,
                state.averaged_weights,
                learning_rate,
                averaging_rate,
            )
        return state


def _compute_whitening(inputs: Floats) -> Floats:
    """Return the damped inverse square root of the second moments of `inputs`, whose last axis is the features.

    The features are strongly correlated, so without it most directions would need many more samples to fit. The
    matrix is symmetric (ZCA), so that Adam's moments keep their meaning from one batch to the next.
    """
    rows = inputs.reshape(-1, inputs.shape[-1])
    eigenvalues, eigenvectors = np.linalg.eigh(rows.T @ rows / len(rows))
    scales = np.sqrt((_DAMPING + _UNSCALED_EIGENVALUE) / (_DAMPING + eigenvalues))
    whitening: Floats = (eigenvectors * scales) @ eigenvectors.T
    return whitening


@noalloc_kernel
def _update_moments(gradient: Floats, momentum: Floats, variance: Floats, minibatch_fraction: float) -> None:
    """Update the moments, and overwrite `gradient` with Adam's direction."""
    momentum_rate, variance_rate = np.float32(1 - BETA1), np.float32(1 - BETA2)
    fraction, epsilon = np.float32(minibatch_fraction), np.float32(1e-4)
    for index in range(len(gradient)):
        value = gradient[index]
        momentum[index] += momentum_rate * (value - momentum[index])
        variance[index] += variance_rate * (value * value + epsilon - fraction * variance[index])
        gradient[index] = momentum[index] / np.sqrt(variance[index])


@noalloc_kernel
def _update_weights(
    direction: Floats, weights: Floats, averaged_weights: Floats, learning_rate: float, averaging_rate: float
) -> None:
    for index in range(len(weights)):
        weights[index] -= np.float32(learning_rate) * direction[index]
        averaged_weights[index] += np.float32(averaging_rate) * (weights[index] - averaged_weights[index])
