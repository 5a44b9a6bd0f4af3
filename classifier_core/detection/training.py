"""Train a network on random patches of fields, and run it on a whole field."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from classifier_core.arrays import Array
from classifier_core.detection.channels import N_CHANNELS, apply_symmetry
from classifier_core.detection.network import (
    RECEPTIVE_RADIUS,
    STRIDE,
    ConvolutionalNetwork,
    Optimiser,
)
from classifier_core.parallel import split_range
from classifier_core.progress import Progress

#: The side of a training patch, in output cells: four typical objects.
PATCH_SIDE = 16
BATCH_SIZE = 10
MAX_LEARNING_RATE = 0.045
#: The fraction of patches that are sampled around an object. The others are sampled uniformly.
OBJECT_PATCH_FRACTION = 0.6
#: Large fields are processed in tiles of this many cells a side, to bound memory.
TILE_SIDE = 128


@dataclass(frozen=True)
class TrainingExample:
    #: (rows, cols, N_CHANNELS), normalised.
    inputs: Array
    #: One row and column per ``STRIDE`` of the inputs. The first map is a heatmap, 0..1, which
    #: weights the loss of the other maps.
    targets: Array
    #: The objects' x and y, in input pixels.
    centres: Array


@dataclass(frozen=True)
class LossConfig:
    """The loss and augmentation of the regression maps, which follow the heatmap."""

    #: Transforms a patch's targets as ``apply_symmetry`` transforms its inputs.
    transform_targets: Callable[[Array, int], Array]
    #: The weight of the regression loss, relative to the heatmap's.
    weight: float
    #: The error above which the regression loss is linear.
    huber_delta: float


def train_network(
    examples: Sequence[TrainingExample],
    loss: LossConfig,
    n_steps: int,
    rng: np.random.Generator,
    progress: Progress,
) -> ConvolutionalNetwork:
    """Train a network for ``n_steps`` on mirrored, rotated and colour-augmented patches."""
    network = ConvolutionalNetwork.create_random(N_CHANNELS, examples[0].targets.shape[2], rng)
    network.biases[-1][0] = -3  # Most of a field is background.
    optimiser = Optimiser(network)
    # Sample crowded fields more often, but sublinearly, so sparse and empty ones still count.
    sampling_weights = np.sqrt([len(example.centres) + 1 for example in examples])
    for step in range(n_steps):
        inputs, targets = [], []
        for index in rng.choice(
            len(examples), BATCH_SIZE, p=sampling_weights / sampling_weights.sum()
        ):
            pixels, maps = _sample_patch(examples[index], rng)
            symmetry = int(rng.integers(8))
            inputs.append(apply_symmetry(pixels, symmetry))
            targets.append(loss.transform_targets(maps, symmetry))
        activations = network.forward(_augment_colours(np.stack(inputs, dtype=np.float32), rng))
        gradients = network.compute_gradients(
            activations, _compute_loss_gradient(activations[-1], np.stack(targets), loss)
        )
        optimiser.apply_gradients(
            gradients, MAX_LEARNING_RATE * min((step + 1) / 20, 1, (1 - step / n_steps) / 0.7)
        )
        progress((step + 1) / n_steps)
    return network


def predict_maps(network: ConvolutionalNetwork, inputs: Array) -> Array:
    """Return the (rows, cols, n_outputs) maps of a whole field. The first is a heatmap, 0..1."""
    rows, cols = inputs.shape[0] // STRIDE, inputs.shape[1] // STRIDE
    maps = np.empty((rows, cols, len(network.biases[-1])), np.float32)
    for row_slice in split_range(rows, TILE_SIDE):
        for column_slice in split_range(cols, TILE_SIDE):
            top = max(0, row_slice.start - RECEPTIVE_RADIUS)
            left = max(0, column_slice.start - RECEPTIVE_RADIUS)
            tile = inputs[
                STRIDE * top : STRIDE * (row_slice.stop + RECEPTIVE_RADIUS),
                STRIDE * left : STRIDE * (column_slice.stop + RECEPTIVE_RADIUS),
            ]
            maps[row_slice, column_slice] = network.forward(tile[None])[-1][
                0,
                row_slice.start - top : row_slice.stop - top,
                column_slice.start - left : column_slice.stop - left,
            ]
    maps[..., 0] = _apply_sigmoid(maps[..., 0])
    return maps


def _sample_patch(example: TrainingExample, rng: np.random.Generator) -> tuple[Array, Array]:
    extent = np.array(example.targets.shape[1::-1])
    if len(example.centres) and rng.random() < OBJECT_PATCH_FRACTION:
        centre = example.centres[rng.integers(len(example.centres))] / STRIDE
        centre = centre + PATCH_SIDE * rng.uniform(-0.4, 0.4, 2)
    else:
        centre = extent * rng.random(2)
    left, top = np.maximum(np.minimum(centre - PATCH_SIDE / 2, extent - PATCH_SIDE), 0).astype(int)
    return (
        _crop_square(example.inputs[STRIDE * top :, STRIDE * left :], STRIDE * PATCH_SIDE),
        _crop_square(example.targets[top:, left:], PATCH_SIDE),
    )


def _crop_square(image: Array, side: int) -> Array:
    """Return the top left ``side`` x ``side`` square, zero-padded if ``image`` is smaller."""
    corner = image[:side, :side]
    square = np.zeros((side, side, image.shape[2]), np.float32)
    square[: corner.shape[0], : corner.shape[1]] = corner
    return square


def _augment_colours(patches: Array, rng: np.random.Generator) -> Array:
    """Vary contrast, tint and background, as stains and lamps do between specimens."""
    n = len(patches)
    gains = np.exp(rng.normal(0, 0.15, (n, 1, 1)) + rng.normal(0, 0.15, (n, 1, N_CHANNELS)))
    mix = gains * np.eye(N_CHANNELS)
    mix[:, :3, 1:3] += rng.normal(0, 0.2, (n, 3, 2))
    mixed = patches.reshape(n, -1, N_CHANNELS) @ mix.astype(np.float32)
    mixed += rng.normal(0, 0.2, (n, 1, N_CHANNELS)).astype(np.float32)
    return mixed.reshape(patches.shape)


def _compute_loss_gradient(outputs: Array, targets: Array, loss: LossConfig) -> Array:
    """Return the gradient of the loss with respect to ``outputs``.

    The heatmap has a focal loss, which down-weights easy background. The other maps have a Huber
    loss, weighted by the target heatmap.
    """
    heat = targets[..., :1]
    heat_error = _apply_sigmoid(outputs[..., :1]) - heat
    regression_error = np.clip((outputs[..., 1:] - targets[..., 1:]) / loss.huber_delta, -1, 1)
    return np.concatenate(
        [heat_error * (np.abs(heat_error) + 0.05), loss.weight * heat * regression_error], axis=-1
    )


def _apply_sigmoid(values: Array) -> Array:
    return (1 + np.tanh(values / 2)) / 2
