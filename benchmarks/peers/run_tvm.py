"""Tune and time with TVM MetaSchedule: python run_tvm.py MODEL.onnx TRIALS [THREADS [FOLDER]]

TVM gets every advantage we found: weight prepacking, builders that stay alive, 20 ms of timing a
trial instead of 100, rounds of 32, and no tensor intrinsics but those for x86. The rest are of no use
to float32 on a CPU and take about 40 s to import, so the stock builder (30 s limit) times out on every trial.
Prints JSON; `curve` holds (seconds, trials, estimated microseconds) after each round.
FOLDER keeps the records: a second run with it only times the result again.
"""

import contextlib
import importlib
import json
import logging
import os
import sys
import tempfile
import time
import types
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tvm
from timing import median_us, sample_inputs
from tvm import relax
from tvm.ir.utils import derived_object
from tvm.relax.frontend.onnx import from_onnx
from tvm.s_tir import meta_schedule as ms
from tvm.support.popen_pool import PopenPoolExecutor, StatusKind

intrinsics = sys.modules["tvm.s_tir.tensor_intrin"] = types.ModuleType("tensor_intrin")
intrinsics.__path__ = [str(Path(tvm.s_tir.__file__).with_name("tensor_intrin"))]
# With AVX-512, TVM's default rules do not start without these two, though they serve int8 alone.
importlib.import_module("tvm.s_tir.tensor_intrin.x86")


def build_one(mod, target) -> str:
    # Imported here because this function is pickled by value and `default_export` cannot be.
    from tvm.s_tir.meta_schedule.builder.local_builder import default_export

    mod = tvm.s_tir.transform.RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(mod)
    return default_export(tvm.compile(mod, target=target).mod)


@derived_object
class LastingBuilder(ms.builder.PyBuilder):
    def __init__(self, processes: int) -> None:
        super().__init__()
        self.pool = PopenPoolExecutor(max_workers=processes, timeout=30)

    def build(self, build_inputs):
        jobs = [(job.mod, job.target) for job in build_inputs]
        return [
            ms.builder.BuilderResult(result.value, None)
            if result.status == StatusKind.COMPLETE
            else ms.builder.BuilderResult(None, str(result.value))
            for result in self.pool.map_with_error_catching(lambda job: build_one(*job), jobs)
        ]


@derived_object
class Curve(ms.measure_callback.PyMeasureCallback):
    def __init__(self, weights: list[float], points: list) -> None:
        super().__init__()
        self.weights, self.points = weights, points
        self.best = [np.inf] * len(weights)
        self.start, self.trials = time.perf_counter(), 0

    def apply(self, task_scheduler, task_id, measure_candidates, builder_results, runner_results):
        times = [np.median([float(s) for s in r.run_secs]) for r in runner_results if r.run_secs]
        self.best[task_id] = min([self.best[task_id], *times])
        self.trials += len(runner_results)
        total = float(np.dot(self.best, self.weights)) * 1e6
        if np.isfinite(total):
            self.points.append([round(time.perf_counter() - self.start, 1), self.trials, round(total, 1)])


def tune(mod, target, work: Path, trials: int) -> dict:
    tasks, weights = ms.relax_integration.extracted_tasks_to_tune_contexts(
        ms.relax_integration.extract_tasks(mod, target), str(work), seed=1
    )
    builder = LastingBuilder(os.cpu_count())
    runner = ms.runner.LocalRunner(evaluator_config=ms.runner.EvaluatorConfig(number=1, min_repeat_ms=20))
    curve: list = []
    start = time.perf_counter()
    ms.tune.tune_tasks(
        tasks=tasks,
        task_weights=weights,
        work_dir=str(work),
        max_trials_global=trials,
        num_trials_per_iter=32,
        builder=builder,
        runner=runner,
        measure_callbacks=[*ms.MeasureCallback.create("default"), Curve(weights, curve)],
    )
    if not curve:
        raise SystemExit("some task has no successful trial: give more trials (32 a task at least)")
    return {"tuning_s": round(time.perf_counter() - start, 1), "curve": curve}


def main(path: str, trials: int, threads: int, work: Path) -> dict:
    os.environ["TVM_NUM_THREADS"] = str(threads)
    cpu = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": str(cpu), "num-cores": threads})
    passes = relax.transform
    prepare = [
        passes.DecomposeOpsForInference(),
        passes.CanonicalizeBindings(),
        relax.get_pipeline("zero"),
        passes.AttachAttrLayoutFreeBuffers(),
    ]
    with target:
        mod = tvm.transform.Sequential(prepare)(from_onnx(onnx.load(path)))
    summary = work / "tuning.json"
    if not summary.exists():
        work.mkdir(parents=True, exist_ok=True)
        summary.write_text(json.dumps(tune(mod, target, work, trials)))
    with target:
        finish = [
            passes.MetaScheduleApplyDatabase(str(work)),
            passes.SplitLayoutRewritePreproc(),
            passes.FoldConstant(),
        ]
        mod = tvm.transform.Sequential(finish)(mod)
    run = relax.VirtualMachine(tvm.compile(mod, target=target), tvm.cpu())["main"]
    inputs = sample_inputs(path)
    arguments = [tvm.runtime.tensor(array) for array in inputs.values()]
    latency = median_us(lambda: run(*arguments))
    result = run(*arguments)
    result = result if hasattr(result, "numpy") else result[0]
    expected = onnxruntime.InferenceSession(path).run(None, inputs)[0]
    return {
        "model": Path(path).stem,
        "latency_us": round(latency, 1),
        "correct": bool(np.allclose(result.numpy(), expected, rtol=1e-3, atol=1e-3)),
        **json.loads(summary.read_text()),
    }


if __name__ == "__main__":
    logging.disable(logging.INFO)
    threads = int(sys.argv[3]) if len(sys.argv) > 3 else 2
    work = Path(sys.argv[4] if len(sys.argv) > 4 else tempfile.mkdtemp())
    with contextlib.redirect_stdout(sys.stderr):
        report = main(sys.argv[1], int(sys.argv[2]), threads, work)
    print(json.dumps(report))
