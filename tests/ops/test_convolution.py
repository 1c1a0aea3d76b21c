import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tunewright.errors import ProgramError
from tunewright.ops import evaluate_operator, parse_spec


@st.composite
def layers(draw):
    rank = draw(st.integers(1, 3))

    def each(low, high, count=rank):
        return tuple(draw(st.lists(st.integers(low, high), min_size=count, max_size=count)))

    attributes = {"strides": each(1, 4), "dilations": each(1, 3), "pads": each(0, 3, 2 * rank)}
    return attributes | {"groups": draw(st.integers(1, 3))}, each(1, 7), each(1, 4 if rank < 3 else 2), each(1, 2, 3)


def run(name, x, *others, channels_last, **attributes):
    """With the channels first on both sides, whichever order the operator works in."""
    x = np.ascontiguousarray(np.moveaxis(x, 1, -1)) if channels_last else x
    (result,) = evaluate_operator(name, [x, *others], attributes | {"channels_last": channels_last})
    return np.moveaxis(result, -1, 1) if channels_last else result


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype("float32")


def windows(window, counts, strides, dilations):
    """For each tap, the slices of the large side that it meets."""
    for tap in itertools.product(*map(range, window)):
        columns = zip(tap, dilations, counts, strides, strict=True)
        yield tap, tuple(slice(t * d, t * d + (count - 1) * s + 1, s) for t, d, count, s in columns)


@settings(max_examples=60)
@given(layers(), st.booleans())
def test_convolution_matches_a_sum_over_taps(layer, channels_last):
    attributes, sizes, window, (batch, inputs, outputs) = layer
    strides, dilations, pads, groups = attributes.values()
    x, weight = whole_numbers(batch, groups * inputs, *sizes), whole_numbers(groups * outputs, inputs, *window)
    padded = np.pad(x, [(0, 0), (0, 0), *zip(pads[: len(sizes)], pads[len(sizes) :], strict=True)])
    counts = (np.array(padded.shape[2:]) - (np.array(window) - 1) * dilations - 1) // strides + 1
    assume(min(counts) > 0)
    expected = np.zeros((batch, groups, outputs, *counts), "float32")
    for tap, part in windows(window, counts, strides, dilations):
        pixels = padded[(..., *part)].reshape(batch, groups, inputs, *counts)
        expected += np.einsum("ngc...,goc->ngo...", pixels, weight[(..., *tap)].reshape(groups, outputs, inputs))
    bias = whole_numbers(groups * outputs)
    expected = expected.reshape(batch, -1, *counts) + bias.reshape(-1, *[1] * len(sizes))
    np.testing.assert_array_equal(run("conv", x, weight, bias, channels_last=channels_last, **attributes), expected)


@settings(max_examples=100)
@given(layers(), st.booleans(), st.integers(0, 2))
def test_transposed_convolution_matches_spreading_each_input(layer, channels_last, extra):
    attributes, sizes, window, (batch, inputs, outputs) = layer
    strides, dilations, pads, groups = attributes.values()
    x, weight = whole_numbers(batch, groups * inputs, *sizes), whole_numbers(groups * inputs, outputs, *window)
    full = (np.array(sizes) - 1) * strides + (np.array(window) - 1) * dilations + 1 + extra
    assume(min(full - pads[: len(sizes)] - pads[len(sizes) :]) > 0)
    spread = np.zeros((batch, groups, outputs, *full), "float32")
    for tap, part in windows(window, sizes, strides, dilations):
        taps = weight[(..., *tap)].reshape(groups, inputs, outputs)
        spread[(..., *part)] += np.einsum("ngc...,gco->ngo...", x.reshape(batch, groups, inputs, *sizes), taps)
    kept = map(slice, pads, full - pads[len(sizes) :])
    result = run("conv_transpose", x, weight, channels_last=channels_last, output_padding=(extra,), **attributes)
    np.testing.assert_array_equal(result, spread.reshape(batch, -1, *full)[(..., *kept)])


def test_transposed_convolution_multiplies_no_inserted_zeros():
    spec = "conv_transpose2d:in_channels=5,out_channels=3,height=8,width=8,kernel=4,stride=2,padding=1,bias=false"
    assert parse_spec(spec).program.flops == 2 * 5 * 3 * 8 * 8 * 4 * 4


@pytest.mark.parametrize("name", ["max_pool", "average_pool", "sum_pool"])
def test_pools_agree_in_both_orders_of_axes(name):
    attributes = {"window": (3, 2), "strides": (2, 1), "pads": (1, 0, 1, 1), "ceil_mode": True}
    first, last = (run(name, whole_numbers(2, 3, 6, 5), channels_last=flag, **attributes) for flag in (False, True))
    np.testing.assert_array_equal(first, last, strict=True)


@pytest.mark.parametrize(
    ("weight", "attributes", "message"),
    [
        ((4, 3, 3, 3), {}, "does not fit 4 input channels"),
        ((4, 4, 9, 9), {}, "window that spans 9 does not fit in 5"),
        ((4, 4, 3, 3), {"strides": (0, 1)}, "strides must be 1 or more"),
        ((4, 4, 3, 3), {"pads": (1, 1, 1)}, "pads needs 4 values"),
        ((4, 4, 3, 3), {"groups": 0}, "groups must be 1 or more"),
    ],
)
def test_refusals(weight, attributes, message):
    with pytest.raises(ProgramError, match=message):
        evaluate_operator("conv", [whole_numbers(1, 4, 5, 5), whole_numbers(*weight)], attributes)
