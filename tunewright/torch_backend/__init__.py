"""The backend of `torch.compile(model, backend="tunewright")`. PyTorch finds it through an entry point."""

from tunewright.torch_backend.dynamo import backend

__all__ = ["backend"]
