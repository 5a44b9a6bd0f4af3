import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
from skimage import data

from classifier_core.features.backbones import float_layers, integer_layers
from classifier_core.features.backbones.checkpoint import Checkpoint
from classifier_core.features.backbones.runtime import Backbone, load_backbone
from classifier_core.inference import load_model

RELEASES = Path(__file__).with_name("releases")


def generate_pixels(count, height, width):
    """Return integers over a power of two, which are the same on every platform."""
    values = np.arange(count * 3 * height * width) ** 2 % 251
    return (values / 64 - 2).astype(np.float32).reshape(count, 3, height, width)


def compute_publisher_tokens(directory, pixels, layers):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    model = transformers.Dinov2Model.from_pretrained(directory).eval()
    with torch.inference_mode():
        states = model(torch.from_numpy(pixels), output_hidden_states=True).hidden_states
        return np.stack([model.layernorm(states[layer]) for layer in layers], axis=1)


@pytest.mark.pretrained
def test_tokens_match_the_publishers_implementation(backbone_directory):
    photograph = data.astronaut()[:392:4, 100:380:4].transpose(2, 0, 1)
    pixels, layers = (photograph[None] / 64 - 2).astype(np.float32), (3, 12, 6)
    expected = compute_publisher_tokens(backbone_directory, pixels, layers)
    np.testing.assert_allclose(load_backbone().compute_tokens(pixels, layers), expected, atol=1e-3)
    errors = load_backbone(quantized=True).compute_tokens(pixels, layers) - expected
    assert np.linalg.norm(errors) < 0.1 * np.linalg.norm(expected)


@pytest.mark.pretrained
def test_other_architectures_match_the_publishers_implementation(tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.Dinov2Config(
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        image_size=56,
        use_swiglu_ffn=True,
        qkv_bias=False,
        initializer_range=0.3,
    )
    transformers.Dinov2ForImageClassification(config).save_pretrained(tmp_path)
    pixels = generate_pixels(2, 84, 42)
    tokens = Backbone(Checkpoint.from_directory(tmp_path), False).compute_tokens(pixels, [2])
    np.testing.assert_allclose(tokens, compute_publisher_tokens(tmp_path, pixels, [2]), atol=1e-4)


@pytest.mark.pretrained
def test_a_model_trained_on_torch_gives_the_same_probabilities():
    (prediction,) = load_model(RELEASES / "grey-112.zip").answer_files([RELEASES / "cell.png"])
    expected = json.loads((RELEASES / "grey-112.json").read_text())
    assert prediction.probabilities == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("quantized", [False, True])
def test_tokens_depend_on_neither_the_batch_nor_other_threads(tiny_directory, quantized):
    backbone = Backbone(Checkpoint.from_directory(tiny_directory), quantized)
    pixels = generate_pixels(6, 42, 28)
    pixels[0], pixels[1] = 0, 1000 * pixels[1]
    with ThreadPoolExecutor(3) as pool:
        alone = list(pool.map(lambda image: backbone.compute_tokens(image[None], [2, 12]), pixels))
    assert np.isfinite(alone).all()
    assert np.array_equal(backbone.compute_tokens(pixels, [2, 12]), np.concatenate(alone))


def test_quantized_tokens_approximate_the_float_ones(tiny_directory):
    checkpoint, pixels = Checkpoint.from_directory(tiny_directory), generate_pixels(2, 56, 70)
    exact, quantized = (Backbone(checkpoint, q).compute_tokens(pixels, [12]) for q in (False, True))
    np.testing.assert_allclose(quantized, exact, atol=0.01)


def test_layers_beyond_the_last_requested_are_not_loaded(tiny_directory, monkeypatch):
    indices = []
    monkeypatch.setattr(float_layers, "build_layer", lambda _, i: indices.append(i) or np.copy)
    backbone = Backbone(Checkpoint.from_directory(tiny_directory), False)
    backbone.compute_tokens(generate_pixels(1, 14, 14), [3])
    assert indices == [0, 1, 2]


def test_integer_products_do_not_saturate_at_the_extremes():
    weights = np.random.default_rng(0).choice(np.float32([-1, 1, 0]), (40, 1536))
    weights[0], weights[1], weights[2] = 1, -1, np.tile([1, -1], 768)
    activations = np.uint8([[255] * 1536, [255, 0] * 768, [0] * 1536])
    linear = integer_layers._Linear(weights, np.zeros(40, np.float32))
    codes = integer_layers._quantize_weights(weights)[0].astype(int)
    assert np.abs(codes[:, ::2] + codes[:, 1::2]).max() * 255 < 2**15
    assert (linear.multiply(activations, None)[0] == (activations - np.int64(128)) @ codes.T).all()


def test_quantized_layers_give_the_recorded_bits_on_any_processor(tiny_directory):
    class GeneratedCheckpoint(Checkpoint):
        def read_tensor(self, name):
            shape = source.read_tensor(name).shape
            values = (np.arange(np.prod(shape)) + len(name)) ** 2 % 101 - 50
            return (values / 256).astype(np.float32).reshape(shape)

    source = Checkpoint.from_directory(tiny_directory)
    checkpoint = GeneratedCheckpoint(**vars(source))
    tokens = integer_layers.IntegerPatchProjection(checkpoint)(
        generate_pixels(37, 14, 14).reshape(1, 37, -1)
    )
    for index in (0, 11):
        tokens = integer_layers.IntegerLayer(checkpoint, index)(tokens)
    assert sha256(tokens.tobytes()).hexdigest()[:16] == "4c3efee7175c04e2"


def test_the_runtime_stores_no_telemetry_and_loads_neither_torch_nor_http(tiny_directory, tmp_path):
    code = (
        "import sys, numpy; from classifier_core.features.backbones.runtime import load_backbone;"
        "load_backbone().compute_tokens(numpy.zeros((1, 3, 14, 14)), [1]);"
        "import os; assert os.environ['ORT_DISABLE_TELEMETRY'] == '1';"
        "assert not {'torch', 'huggingface_hub.file_download'} & set(sys.modules)"
    )
    environment = {name: value for name, value in os.environ.items() if "XDG" not in name}
    environment |= {"PATCHLENS_BACKBONE": str(tiny_directory), "HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    # With telemetry on, ONNX Runtime keeps a device id and a queue of events under HOME.
    assert not list(tmp_path.iterdir())
