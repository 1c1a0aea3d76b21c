"""The packages that the base install lacks, and the extras that bring them."""

from __future__ import annotations

from importlib.util import find_spec

from tunewright.errors import TunewrightError

EXTRAS = {
    **dict.fromkeys(("alembic", "flatbuffers", "onnx", "sqlalchemy", "tflite", "xgboost"), "tune"),
    **dict.fromkeys(("fastapi", "fastapi_offline", "prometheus_client", "starlette", "uvicorn"), "server"),
    "psycopg": "postgres",
    "onnxruntime": "bench",
    "torch": "torch",
}


def how_to_install(module: str) -> str:
    return f"This needs {module}. Install it with: pip install 'tunewright[{EXTRAS[module]}]'"


def require_installed(*modules: str) -> None:
    """Without importing them, which may take seconds."""
    for module in modules:
        if find_spec(module) is None:
            raise TunewrightError(how_to_install(module))
