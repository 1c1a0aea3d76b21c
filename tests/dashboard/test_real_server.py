"""The dashboard of `tunewright serve` itself, with its search process and a worker."""

import re

import onnx
import pytest

from tests.dashboard.steps import button, card, expect, figure, link, rows, visit
from tests.database.samples import store
from tests.server.harness import Fleet
from tunewright.database import open_database

pytestmark = pytest.mark.slow

MODEL = """
<ir_version: 9, opset_import: ["" : 18]>
tiny (float[batch, 16] x, float[16, 8] w) => (float[batch, 8] y) { y = MatMul(x, w) }
"""


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path, tmp_path / "served.db") as started:
        yield started


def test_a_real_job_is_submitted_watched_to_its_end_and_its_best_record_opened(fleet, page):
    api = fleet.server("--threads", 1, workers=1).api
    visit(page, api)
    link(page, "New job").click()
    for name, value in {"m": "32", "n": "48", "k": "16", "Trials": "6", "Seconds": ""}.items():
        page.get_by_label(name, exact=True).fill(value)
    button(page, "Start tuning").click()
    expect(page.locator("h1")).to_have_text("matmul:m=32,n=48,k=16")
    expect(page.locator(".heading .badge")).to_have_text("finished")
    expect(figure(page, "Trials")).to_have_text("6")
    expect(card(page, "Latency as tuning went on").locator("canvas")).to_be_visible()

    (task,) = api.json("/v1/jobs/1")["tasks"]
    page.get_by_title("Open the best record").click()
    expect(page.locator("h1")).to_have_text(f"Record {task['best_record']}")
    expect(page.locator(".heading .badge").first).to_have_text("best")
    expect(card(page, "Code")).to_contain_text("vectorize(")
    link(page, "Assembly").click()
    expect(card(page, "Code")).to_contain_text("kernel:")
    link(page, task["name"]).click()
    expect(card(page, "Roofline")).to_contain_text("of that roof")
    link(page, "Workers").click()
    expect(rows(page, "Workers")).to_have_text([re.compile("healthy|noisy")])


def test_an_onnx_file_is_uploaded_with_its_dimensions(small_api, page, tmp_path):
    onnx.save(onnx.parser.parse_model(MODEL), path := tmp_path / "my modèle.ONNX")
    visit(page, small_api, "/jobs/new")
    link(page, "ONNX model").click()
    page.get_by_label("ONNX file").set_input_files(path)
    page.get_by_placeholder("batch=1").fill("batch 3")
    button(page, "Start tuning").click()
    expect(page.get_by_role("alert")).to_contain_text("is not a dimension and its size")
    page.get_by_placeholder("batch=1").fill(" batch = 3, ")
    button(page, "Start tuning").click()
    expect(page.locator("h1")).to_have_text(path.name)
    expect(rows(page, "Kernels")).to_contain_text(["f32[3x16]"])


def test_the_page_says_that_the_server_is_away_and_recovers(fleet, page, expected_errors):
    with open_database(fleet.db) as database:
        store(database, [20, 10], name="before")
        server = fleet.server()
        visit(page, server.api)
        expect(rows(page, "Jobs")).to_have_count(1)
        server.terminate()
        server.wait()
        expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached.")
        expect(rows(page, "Jobs")).to_contain_text(["before"])
        link(page, "before").click()
        expect(page.locator("main")).to_contain_text("tunewright serve")
        store(database, [5], name="meanwhile", first=2)
    fleet.server(port=server.api.base_url.port)
    expect(page.locator("h1")).to_have_text("before")
    expect(page.get_by_role("alert")).to_have_count(0)
    page.go_back()
    expect(rows(page, "Jobs")).to_contain_text(["meanwhile", "before"])
    expected_errors += ["net::ERR_"]
