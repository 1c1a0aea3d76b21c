"""Running Arm's tools on a TOSA file. They pin an old NumPy, so they are programs from another environment."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

ADVICE = "Install tosa-tools and ethos-u-vela in an environment of their own, and set TUNEWRIGHT_ARM_TOOLS to its bin."


def find_tool(name):
    """In the folder that TUNEWRIGHT_ARM_TOOLS names, or else on the PATH."""
    return shutil.which(name, path=os.environ.get("TUNEWRIGHT_ARM_TOOLS") or None) or shutil.which(name)


def _run(name, *arguments):
    done = subprocess.run([find_tool(name), *map(str, arguments)], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"{name} failed:\n{done.stdout[-3000:]}\n{done.stderr[:3000]}")
    return done.stdout


def run_reference_model(path, export, arrays):
    """The outputs in the model's own types. `export` is what `write_tosa` returned, and `arrays` are the inputs."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        inputs = [f"input{number}.npy" for number in range(len(export.inputs))]
        outputs = [f"output{number}.npy" for number in range(len(export.outputs))]
        for file, port, array in zip(inputs, export.inputs, arrays, strict=True):
            np.save(folder / file, np.array(array, port.dtype, order="C"))
        shutil.copy(path, folder / "model.tosa")
        description = {
            "tosa_file": "model.tosa",
            "ifm_name": [port.name for port in export.inputs],
            "ifm_file": inputs,
            "ofm_name": [port.name for port in export.outputs],
            "ofm_file": outputs,
        }
        (folder / "run.json").write_text(json.dumps(description))
        _run("tosa_reference_model", "--test_desc", folder / "run.json", "--tosa_level", "EIGHTK")
        results = [np.load(folder / file) for file in outputs]
    return [result.astype(port.model_dtype) for result, port in zip(results, export.outputs, strict=True)]


def validate(path, profiles="pro_int,pro_fp", extensions="doubleround"):
    """Raises unless the file keeps to TOSA 1.0 at level 8K, with these profiles and extensions."""
    target = f"specification_version=1.0 level=8k profiles={profiles} extensions={extensions}"
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder) / "model.mlir"
        _run("tosa-translate", "--deserialize", path, "-o", text)
        # Profiles are checked only in the strict mode.
        checks = "--tosa-validate=strict-op-spec-alignment validate-function-signature"
        _run("tosa-opt", text, f"--tosa-attach-target={target}", checks, "-o", text.with_suffix(".checked"))


def place_with_vela(path, accelerator):
    """How many operators Vela leaves on the CPU, and how many it places on the NPU."""
    with tempfile.TemporaryDirectory() as folder:
        report = _run("vela", path, "--accelerator-config", accelerator, "--output-dir", folder)
    return tuple(int(re.search(rf"{unit} operators = (\d+)", report)[1]) for unit in ("CPU", "NPU"))
