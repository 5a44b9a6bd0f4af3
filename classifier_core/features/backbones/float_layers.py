"""DINOv2's layers as float32 ONNX graphs (Oquab et al., 2024, arXiv:2304.07193)."""

import numpy as np

from classifier_core.arrays import Array
from classifier_core.features.backbones.checkpoint import Checkpoint
from classifier_core.features.backbones.sessions import FUSED_DOMAIN, Graph, Session


def _add_linear(graph: Graph, source: str, weights: Array, bias: Array) -> str:
    return graph.add_node("Add", graph.add_node("MatMul", source, weights.T), bias)


def _add_norm(graph: Graph, source: str, checkpoint: Checkpoint, name: str) -> str:
    scale, shift = (checkpoint.read_tensor(f"{name}.{part}") for part in ("weight", "bias"))
    epsilon = checkpoint.architecture.layer_norm_eps
    return graph.add_node("LayerNormalization", source, scale, shift, epsilon=epsilon)


def build_patch_projection(checkpoint: Checkpoint) -> Session:
    graph, linear = Graph(), checkpoint.read_linear("embeddings.patch_embeddings.projection")
    return graph.create_session(_add_linear(graph, graph.add_input(), *linear))


def build_final_norm(checkpoint: Checkpoint) -> Session:
    graph = Graph()
    return graph.create_session(_add_norm(graph, graph.add_input(), checkpoint, "layernorm"))


def build_layer(checkpoint: Checkpoint, index: int) -> Session:
    """Return the transformer layer ``index``, counted from 0."""
    graph, name = Graph(), f"encoder.layer.{index}"
    tokens = graph.add_input()
    weights, bias = checkpoint.read_attention_input(name)
    attended = graph.add_node(
        "Attention",
        _add_norm(graph, tokens, checkpoint, f"{name}.norm1"),
        weights.T,
        bias,
        domain=FUSED_DOMAIN,
        num_heads=checkpoint.architecture.num_attention_heads,
    )
    linear = checkpoint.read_linear(f"{name}.attention.output.dense", f"{name}.layer_scale1")
    tokens = graph.add_node("Add", tokens, _add_linear(graph, attended, *linear))
    normalized = _add_norm(graph, tokens, checkpoint, f"{name}.norm2")
    if checkpoint.architecture.use_swiglu_ffn:
        weights, bias = checkpoint.read_linear(f"{name}.mlp.weights_in")
        halves = zip(np.split(weights, 2), np.split(bias, 2), strict=True)
        gate, value = (_add_linear(graph, normalized, *half) for half in halves)
        activation = graph.add_node("Mul", gate, graph.add_node("Sigmoid", gate))
        hidden, output_name = graph.add_node("Mul", activation, value), "weights_out"
    else:
        weights, bias = checkpoint.read_linear(f"{name}.mlp.fc1")
        product = graph.add_node("MatMul", normalized, weights.T)
        hidden, output_name = graph.add_node("BiasGelu", product, bias, domain=FUSED_DOMAIN), "fc2"
    linear = checkpoint.read_linear(f"{name}.mlp.{output_name}", f"{name}.layer_scale2")
    return graph.create_session(graph.add_node("Add", tokens, _add_linear(graph, hidden, *linear)))
