"""Tiny models under the names that the examples use for the reader's own."""

from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node

from tests.frontends.models import float_input, make_model, random
from tests.frontends.tflite import files


def three_layers(*leading_sizes):
    """Each layer is a kernel of its own. The input is `x`, of width 16."""
    nodes = [make_node("MatMul", [x, w], [y]) for x, w, y in (("x", "u", "a"), ("a", "v", "b"), ("b", "w", "y"))]
    weights = {"u": random(16, 24), "v": random(24, 32), "w": random(32, 8)}
    return make_model(nodes, {"x": float_input("x", [*leading_sizes, 16])}, weights)


def write_stand_ins(folder: Path):
    """Returns the variables that an example may use without defining them."""
    onnx.save(three_layers("batch"), folder / "model.onnx")
    onnx.save(three_layers("batch", "sequence"), folder / "encoder.onnx")
    quantized = files.Model()
    scores = quantized.dense(quantized.input((1, 16), "int8", name="input_1"), 8)
    quantized.graph.tensors[scores].name = "Identity"
    for name in ("model.tflite", "keywords.tflite"):
        quantized.save(folder / name, scores)
    np.save(folder / "x.npy", features := quantized.sample_inputs()["input_1"])
    return {"array": random(1, 16), "features": features}
