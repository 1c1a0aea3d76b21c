import json
import sys

import pytest

from tunewright.cli.options import parse_dims
from tunewright.errors import TunewrightError

SPEC = "matmul:m=24,n=32,k=16"


def test_tune_prints_one_json_document_and_show_finds_its_record(run):
    assert "(default)" in run("show", SPEC)[1]
    status, output, errors = run("tune", "MatMul: M=24, N=32, K=16", "--trials", 4, "--json")
    result = json.loads(output)
    assert (status, result["trials"], result["state"]) == (0, 4, "finished")
    assert 0 < result["best_latency_us"] <= result["default_latency_us"]
    assert result["seconds"] > 0
    assert "trials in" in errors

    (kernel,) = json.loads(run("show", SPEC, "--json")[1])["kernels"]
    assert (kernel["tuned"], kernel["latency_us"]) == (True, result["best_latency_us"])
    assert kernel["trace"]["steps"]
    assert "for " in kernel["loops"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--format", "trace"], "split("),
        (["--format", "LLVM"], "define i32 @kernel"),
        (["--format", "assembly", "--target", "avx2"], "vfmadd"),
        (["--format", "assembly", "--target", "neon"], "fmla"),
    ],
)
def test_show_prints_each_form(run, options, expected):
    status, output, _ = run("show", SPEC, *options)
    assert status == 0
    assert expected in output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["tune", "matmull:m=4"], "Did you mean matmul"),
        (["tune", "matmul:m=10000000,n=10000000,k=1"], "GB of memory"),
        (["tune", "absent.onnx"], "absent.onnx"),
        (["tune", SPEC, "--seconds", "nan"], "seconds must be"),
        (["tune", SPEC, "--trials", "many"], "--trials"),
        (["tune", SPEC, "--threads", "-1"], "threads must be"),
        (["tune", SPEC, "--dim", "batch"], "--dim batch=1"),
        (["tune", SPEC, "--detach"], "--server"),
        (["show", SPEC, "--kernel", "2"], "no kernel 2"),
        (["show", SPEC, "--target", "z80"], "Unknown target"),
        (["show", SPEC, "--db", "."], "not a file"),
        (["operators", "\x1b[2J"], "no operator"),
        (["tnue"], "No such command"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(run, arguments, cause):
    status, output, errors = run(*arguments)
    assert (status, output) == (2, "")
    assert cause in errors
    assert "Traceback" not in errors
    assert "\x1b" not in errors


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    status, _, errors = run("show", SPEC)
    assert status == 2
    assert "tunewright[tune]" in errors


def test_operators_are_listed_and_described(run):
    names = [item["name"] for item in json.loads(run("operators", "--json")[1])["items"]]
    listing = run("operators")[1]
    assert "conv2d" in names
    assert all(name in listing for name in names)
    assert "out_channels" in run("operators", "conv2d")[1]


def test_dims_are_read_as_people_type_them():
    assert parse_dims([" batch = 1 ", "M=512, N=512", "past + 1=0", "batch=1"]) == {
        "batch": 1,
        "M": 512,
        "N": 512,
        "past + 1": 0,
    }


@pytest.mark.parametrize("bindings", [[""], ["=1"], ["n=-1"], ["n=1.5"], ["n=1,m"], ["n=1", "n=2"]])
def test_bad_dims_are_refused(bindings):
    with pytest.raises(TunewrightError, match="--dim"):
        parse_dims(bindings)
