"""Time Tunewright: python run_tunewright.py MODEL.onnx DATABASE [THREADS]

A database that does not exist gives the default schedules. ONNX Runtime checks the answer after the timing.
`kernels_us` leaves out what Python does around the native call, as the latency that tuning reports does.
"""

import json
import statistics
import sys
from pathlib import Path

import numpy as np
from timing import median_us, sample_inputs

import tunewright as tw

if __name__ == "__main__":
    path, db = sys.argv[1:3]
    threads = int(sys.argv[3]) if len(sys.argv) > 3 else 2
    model = tw.compile(path, threads=threads, db=db, strict=Path(db).exists())
    inputs = sample_inputs(path)
    latency = median_us(lambda: model.run(inputs))
    calls = max(5, int(50_000 / latency))
    kernels = min(statistics.median(sum(model.profile(inputs)) for _ in range(calls)) for _ in range(8))

    import onnxruntime

    expected = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, inputs)[0]
    is_correct = bool(np.allclose(model.run(inputs)[0], expected, rtol=1e-3, atol=1e-3))
    report = {"latency_us": round(latency, 1), "kernels_us": round(kernels, 1), "correct": is_correct}
    print(json.dumps({"model": Path(path).stem, **report}))
