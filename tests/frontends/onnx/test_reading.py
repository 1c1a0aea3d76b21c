import random as randomness

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

from tests.frontends.models import make_model, random
from tunewright.errors import TunewrightError
from tunewright.frontends import load, load_upload

WEIGHT = random(4, 2, 3, 3)
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 90387606\n"


def small_network():
    nodes = [
        make_node("Conv", ["x", "w", "b"], ["c"], name="conv", pads=[1, 1, 1, 1], strides=[2, 2]),
        make_node("Resize", ["c", "", "scales"], ["r"], mode="linear"),
        make_node("Reshape", ["r", "to"], ["f"]),
        make_node("Split", ["f"], ["p", "q"], axis=1, num_outputs=2),
        make_node("Einsum", ["p", "q"], ["y"], equation="ij,kj->ik"),
    ]
    weights = {"b": random(4), "w": WEIGHT, "scales": np.float32([1, 1, 2, 2]), "to": [4, -1]}
    return make_model(nodes, {"x": random(1, 2, 4, 4)}, weights)


@pytest.fixture
def external(tmp_path):
    """A model whose weights are in a file beside it."""
    path = tmp_path / "model" / "net.onnx"
    path.parent.mkdir()
    onnx.save(small_network(), path, save_as_external_data=True, location="net.data", size_threshold=0)
    return path


def relocate(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (LFS, "Git LFS pointer.*git lfs pull"),
        (b"\xef\xbb\xbf" + LFS.replace(b"\n", b"\r\n"), "Git LFS pointer"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04 an archive", "not an ONNX model"),
    ],
)
def test_files_that_hold_no_model(tmp_path, data, message):
    (tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(TunewrightError, match=f"m.onnx .*{message}"):
        load(tmp_path / "m.onnx")


def test_a_file_cut_off_anywhere():
    model = small_network()
    del model.opset_import[1:]
    data = model.SerializeToString()
    for length in range(1, len(data)):
        with pytest.raises(TunewrightError, match="cut off"):
            load_upload(data[:length])


def test_damaged_bytes_give_a_graph_or_a_tunewright_error():
    data, rng, loaded = small_network().SerializeToString(), randomness.Random(0), 0
    for _ in range(1000):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.choice([0, 1, 2, 127, 255, rng.randrange(256)])
        try:
            graph = load_upload(bytes(damaged))
        except TunewrightError:
            continue
        loaded += 1
        assert all(isinstance(name, str) for name in (*graph.types, *graph.input_names, *graph.output_names))
    assert 0 < loaded < 1000


def test_a_tensor_with_too_little_data():
    model = small_network()
    model.graph.initializer[1].dims[0] = 2**30
    with pytest.raises(TunewrightError, match="tensor 'w' does not fill its shape"):
        load(model)


def test_external_weights_are_read(external):
    np.testing.assert_array_equal(load(external).constants["w"], WEIGHT)


def test_a_download_cache_that_links_both_files_elsewhere(external, tmp_path):
    for name in ("net.onnx", "net.data"):
        (tmp_path / "snapshot").mkdir(exist_ok=True)
        (tmp_path / "snapshot" / name).symlink_to(external.with_name(name))
    np.testing.assert_array_equal(load(tmp_path / "snapshot" / "net.onnx").constants["w"], WEIGHT)


@pytest.mark.parametrize(("data", "message"), [(None, "is missing"), (b"1234", "is cut off"), (LFS, "Git LFS pointer")])
def test_bad_weight_files(external, data, message):
    weights = external.with_name("net.data")
    weights.unlink() if data is None else weights.write_bytes(data)
    with pytest.raises(TunewrightError, match=f"'net.data'.*{message}"):
        load(external)


@pytest.mark.parametrize("route", ["relative", "absolute", "link"])
def test_weights_outside_the_folder_are_refused(external, tmp_path, route):
    outside = external.with_name("net.data").rename(tmp_path / "net.data")
    if route == "link":
        external.with_name("net.data").symlink_to(outside)
    else:
        relocate(external, location="../net.data" if route == "relative" else str(outside))
    with pytest.raises(TunewrightError, match="outside the model's folder"):
        load(external)


@pytest.mark.parametrize("entries", [{"offset": "-4"}, {"offset": "four"}, {"length": "3"}, {"location": "."}])
def test_bad_references_to_weights(external, entries):
    relocate(external, **entries)
    with pytest.raises(TunewrightError, match="The weight file"):
        load(external)


def test_no_weight_file_is_opened_for_an_upload_or_a_model_in_memory(external, monkeypatch):
    monkeypatch.chdir(external.parent)
    with pytest.raises(TunewrightError, match="is external"):
        load_upload(external)
    with pytest.raises(TunewrightError, match="is external"):
        load(onnx.load(external, load_external_data=False))
