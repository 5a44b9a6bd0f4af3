"""A small fully convolutional network in plain numpy, with its gradients and optimiser."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from classifier_core.arrays import Array
from classifier_core.serialization import storable

#: One output cell covers this many input pixels each way.
STRIDE = 4
STEM_WIDTH = 16
WIDTH = 32
DILATIONS = (1, 2, 4, 1)
#: The radius of the receptive field, in output cells.
RECEPTIVE_RADIUS = sum(DILATIONS) + 1


@storable("convolutional-network")
@dataclass(frozen=True)
class ConvolutionalNetwork:
    """A stem at half size, residual dilated 3x3 layers at quarter size, and a linear head.

    Arrays are float32 and (n_images, rows, cols, channels).
    """

    weights: list[Array]
    biases: list[Array]

    @classmethod
    def create_random(
        cls, n_inputs: int, n_outputs: int, rng: np.random.Generator
    ) -> ConvolutionalNetwork:
        shapes = [(16 * n_inputs, STEM_WIDTH), (4 * STEM_WIDTH, WIDTH)]
        shapes += [(9 * WIDTH, WIDTH)] * len(DILATIONS) + [(WIDTH, n_outputs)]
        gains = [1.4, 1.4] + [0.5] * len(DILATIONS) + [0.05]
        weights = [
            rng.normal(0, gain / np.sqrt(shape[0]), shape).astype(np.float32)
            for shape, gain in zip(shapes, gains, strict=True)
        ]
        return cls(weights, [np.zeros(shape[1], np.float32) for shape in shapes])

    def forward(self, images: Array) -> list[Array]:
        """Return each layer's input and output, in order. The last array is the prediction."""
        windows = _extract_windows(images, size=4, step=2, pad=1)
        stem = self._apply_layer(0, windows)
        stem_windows = _extract_windows(stem, size=2, step=2, pad=0)
        state = self._apply_layer(1, stem_windows)
        activations = [windows, stem, stem_windows, state]
        for layer, dilation in enumerate(DILATIONS, start=2):
            residual = self._apply_layer(layer, _extract_neighbourhoods(state, dilation))
            activations += [state, residual]
            state = state + residual
        return [*activations, state, _multiply_channels(state, self.weights[-1]) + self.biases[-1]]

    def compute_gradients(self, activations: list[Array], gradient: Array) -> list[Array]:
        """Backpropagate the output's ``gradient``; return those of the weights, then the biases."""
        weights, biases = [_sum_outer_products(activations[-2], gradient)], [_sum_pixels(gradient)]
        gradient = _multiply_channels(gradient, self.weights[-1].T)
        for layer, dilation in reversed(list(enumerate(DILATIONS, start=2))):
            residual_gradient = gradient * (activations[2 * layer + 1] > 0)
            # The transpose of a convolution is a convolution with the mirrored kernel, so one copy
            # of the gradient's neighbourhoods serves both products.
            neighbourhoods = _extract_neighbourhoods(residual_gradient, dilation)
            weights.append(
                _transpose_kernel(_sum_outer_products(neighbourhoods, activations[2 * layer]))
            )
            biases.append(_sum_pixels(residual_gradient))
            gradient += _multiply_channels(neighbourhoods, _transpose_kernel(self.weights[layer]))
        gradient *= activations[3] > 0
        weights.append(_sum_outer_products(activations[2], gradient))
        biases.append(_sum_pixels(gradient))
        n, rows, cols, _ = gradient.shape
        gradient = _multiply_channels(gradient, self.weights[1].T).reshape(n, rows, cols, 2, -1)
        gradient = gradient.swapaxes(2, 3).reshape(activations[1].shape) * (activations[1] > 0)
        weights.append(_sum_outer_products(activations[0], gradient))
        biases.append(_sum_pixels(gradient))
        return weights[::-1] + biases[::-1]

    def _apply_layer(self, layer: int, inputs: Array) -> Array:
        outputs = _multiply_channels(inputs, self.weights[layer])
        outputs += self.biases[layer]
        return np.maximum(outputs, 0, out=outputs)


class Optimiser:
    """Orthogonalised momentum (Muon) for the hidden weights, and Adam for the rest.

    Orthogonalised updates converge in a few hundred steps, which makes CPU training practical.
    """

    def __init__(self, network: ConvolutionalNetwork) -> None:
        self.parameters = network.weights + network.biases
        self.n_hidden = len(network.weights) - 1
        self.means = [np.zeros_like(parameter) for parameter in self.parameters]
        self.squares = [np.zeros_like(parameter) for parameter in self.parameters]
        self.n_steps = 0

    def apply_gradients(self, gradients: list[Array], learning_rate: float) -> None:
        self.n_steps += 1
        for index, gradient in enumerate(gradients):
            parameter, mean, square = self.parameters[index], self.means[index], self.squares[index]
            mean += 0.1 * (gradient - mean)
            if index < self.n_hidden:
                parameter *= 1 - 0.03 * learning_rate
                parameter -= learning_rate * _orthogonalise_matrix(0.9 * mean + 0.1 * gradient)
            else:
                square += 0.01 * (gradient**2 - square)
                rms = np.sqrt(square / (1 - 0.99**self.n_steps)) + 1e-8
                parameter -= 0.2 * learning_rate * mean / (1 - 0.9**self.n_steps) / rms


def _orthogonalise_matrix(matrix: Array) -> Array:
    """Return the nearest matrix with orthonormal columns, damping near-zero singular values."""
    values, vectors = np.linalg.eigh(matrix.T @ matrix)
    lengths = np.sqrt(np.abs(values) + 1e-5 * values[-1] + 1e-20)
    return matrix @ (vectors / lengths @ vectors.T)


def _extract_windows(images: Array, size: int, step: int, pad: int, dilation: int = 1) -> Array:
    n, rows, cols, channels = images.shape
    padded = np.zeros((n, rows + 2 * pad, cols + 2 * pad, channels), images.dtype)
    padded[:, pad : pad + rows, pad : pad + cols] = images
    extent = dilation * (size - 1) + 1
    view = sliding_window_view(padded, (extent, extent), axis=(1, 2))
    view = view[:, ::step, ::step, :, ::dilation, ::dilation].transpose(0, 1, 2, 4, 5, 3)
    return view.reshape(*view.shape[:3], -1)


def _extract_neighbourhoods(images: Array, dilation: int) -> Array:
    return _extract_windows(images, size=3, step=1, pad=dilation, dilation=dilation)


def _transpose_kernel(kernel: Array) -> Array:
    width = kernel.shape[1]
    return kernel.reshape(9, width, width)[::-1].swapaxes(1, 2).reshape(-1, width)


def _flatten_pixels(images: Array) -> Array:
    return images.reshape(-1, images.shape[-1])


def _multiply_channels(images: Array, matrix: Array) -> Array:
    return (_flatten_pixels(images) @ matrix).reshape(*images.shape[:-1], -1)


def _sum_outer_products(left: Array, right: Array) -> Array:
    return _flatten_pixels(left).T @ _flatten_pixels(right)


def _sum_pixels(images: Array) -> Array:
    rows = _flatten_pixels(images)
    return np.ones(len(rows), rows.dtype) @ rows
