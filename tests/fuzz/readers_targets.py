"""Each reader as a fuzzer drives it: sound documents to start from, and what the product does with one."""

import contextlib
import functools
import io
import json
import random
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import tunewright as tw
from tests.formats import sample
from tunewright import ir
from tunewright.codegen import generate
from tunewright.database import open_database
from tunewright.database.export import csv_lines, json_lines
from tunewright.database.ingest import import_records
from tunewright.database.record_queries import Selection
from tunewright.errors import ScheduleError, TunewrightError
from tunewright.ir.dtypes import ITEM_BYTES
from tunewright.ir.expr import OPERATIONS, REDUCERS
from tunewright.ops import SPECS, build_spec, is_spec, parse_spec
from tunewright.rules import apply_rules
from tunewright.scheduler import replay
from tunewright.scheduler.recording import PRIMITIVES

_SAVED = Path(sample.__file__).with_name("saved") / tw.__version__
_TARGET = tw.Target.named("avx2", 2)
_SCHEDULED = (
    "matmul:m=13,n=40,k=24",
    "dense:m=7,n=33,k=64",
    "conv2d:in_channels=16,out_channels=16,height=9,width=9,kernel=3,padding=1",
    "softmax:shape=5x37",
    "reduce_sum:shape=3x5000",
    "quantized_dense",
    "layer_norm:shape=6x20",
)

WORDS = [*OPERATIONS, *REDUCERS, *ITEM_BYTES, *PRIMITIVES, "//", "%", "lookup", "axis", "when", "index", "cast", "nan"]


class Reader(NamedTuple):
    seeds: Callable[[], list]
    read: Callable[[object], None]


@contextlib.contextmanager
def _accepted():
    """What a reader has accepted must be usable, so from here on even our own error is a fault."""
    try:
        yield
    except TunewrightError as error:
        raise AssertionError(f"Accepted, and then: {error}") from error


def _through_text(program):
    return tw.program_from_json(json.loads(json.dumps(tw.program_to_json(program), allow_nan=False)))


def _program_seeds():
    return [
        tw.program_to_json(program) for program in (sample.program(), *(parse_spec(name).program for name in SPECS))
    ]


def _read_program(document):
    program = tw.program_from_json(document)
    with _accepted():
        assert ir.workload_key(_through_text(program)) == ir.workload_key(program)
    tw.load(program)
    generate(apply_rules(program, _TARGET).program, _TARGET)


@functools.cache
def _scheduled_programs():
    return [sample.program(), *(parse_spec(spec).program for spec in _SCHEDULED)]


def _trace_seeds():
    seeds = []
    for number, program in enumerate(_scheduled_programs()):
        for rng in (None, *map(random.Random, range(3))):
            with contextlib.suppress(ScheduleError):
                seeds.append(apply_rules(program, _TARGET, rng=rng).trace.to_json() | {"program": number})
    return seeds


def _read_trace(document):
    trace, programs = tw.Trace.from_json(document), _scheduled_programs()
    number = document.get("program")
    program = programs[number % len(programs) if isinstance(number, int) else 0]
    schedule = replay(program, trace)
    with _accepted():
        ir.verify(schedule.program)
        assert tw.Trace.from_json(json.loads(json.dumps(trace.to_json()))).key == trace.key
    generate(schedule.program, _TARGET)
    # The search goes on from a stored trace's decisions.
    apply_rules(program, _TARGET, decisions=trace.decisions)


def _spec_seeds():
    defaults = [
        [name, {each.name: each.to_json()["default"] for each in spec.parameters}] for name, spec in SPECS.items()
    ]
    return [*defaults, *(build_spec(*pair).name for pair in defaults)]


def _read_spec(document):
    match document:
        case str(text):
            is_spec(text)
            name, program = parse_spec(text)
        case [str(operator), dict(parameters)]:
            name, program = build_spec(operator, parameters)
        case _:
            return
    with _accepted():
        assert ir.workload_key(parse_spec(name).program) == ir.workload_key(program)


def _export_seeds():
    lines = [json.loads(line) for line in (_SAVED / "records.jsonl").read_text().splitlines()]
    described = {line["key"]: line for line in lines if "key" in line}
    records = [line for line in lines if line.get("kind") == "record"]
    return [[lines[0], described[line["target"]], described[line["workload"]], line] for line in records]


def _read_export(document):
    text = "\n".join(map(json.dumps, document)) if isinstance(document, list) else str(document)
    with open_database(":memory:") as database:
        imported = import_records(database, io.BufferedReader(io.BytesIO(text.encode(errors="replace"))))
        with _accepted():
            again = "".join(json_lines(database, Selection())).encode()
            assert import_records(database, io.BufferedReader(io.BytesIO(again))).already_stored == imported.added
            "".join(csv_lines(database, Selection())).encode()


def _read_manifest(document):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(_SAVED / "package", folder, dirs_exist_ok=True)
        Path(folder, "manifest.json").write_text(json.dumps(document))
        assert (tw.load_package(folder).run(sample.INPUTS)[0] == sample.expected()).all()


READERS = {
    "program": Reader(_program_seeds, _read_program),
    "trace": Reader(_trace_seeds, _read_trace),
    "spec": Reader(_spec_seeds, _read_spec),
    "export": Reader(_export_seeds, _read_export),
    "manifest": Reader(lambda: [json.loads((_SAVED / "package" / "manifest.json").read_text())], _read_manifest),
}
