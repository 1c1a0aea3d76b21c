"""Comparing an imported model with LiteRT's reference kernels."""

import numpy as np

import tunewright as tw
from tests.frontends.models import evaluate_graph
from tests.frontends.tflite.files import run_litert
from tunewright.frontends import load


def assert_agrees(model, outputs, folder, *, units=0, compiled=False, inputs=None):
    """Integers may be off by `units`. Unless `compiled`, the graph runs in NumPy. Returns the graph."""
    graph = load(model.save(folder / "model.tflite", *(outputs if isinstance(outputs, list) else [outputs])))
    inputs = inputs or model.sample_inputs()
    results = tw.compile(graph, threads=1).run(inputs) if compiled else evaluate_graph(graph, inputs)
    for found, expected in zip(results, run_litert(model.to_bytes(), inputs), strict=True):
        assert expected.size < 2 or len(np.unique(expected)) > 1, "a saturated result shows nothing"
        tolerances = (1e-4, 1e-5) if expected.dtype.kind == "f" else (0, units)
        np.testing.assert_allclose(found, expected, *tolerances, strict=True)
    return graph
