"""What Dynamo calls: one captured graph, compiled for each set of input shapes as it first comes."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from tunewright.errors import TunewrightError
from tunewright.torch_backend.specialized import Specialized

OPTIONS = ("threads", "db", "server", "token", "strict", "rules")


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> CapturedGraph:
    """`options` are passed on to `tunewright.compile`.

    All the work waits for the first call. An error then reaches the caller as it is, where Dynamo would wrap
    it or, if set to suppress errors, run the model eagerly.
    """
    reason = getattr(module, "compile_subgraph_reason", None)
    if reason and reason.graph_break:
        place = f" at {reason.user_stack[-1].filename}:{reason.user_stack[-1].lineno}" if reason.user_stack else ""
        warnings.warn(
            f"Dynamo breaks the graph{place}, so a part of the model runs in eager PyTorch, outside Tunewright. "
            "Pass fullgraph=True to torch.compile to see why.",
            stacklevel=2,
        )
    return CapturedGraph(module, {**(options or {}), **({"mode": mode} if mode else {})})


class CapturedGraph:
    def __init__(self, module: fx.GraphModule, options: Mapping[str, Any]) -> None:
        self.module, self.options = module, options
        placeholders = module.graph.find_nodes(op="placeholder")
        self.weights = [position for position, node in enumerate(placeholders) if _is_weight(node)]
        # Dynamo passes a Python float that varies as a rank-0 tensor.
        self.numbers = [position for position, node in enumerate(placeholders) if _is_wrapped_number(node)]
        # Its guards hold everything else about the inputs fixed, but the sizes that it has made symbolic.
        self.varying = [position for position, node in enumerate(placeholders) if _is_symbolic(node)]
        self.specialized: dict[Hashable, Specialized] = {}
        self.lock = threading.Lock()

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        numbers = {position: inputs[position].item() for position in self.numbers}
        key = (*map(repr, numbers.values()), *(_layout(inputs[position]) for position in self.varying))
        if key not in self.specialized:
            with self.lock:
                if key not in self.specialized:
                    self.specialized[key] = self.specialize(inputs, numbers)
        run = self.specialized[key]
        if torch.is_grad_enabled() and any(getattr(given, "requires_grad", False) for given in inputs):
            return run(inputs, _forbid_gradients)
        return run(inputs, None)

    def specialize(self, inputs: Sequence[Any], numbers: Mapping[int, Any]) -> Specialized:
        if unknown := [name for name in self.options if name not in OPTIONS]:
            raise TunewrightError(
                f"The tunewright backend does not take {', '.join(map(repr, unknown))}. "
                f"Its options are: {', '.join(OPTIONS)}."
            )
        for given in inputs:
            if isinstance(given, torch.Tensor) and (not given.is_cpu or given.layout != torch.strided):
                raise TunewrightError(
                    f"The tunewright backend takes dense tensors on the CPU, not {given.layout} on {given.device}. "
                    "Move the model and its inputs with .cpu() and .to_dense()."
                )
        return Specialized(self.module, inputs, numbers, self.weights, self.options)


def _layout(given: Any) -> Hashable:
    return (given.shape, given.stride()) if isinstance(given, torch.Tensor) else given


def _is_weight(node: fx.Node) -> bool:
    """Dynamo marks parameters, buffers and other tensors that a module holds as static."""
    is_static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type") is not None
    return is_static or isinstance(node.meta.get("example_value"), torch.nn.Parameter)


def _is_wrapped_number(node: fx.Node) -> bool:
    is_wrapped: bool = getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
    return is_wrapped and all(user.op == "call_method" and user.target == "item" for user in node.users)


def _is_symbolic(node: fx.Node) -> bool:
    example = node.meta.get("example_value")
    if not isinstance(example, torch.Tensor):
        return isinstance(example, torch.SymInt | torch.SymFloat | torch.SymBool | int | float)
    return any(isinstance(size, torch.SymInt) for size in (*example.shape, *example.stride()))


class _NoGradients(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, anchor: torch.Tensor, result: list[torch.Tensor]) -> torch.Tensor:
        return result[0]

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> None:
        raise TunewrightError("The tunewright backend is for inference, and has no gradients. Train without it.")


def _forbid_gradients(result: torch.Tensor) -> torch.Tensor:
    """A plain tensor would let training go on, with this part of the model silently left out."""
    return _NoGradients.apply(torch.empty((), requires_grad=True), [result]) if result.is_floating_point() else result
