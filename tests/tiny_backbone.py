"""A small DINOv2 checkpoint with random weights, for tests that need no download."""

import json

import numpy as np
from safetensors.numpy import save_file

WIDTH, DEPTH = 24, 12


def write_tiny_backbone(directory, seed=0):
    rng = np.random.default_rng(seed)
    shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.position_embeddings": (1, 17, WIDTH),
    }
    layers = {"embeddings.patch_embeddings.projection": (WIDTH, 3, 14, 14), "layernorm": (WIDTH,)}
    for prefix in (f"encoder.layer.{index}" for index in range(DEPTH)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layers[f"{prefix}.attention.{name}"] = (WIDTH, WIDTH)
        layers[f"{prefix}.mlp.fc1"] = (4 * WIDTH, WIDTH)
        layers[f"{prefix}.mlp.fc2"] = (WIDTH, 4 * WIDTH)
        for number in (1, 2):
            layers[f"{prefix}.norm{number}"] = (WIDTH,)
            shapes[f"{prefix}.layer_scale{number}.lambda1"] = (WIDTH,)
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    directory.mkdir(parents=True)
    tensors = {name: rng.normal(0, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}
    save_file(tensors, directory / "model.safetensors")
    config = {"model_type": "dinov2", "hidden_size": WIDTH, "num_hidden_layers": DEPTH}
    (directory / "config.json").write_text(json.dumps(config))
    return directory
