"""A captured graph for one set of input shapes. It takes the way of an exported program, and so finds its records."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef

from tunewright.api import compiling
from tunewright.errors import TunewrightError
from tunewright.executable import Executable
from tunewright.executable.executable import numpy_dtype
from tunewright.frontends.pytorch import decompose, import_core
from tunewright.frontends.pytorch.program import first_line
from tunewright.ir import Array
from tunewright.torch_backend.weights import PackedModels


class View(NamedTuple):
    """A result that shares the memory of an input, or of another result. `offset` counts from that one's start."""

    of_input: bool
    base: int
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int


class Specialized:
    def __init__(
        self,
        module: fx.GraphModule,
        inputs: Sequence[Any],
        numbers: Mapping[int, Any],
        weights: Sequence[int],
        options: Mapping[str, Any],
    ) -> None:
        positions = [n for n, given in enumerate(inputs) if isinstance(given, torch.Tensor) and n not in numbers]
        program = _exported(_with_numbers_fixed(module, inputs, numbers), [inputs[n] for n in positions])
        self.core, self.options = decompose(program), options
        placeholders = self.core.signature.user_inputs
        position_of = dict(zip(placeholders, positions, strict=True))
        specs = self.core.signature.output_specs
        self.changed = {n: position_of[spec.target] for n, spec in enumerate(specs) if spec.target in position_of}
        # A buffer that the model itself changes is no constant.
        fixed = set(weights).difference(self.changed.values())
        self.weights = {name: position for name, position in position_of.items() if position in fixed}
        self.inputs = {name: position for name, position in position_of.items() if position not in fixed}
        self.captured = {
            spec.arg.name: (program.state_dict | program.constants)[spec.target]
            for spec in self.core.signature.input_specs
            if spec.arg.name not in position_of and spec.target
        }

        # Before decomposing, a result that was changed in place is still the tensor that it was.
        sources = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")[-len(positions) :]]
        self.examples = fx.map_arg(program.graph.output_node().args[0], lambda node: node.meta["val"])
        self.views = _views(dict(zip(positions, sources, strict=False)), self.examples)
        returned = [n for n, spec in enumerate(specs) if spec.kind.name == "USER_OUTPUT"]
        self.computed = {
            n: place
            for place, (n, example) in enumerate(zip(returned, self.examples, strict=True))
            if place not in self.views and isinstance(example, torch.Tensor | torch.SymInt | torch.SymFloat)
        }
        self.models = PackedModels(self.compile)

    def compile(self, weights: Sequence[torch.Tensor]) -> Executable:
        constants = self.captured | dict(zip(self.weights, weights, strict=True))
        graph = import_core(self.core, constants, "torch.compile", [*self.changed, *self.computed])
        return compiling.compile(graph, **self.options)

    def __call__(self, inputs: Sequence[Any], finish: Callable[[torch.Tensor], torch.Tensor] | None) -> list[Any]:
        results = list(self.examples)
        if self.changed or self.computed:
            self.require_apart(inputs)
            model = self.models.get([inputs[position] for position in self.weights.values()])
            arrays = model.run({name: _shared_array(inputs[position]) for name, position in self.inputs.items()})
            for position, array in zip(self.changed.values(), arrays, strict=False):
                with torch.no_grad():
                    inputs[position].copy_(_shared_tensor(array))
            for place, array in zip(self.computed.values(), arrays[len(self.changed) :], strict=True):
                if not isinstance(results[place], torch.Tensor):
                    results[place] = array.item()
                else:
                    results[place] = finish(_shared_tensor(array)) if finish else _shared_tensor(array)
        for place, view in self.views.items():
            base = (inputs if view.of_input else results)[view.base]
            results[place] = base.as_strided(view.shape, view.strides, base.storage_offset() + view.offset)
        return results

    def require_apart(self, inputs: Sequence[Any]) -> None:
        for position in self.changed.values():
            memory = inputs[position].untyped_storage().data_ptr()
            others = [inputs[n] for n in (*self.inputs.values(), *self.weights.values()) if n != position]
            if memory and any(other.untyped_storage().data_ptr() == memory for other in others):
                raise TunewrightError(
                    "The model changes an input that shares its memory with another input. Pass a clone of one."
                )


def _with_numbers_fixed(module: fx.GraphModule, inputs: Sequence[Any], numbers: Mapping[int, Any]) -> fx.GraphModule:
    """The graph with only its tensors left as inputs."""
    graph, copies = fx.Graph(), dict[fx.Node, Any]()
    for position, (node, given) in enumerate(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True)):
        if position in numbers:
            copies |= dict.fromkeys((node, *node.users), numbers[position])
        else:
            copies[node] = graph.placeholder(node.name) if isinstance(given, torch.Tensor) else given
    graph.output(graph.graph_copy(module.graph, copies))
    for node in graph.nodes:
        # The rest describes symbolic sizes, which are gone.
        node.meta = {key: node.meta[key] for key in ("nn_module_stack", "stack_trace") if key in node.meta}
    return fx.GraphModule(module, graph)


def _exported(module: fx.GraphModule, tensors: Sequence[torch.Tensor]) -> torch.export.ExportedProgram:
    """Traced on tensors that are never touched, so that the program keeps none of the caller's alive."""
    try:
        with torch.inference_mode(False), torch.no_grad():
            blanks = tuple(torch.empty_strided(given.shape, given.stride(), dtype=given.dtype) for given in tensors)
            return torch.export.export(module, blanks, strict=False)
    except Exception as error:  # its errors share no narrower base class
        raise TunewrightError(f"PyTorch cannot export the graph that Dynamo captured: {first_line(error)}") from error


def _views(inputs: Mapping[int, torch.Tensor], results: Sequence[Any]) -> dict[int, View]:
    """Code after a graph break may write through one result and expect to see it in another."""
    tensors = {
        place: result
        for place, result in enumerate(results)
        if isinstance(result, torch.Tensor) and all(isinstance(size, int) for size in result.shape)
    }
    bases = {StorageWeakRef(given.untyped_storage()): (True, position, given) for position, given in inputs.items()}
    for place, result in tensors.items():
        if result.is_contiguous() and result.nbytes == result.untyped_storage().nbytes():
            bases.setdefault(StorageWeakRef(result.untyped_storage()), (False, place, result))
    views = {}
    for place, result in tensors.items():
        of_input, number, base = bases.get(StorageWeakRef(result.untyped_storage()), (False, place, result))
        if (of_input or number != place) and base.dtype == result.dtype:
            views[place] = View(of_input, number, result.shape, result.stride(), result.storage_offset())
    return views


def _shared_array(tensor: torch.Tensor) -> Array:
    is_bfloat16 = tensor.dtype == torch.bfloat16
    array: Array = (tensor.detach().view(torch.int16) if is_bfloat16 else tensor).numpy(force=True)
    return array.view(numpy_dtype("bfloat16")) if is_bfloat16 else array


def _shared_tensor(array: Array) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
