"""PyTorch is imported by fixtures, so that collecting these tests costs nothing."""

import importlib
import importlib.util
import os

import pytest


def _imported(name, *packages):
    for package in packages:
        if importlib.util.find_spec(package) is None:
            give_up = pytest.fail if os.environ.get("TUNEWRIGHT_REQUIRE_TORCH") == "1" else pytest.skip
            give_up(f"{package} is not installed")
    return importlib.import_module(name)


@pytest.fixture
def torch():
    module = _imported("torch", "torch")
    module.manual_seed(0)
    return module


@pytest.fixture
def models(torch):
    return importlib.import_module("tests.frontends.pytorch.models")


@pytest.fixture
def cases(torch):
    return importlib.import_module("tests.frontends.pytorch.cases")


@pytest.fixture
def architectures(torch):
    return _imported("tests.frontends.pytorch.architectures", "transformers")
