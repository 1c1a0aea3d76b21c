"""Write the operator suite as ONNX files: python suite.py FOLDER

Every system gets the same file and is timed over the whole call, layout changes included.
Weights are initializers, so any system may repack them ahead of time.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

node = helper.make_node
Shape = tuple[int, ...]


def model(
    nodes: list[onnx.NodeProto],
    inputs: dict[str, Shape],
    weights: dict[str, Shape | float] | None = None,
) -> onnx.ModelProto:
    """A float32 graph ending in `y`. A weight is a shape (filled at random) or a scalar."""
    rng = np.random.default_rng(0)
    arrays = {
        name: rng.normal(0, 0.05, spec) if isinstance(spec, tuple) else np.array(spec)
        for name, spec in (weights or {}).items()
    }
    graph = helper.make_graph(
        nodes,
        "main",
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in inputs.items()],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(a.astype(np.float32), n) for n, a in arrays.items()],
    )
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return onnx.shape_inference.infer_shapes(proto, strict_mode=True)


def matmul(m: int, n: int, k: int) -> onnx.ModelProto:
    return model([node("MatMul", ["a", "b"], ["y"])], {"a": (m, k), "b": (k, n)})


def dense(m: int, n: int, k: int, gelu: bool = False) -> onnx.ModelProto:
    nodes = [node("MatMul", ["x", "w"], ["p"]), node("Add", ["p", "b"], ["h" if gelu else "y"])]
    weights: dict[str, Shape | float] = {"w": (k, n), "b": (n,)}
    if gelu:
        weights |= {"root2": 2**0.5, "one": 1.0, "half": 0.5}
        nodes += [
            node("Div", ["h", "root2"], ["d"]),
            node("Erf", ["d"], ["e"]),
            node("Add", ["e", "one"], ["f"]),
            node("Mul", ["h", "f"], ["g"]),
            node("Mul", ["g", "half"], ["y"]),
        ]
    return model(nodes, {"x": (m, k)}, weights)


def conv_relu(size: int, cin: int, cout: int, k: int, stride: int = 1, group: int = 1) -> onnx.ModelProto:
    conv = node(
        "Conv",
        ["x", "w", "b"],
        ["c"],
        kernel_shape=[k, k],
        strides=[stride] * 2,
        pads=[k // 2] * 4,
        group=group,
    )
    weights: dict[str, Shape | float] = {"w": (cout, cin // group, k, k), "b": (cout,)}
    return model([conv, node("Relu", ["c"], ["y"])], {"x": (1, cin, size, size)}, weights)


def conv_transpose(size: int, cin: int, cout: int) -> onnx.ModelProto:
    conv = node("ConvTranspose", ["x", "w"], ["y"], kernel_shape=[4, 4], strides=[2, 2], pads=[1] * 4)
    return model([conv], {"x": (1, cin, size, size)}, {"w": (cin, cout, 4, 4)})


def attention(heads: int, tokens: int, width: int) -> onnx.ModelProto:
    nodes = [
        node("Transpose", ["k"], ["kt"], perm=[0, 1, 3, 2]),
        node("MatMul", ["q", "kt"], ["s"]),
        node("Mul", ["s", "scale"], ["t"]),
        node("Softmax", ["t"], ["p"], axis=-1),
        node("MatMul", ["p", "v"], ["y"]),
    ]
    return model(nodes, dict.fromkeys("qkv", (1, heads, tokens, width)), {"scale": width**-0.5})


def softmax(rows: int, width: int) -> onnx.ModelProto:
    return model([node("Softmax", ["x"], ["y"], axis=-1)], {"x": (rows, width)})


def layer_norm(rows: int, width: int) -> onnx.ModelProto:
    norm = node("LayerNormalization", ["x", "g", "b"], ["y"], axis=-1)
    return model([norm], {"x": (rows, width)}, {"g": (width,), "b": (width,)})


SUITE = {
    "matmul_128": lambda: matmul(128, 128, 128),
    "matmul_1024": lambda: matmul(1024, 1024, 1024),
    "dense_197": lambda: dense(197, 768, 768),
    "dense_gelu": lambda: dense(128, 1536, 384, gelu=True),
    "conv_stem": lambda: conv_relu(224, 3, 64, 7, stride=2),
    "conv_3x3": lambda: conv_relu(14, 256, 256, 3),
    "conv_1x1": lambda: conv_relu(56, 64, 256, 1),
    "depthwise": lambda: conv_relu(112, 32, 32, 3, group=32),
    "conv_transpose": lambda: conv_transpose(8, 256, 128),
    "attention": lambda: attention(12, 128, 64),
    "softmax": lambda: softmax(256, 256),
    "layer_norm": lambda: layer_norm(128, 768),
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, build in SUITE.items():
        onnx.save(build(), folder / f"{name}.onnx")
