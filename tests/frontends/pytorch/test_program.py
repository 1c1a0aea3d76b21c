import subprocess
import sys

import pytest

import tunewright as tw
from tunewright.frontends import load_upload


@pytest.fixture
def saved(models, torch, tmp_path):
    model, x, path = models.Network(), torch.randn(3, 8), tmp_path / "réseau 1.PT2"
    torch.export.save(models.export(model, x), tmp_path / "network.pt2")
    return model, x, (tmp_path / "network.pt2").rename(path)


@pytest.mark.slow
def test_a_file_gives_what_the_model_gives(saved, models):
    model, x, path = saved
    models.assert_same(models.run(str(path), x), model(x))


@pytest.mark.slow
def test_a_file_that_is_no_program_is_named_for_what_it_is(saved, torch, tmp_path, capfd):
    model, _, path = saved
    whole = path.read_bytes()
    torch.save(model.state_dict(), tmp_path / "weights")
    for data, message in [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (whole[: len(whole) // 2], "cut off"),
        ((tmp_path / "weights").read_bytes(), "holds no exported program"),
        (whole.replace(b"graph_module", b"graph_nodule"), "cannot read"),
    ]:
        path.write_bytes(data)
        with pytest.raises(tw.TunewrightError, match=message):
            tw.load(path)
    with pytest.raises(tw.TunewrightError, match="There is no file"):
        tw.load(tmp_path / "absent.pt2")
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.slow
def test_a_module_is_told_to_be_exported(models):
    with pytest.raises(tw.TunewrightError, match=r"Cannot load a Network.*torch\.export\.export"):
        tw.load(models.Network())


@pytest.mark.slow
def test_an_upload_is_never_read_as_a_program(saved, torch, monkeypatch):
    monkeypatch.setattr(torch.export, "load", lambda *arguments: pytest.fail("The upload was unpickled."))
    for upload in (saved[2], saved[2].read_bytes()):
        with pytest.raises(tw.TunewrightError, match="ONNX"):
            load_upload(upload, name="network.pt2")


@pytest.mark.slow
def test_the_command_line_reads_a_program_that_returns_a_class_of_a_library(models, torch, tmp_path, monkeypatch):
    (tmp_path / "scores.py").write_text(
        "import dataclasses, torch\n"
        "@dataclasses.dataclass\n"
        "class Scores:\n"
        "    logits: torch.Tensor\n"
        "torch.export.register_dataclass(Scores, serialized_type_name='scores.Scores')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    from scores import Scores

    torch.export.save(models.export(lambda x: Scores(x + 1), torch.randn(3)), tmp_path / "scores.pt2")
    command = [sys.executable, "-m", "tunewright", "inspect", "scores.pt2"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "logits" in done.stdout


def test_without_pytorch_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr("tunewright.extras.find_spec", lambda name: None)
    with pytest.raises(tw.TunewrightError, match=r"pip install 'tunewright\[torch\]'"):
        tw.load("model.pt2")
