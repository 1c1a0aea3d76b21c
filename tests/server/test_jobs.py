import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.database.samples import ARM, MATMUL, TARGET, store
from tests.server.harness import FakeWorker, queue_batches, serving
from tunewright.ir import program_to_json

JOB = {"workloads": [{"op": "matmul", "params": {"m": 64, "n": 64, "k": 64}}], "budget": {"trials": 64}}


def detail(answer, status):
    assert (answer.status_code, answer.headers["content-type"]) == (status, "application/problem+json"), answer.text
    assert answer.json()["status"] == status
    return answer.json()["detail"]


def test_operators_and_programs_that_are_equal_become_one_task(api):
    program = {"program": program_to_json(MATMUL.program), "weight": 2, "layers": ["<b>"]}
    answer = api.post("/v1/jobs", json=JOB | {"workloads": [*JOB["workloads"], program], "name": "'; DROP --\u2028"})
    job = answer.json()
    assert (answer.status_code, job["state"], job["name"]) == (201, "queued", "'; DROP --\u2028")
    assert [(task["workload"], task["weight"], task["layers"]) for task in job["tasks"]] == [(MATMUL.key, 3, ["<b>"])]
    assert api.json(answer.headers["location"]) == job


def test_a_body_as_curl_or_an_editor_sends_it(small_api):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert small_api.post("/v1/jobs", content=json.dumps(JOB).encode("utf-8-sig"), headers=form).status_code == 201


def test_a_key_makes_one_job_however_often_it_is_sent(api):
    def send(body=JOB):
        return api.post("/v1/jobs", json=body, headers={"Idempotency-Key": "k"})

    with ThreadPoolExecutor(4) as pool:
        ids = {answer.json()["id"] for answer in pool.map(send, [JOB] * 4)}
    assert ids == {job["id"] for job in api.items("/v1/jobs")} and len(ids) == 1
    assert "another request" in detail(send(JOB | {"name": "other"}), 422)


def test_the_target_follows_the_live_workers(api, database):
    early = api.submit(threads=2)
    FakeWorker(api, dataclasses.replace(TARGET, threads=1))
    assert early["target"] is None and "--threads 2" in api.job(early)["waiting"]
    assert api.submit()["target"].endswith("avx2-1t")
    FakeWorker(api, ARM)
    queue_batches(database)
    assert (api.job(early)["target"], api.job(early)["waiting"]) == (ARM.key, None)
    assert ARM.key in detail(api.post("/v1/jobs", json=JOB), 409)
    assert api.submit(target="neon")["target"] == api.submit(target=ARM.key)["target"] == ARM.key
    unserved = api.submit(target="x86_64-znver5-avx512-64t")
    assert "No live worker has the target x86_64-znver5-avx512-64t" in unserved["waiting"]


def test_pause_resume_extend_and_cancel(api, database):
    def steer(action, status=200, **body):
        answer = api.post(f"/v1/jobs/{job['id']}/{action}", json=body or None)
        return answer.json() if answer.status_code == status == 200 else detail(answer, status)

    worker, job = FakeWorker(api), api.submit()
    queue_batches(database, [0], [1], [2])
    worker.report(worker.lease())
    late = worker.lease()
    assert steer("pause")["state"] == "paused"
    assert worker.lease() is None and not worker.heartbeat(late) and worker.report(late).status_code == 409
    assert steer("extend", trials=4)["budget"] == {"trials": 12, "seconds": None}
    assert "no limit on its seconds" in steer("extend", 409, seconds=4)
    assert steer("resume")["state"] == "queued"
    assert steer("cancel")["state"] == steer("cancel")["state"] == "cancelled"
    assert "cancelled" in steer("resume", 409)
    again = steer("extend", trials=5)
    assert (again["state"], again["trials"], again["budget"]["trials"], again["ended_at"]) == ("queued", 1, 6, None)
    job = {"id": store(database, [1.0])}
    assert "local run" in steer("extend", 409, trials=1)
    job = {"id": 99}
    assert "no job 99" in steer("cancel", 404)


def test_events_follow_a_job_to_its_end(api, database):
    worker, job = FakeWorker(api), api.submit()
    queue_batches(database, [0, 1])
    steps = [lambda: worker.report(worker.lease()), lambda: api.post(f"/v1/jobs/{job['id']}/cancel"), lambda: None]
    seen = []
    with api.stream("GET", f"/v1/jobs/{job['id']}/events") as answer:
        assert answer.headers["content-type"].startswith("text/event-stream")
        for line in answer.iter_lines():
            if line.startswith("event: "):
                kind = line.removeprefix("event: ")
            elif line.startswith("data: "):
                data = json.loads(line.removeprefix("data: "))
                seen.append((kind, data["state"], data["trials"]))
                steps.pop(0)()
    assert seen == [("progress", "running", 0), ("progress", "running", 2), ("end", "cancelled", 2)]


def test_bad_requests_name_their_cause(small_api):
    def one(**workload):
        return JOB | {"workloads": [workload]}

    stray = program_to_json(MATMUL.program)
    stray["inputs"][0]["shape"] = [2, 2]
    for body, cause in [
        (one(op="matmull"), "Did you mean matmul"),
        (one(op="matmul", params={"m": -1}), "m must be"),
        (one(op="matmul", params={"m": 99999, "n": 99999, "k": 1}), "the limit is 4 GiB"),
        (one(op="matmul", weight=0), "weight"),
        (one(op="matmul", weight=float("nan")), "weight"),
        (one(), 'either "op"'),
        (one(program=stray), "out of bounds"),
        (one(program={"a": json.loads("[" * 100 + "]" * 100)}), "nested more than 64"),
        (JOB | {"workloads": []}, "at least 1"),
        (JOB | {"workloads": JOB["workloads"] * 1001}, "at most 1000"),
        (JOB | {"budget": {}}, "trials, seconds or both"),
        (JOB | {"budget": {"trails": 3}}, "budget.trails"),
        (JOB | {"budget": {"trials": True}}, "budget.trials"),
        (JOB | {"target": 'x"\n'}, "target"),
        (JOB | {"target": "pentium0"}, "Unknown target"),
        (JOB | {"\ud800": 1}, "string"),
    ]:
        assert cause in detail(small_api.post("/v1/jobs", content=json.dumps(body)), 422)
    assert "not JSON" in detail(small_api.post("/v1/jobs", content="{"), 422)
    assert "nested" in detail(small_api.post("/v1/jobs", content="[" * 100_000), 422)
    assert detail(small_api.get("/v1/nothing"), 404)
    assert small_api.items("/v1/jobs") == []


def test_limits_on_bodies_and_jobs(small_database):
    with serving(small_database, max_jobs=1, max_upload_bytes=1 << 20) as api:
        assert "8 MiB" in detail(api.post("/v1/jobs", content=bytes(9 << 20)), 413)
        assert "8 MiB" in detail(api.post("/v1/jobs", content=(bytes(1 << 20) for _ in range(9))), 413)
        assert "1 MiB" in detail(api.post("/v1/jobs/onnx?trials=1", content=(bytes(1 << 20) for _ in range(2))), 413)
        job = api.submit()
        assert "limit of 1 unfinished" in detail(api.post("/v1/jobs", json=JOB), 429)
        api.post(f"/v1/jobs/{job['id']}/cancel")
        api.submit()
        assert detail(api.post(f"/v1/jobs/{job['id']}/extend", json={"trials": 1}), 429)


def dense_model():
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"], name="project")],
        "model",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 16])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 32])],
        [numpy_helper.from_array(np.ones((16, 32), np.float32), "w")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def test_an_uploaded_model_becomes_a_job(small_api):
    query = {"trials": 5, "dim": "batch = 3", "name": "mine"}
    answer = small_api.post("/v1/jobs/onnx", params=query, content=dense_model().SerializeToString())
    assert answer.status_code == 201, answer.text
    (task,) = answer.json()["tasks"]
    assert (answer.json()["name"], task["layers"], task["flops"]) == ("mine", ["project"], 2 * 3 * 16 * 32)


@pytest.mark.slow
def test_bad_uploads_are_refused(small_api, tmp_path):
    onnx.save(dense_model(), tmp_path / "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    path = "/v1/jobs/onnx?trials=1&dim=batch=1"
    assert "external" in detail(small_api.post(path, content=(tmp_path / "m.onnx").read_bytes()), 422).lower()
    assert "ONNX" in detail(small_api.post(path, content=b"hello"), 422)
    assert "--data-binary" in detail(small_api.post(path, files={"file": b"x"}), 415)
    assert "budget" in detail(small_api.post("/v1/jobs/onnx", content=b"x"), 422)
