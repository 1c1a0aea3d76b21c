"""Arm's tools as the judges of what we export."""

import os

import numpy as np
import pytest

from benchmarks.arm_tools import ADVICE, find_tool, run_reference_model, validate
from tests.frontends.models import evaluate_graph
from tunewright.graph import GraphBuilder
from tunewright.tosa import write_tosa


def need(*tools):
    for tool in tools:
        if not find_tool(tool):
            is_required = os.environ.get("TUNEWRIGHT_REQUIRE_ARM_TOOLS") == "1"
            (pytest.fail if is_required else pytest.skip)(f"{tool} is missing. {ADVICE}")


def through_tosa(graph, inputs, folder):
    """The reference model's outputs for inputs by name, and the export. The file must be valid TOSA 1.0, too."""
    need("tosa_reference_model", "tosa-opt")
    path = folder / "model.tosa"
    export = write_tosa(graph, path)
    validate(path, "pro_int,pro_fp" if export.floating_point else "pro_int")
    return run_reference_model(path, export, [inputs[name] for name in graph.input_names]), export


def assert_close(found, expected, units=0, names=None):
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        name = names[number] if names else f"output {number}"
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name
        tolerance = {"rtol": 1e-4, "atol": 1e-5} if ours.dtype.kind == "f" else {"rtol": 0, "atol": units}
        np.testing.assert_allclose(ours.astype(np.float64), theirs.astype(np.float64), **tolerance, err_msg=name)


class Cases:
    """Many small cases side by side in one graph, since starting the tools costs more than running them."""

    def __init__(self):
        self.builder, self.inputs, self.rng = GraphBuilder(), {}, np.random.default_rng(0)

    def random(self, *shape, dtype="float32"):
        if dtype in ("float32", "bool"):
            values = self.rng.normal(0, 2, shape)
            return np.array(values > 0 if dtype == "bool" else values, dtype)
        return self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    def given(self, array):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = array
        return self.builder.input(name, array.shape, array.dtype.name)

    def input(self, *shape, dtype="float32"):
        return self.given(self.random(*shape, dtype=dtype))

    def weight(self, *shape, dtype="float32"):
        return self.builder.constant(self.random(*shape, dtype=dtype))

    def constant(self, array, dtype):
        return self.builder.constant(np.array(array, dtype))

    def add(self, operator, *operands, **attributes):
        """Apply an operator, and make its result an output."""
        result = self.builder.apply(operator, *operands, **attributes)
        types = " ".join(str(self.builder.types[operand]) for operand in operands)
        self.builder.output(f"{len(self.builder.outputs)} {operator} {types} {attributes}", result)
        return result

    def check(self, folder, units=0):
        graph = self.builder.build()
        found, export = through_tosa(graph, self.inputs, folder)
        with np.errstate(all="ignore"):
            assert_close(found, evaluate_graph(graph, self.inputs), units, graph.output_names)
        return export
