"""Random programs of several blocks, and random sequences of primitives, both drawn from a seeded generator."""

import contextlib
import math

from tunewright import ir
from tunewright.errors import ScheduleError
from tunewright.scheduler import Schedule

# Units, primes, and the vector widths with their neighbours.
EXTENTS = [1, 1, 2, 3, 3, 4, 5, 7, 8, 9, 13, 15, 16, 17, 31, 33]
MAX_ELEMENTS = 20_000


class _Builder:
    def __init__(self, rng):
        self.rng, self.inputs = rng, []
        self.dtype = rng.choice(["float32"] * 6 + ["float64", "int32", "uint8"])

    def extent(self):
        return 0 if self.rng.random() < 0.01 else self.rng.choice(EXTENTS)

    def input(self, shape, dtype=None):
        constant = self.rng.random() < 0.4
        self.inputs.append(ir.placeholder(shape, dtype or self.dtype, f"in{len(self.inputs)}", constant=constant))
        return self.inputs[-1]

    def along(self, x, change, extent, name):
        """A tensor that differs from `x` along one random axis: `change(read, index, old extent)` is its element."""
        axis = self.rng.randrange(x.rank)
        shape = (*x.shape[:axis], extent(x.shape[axis]), *x.shape[axis + 1 :])
        return ir.compute(
            shape, lambda *i: change(lambda j: x[(*i[:axis], j, *i[axis + 1 :])], i[axis], x.shape[axis]), name
        )

    def unary(self, x):
        functions = [lambda v: v * 2, lambda v: v + 1, lambda v: ir.maximum(v, 1), lambda v: ir.select(v < 1, v, 3)]
        if self.dtype == "float32":
            functions.append(lambda v: ir.call("tanh", v))
        function = self.rng.choice(functions)
        return ir.compute(x.shape, lambda *i: function(x[i]), "unary")

    def broadcast(self, x):
        kept = [axis for axis in range(x.rank) if self.rng.random() < 0.6]
        other = self.input([x.shape[axis] for axis in kept])
        return ir.compute(x.shape, lambda *i: x[i] + other[[i[axis] for axis in kept]], "broadcast")

    def scalar(self, x):
        three = ir.compute((), lambda: ir.const(3, self.dtype), "three")
        return ir.compute(x.shape, lambda *i: x[i] * three[()], "scaled")

    def position(self, x):
        return ir.compute(x.shape, lambda *i: x[i] + ir.index_value(sum(i) % 3).astype(self.dtype), "position")

    def transpose(self, x):
        order = self.rng.sample(range(x.rank), x.rank)
        shape = [x.shape[axis] for axis in order]
        return ir.compute(shape, lambda *i: x[[i[order.index(axis)] for axis in range(x.rank)]], "transpose")

    def reshape(self, x):
        first = self.rng.choice([n for n in range(1, 34) if x.size % n == 0])
        shape = (first, x.size // first)
        return ir.compute(shape, lambda *i: x[ir.unflatten_index(ir.flatten_index(i, shape), x.shape)], "reshape")

    def pad(self, x):
        before, after = self.rng.randrange(3), self.rng.randrange(3)
        return self.along(
            x,
            lambda read, i, n: ir.when(i.within(before, n + before), read(i - before), 1),
            lambda n: n + before + after,
            "pad",
        )

    def crop(self, x):
        step, start = self.rng.choice([1, 1, 2, 5]), self.rng.randrange(2)
        return self.along(x, lambda read, i, n: read(i * step + start), lambda n: len(range(start, n, step)), "crop")

    def flip(self, x):
        return self.along(x, lambda read, i, n: read(n - 1 - i), lambda n: n, "flip")

    def repeat(self, x):
        return self.along(x, lambda read, i, n: read(i // 2), lambda n: 2 * n, "repeat")

    def concatenate(self, x):
        return self.along(
            x, lambda read, i, n: ir.when(i < n, read(i), read(i - n) * 2), lambda n: 2 * n, "concatenate"
        )

    def gather(self, x):
        if min(x.shape) < 2:
            return self.unary(x)
        count = self.extent()
        indices = self.input([count], "int64")
        return self.along(x, lambda read, i, n: read(ir.lookup(indices[i] * (n - 1), n)), lambda n: count, "gather")

    def window(self, x):
        taps, step = self.rng.choice([2, 3]), self.rng.choice([1, 1, 2])
        k = ir.reduce_axis(taps)
        weights = self.input([taps]) if self.rng.random() < 0.5 else None

        def element(read, i, n):
            return ir.sum_over(read(i * step + k) * weights[k], k) if weights else ir.max_over(read(i * step + k), k)

        return self.along(x, element, lambda n: len(range(0, n - taps + 1, step)), "window")

    def reduce(self, x):
        reduced = {axis: ir.reduce_axis(x.shape[axis]) for axis in range(x.rank) if self.rng.random() < 0.5}
        kept = [axis for axis in range(x.rank) if axis not in reduced]
        reducer = self.rng.choice(["sum", "sum", "max", "min"])

        def element(*i):
            indices = reduced | dict(zip(kept, i, strict=True))
            return ir.reduce_over(reducer, x[[indices[axis] for axis in range(x.rank)]], list(reduced.values()))

        return ir.compute([x.shape[axis] for axis in kept], element, "reduce")

    def normalise(self, x):
        axis = self.rng.randrange(x.rank)
        k = ir.reduce_axis(x.shape[axis])
        shape = x.shape[:axis] + x.shape[axis + 1 :]
        top = ir.compute(shape, lambda *i: ir.max_over(x[(*i[:axis], k, *i[axis:])], k), "top")
        return ir.compute(x.shape, lambda *i: top[i[:axis] + i[axis + 1 :]] - x[i], "normalise")

    def contract(self, x):
        axis, columns = self.rng.randrange(x.rank), self.extent()
        k, is_transposed = ir.reduce_axis(x.shape[axis]), self.rng.random() < 0.3
        w = self.input((columns, x.shape[axis]) if is_transposed else (x.shape[axis], columns))

        def element(*i):
            weight = w[i[axis], k] if is_transposed else w[k, i[axis]]
            return ir.sum_over(x[(*i[:axis], k, *i[axis + 1 :])] * weight, k)

        return ir.compute((*x.shape[:axis], columns, *x.shape[axis + 1 :]), element, "contract")

    def running(self, x):
        return ir.scan(x.shape, lambda *i: x[i], self.rng.randrange(x.rank), self.rng.choice(["sum", "max"]), "running")


def random_program(rng):
    builder = _Builder(rng)
    any_rank = [builder.unary, builder.broadcast, builder.scalar, builder.position, builder.transpose, builder.reshape]
    ranked = [builder.pad, builder.crop, builder.flip, builder.repeat, builder.concatenate, builder.gather]
    ranked += [builder.window, builder.reduce, builder.normalise, builder.running] + [builder.contract] * 4
    tensors = [builder.input([builder.extent() for _ in range(rng.choice([0, 1, 2, 2, 2, 3, 3]))])]
    for _ in range(rng.randint(1, 5)):
        last = tensors[-1]
        twins = [tensor for tensor in tensors[:-1] if tensor.shape == last.shape]
        if twins and rng.random() < 0.3:
            result = ir.compute(last.shape, lambda *i, a=last, b=rng.choice(twins): a[i] + b[i], "residual")  # noqa: B008
        else:
            result = rng.choice(any_rank + ranked * (last.rank > 0))(last)
        if result.size <= MAX_ELEMENTS or len(tensors) == 1:
            tensors.append(result)
    outputs = [tensor for tensor in tensors[1:-1] if rng.random() < 0.1] + [tensors[-1]]
    return ir.build_program(builder.inputs, outputs)


def random_schedule(program, rng, attempts=25):
    """Primitives with random arguments. Most are refused, and whatever is accepted must be right."""
    schedule = Schedule(program)
    for _ in range(attempts):
        with contextlib.suppress(ScheduleError):
            _random_step(schedule, rng)
    return schedule


def _random_step(schedule, rng):
    block = rng.choice(schedule.blocks())
    loops = schedule.get_loops(block)
    stage = schedule.block(block).stage
    action = rng.choice(
        ["split"] * 5 + ["reorder", "compute_at", "reverse_compute_at", "vectorize"] * 3
        + ["fuse", "parallel", "unroll", "compute_inline", "reverse_compute_inline", "cache_read", "cache_write"]
        + ["rfactor", "transform_layout", "merge_axes"]
    )  # fmt: skip
    if action == "merge_axes":
        schedule.merge_axes()
    elif action in ("compute_inline", "reverse_compute_inline", "cache_write"):
        getattr(schedule, action)(block)
    elif action == "cache_read":
        schedule.cache_read(block, rng.randrange(2))
    elif action == "transform_layout":
        tiles = [rng.choice([0, 0, 3, 8]) for _ in stage.spatial]
        pieces = len(tiles) + sum(map(bool, tiles))
        schedule.transform_layout(block, rng.sample(range(pieces), pieces), tiles)
    elif not loops:
        return
    elif action in ("compute_at", "reverse_compute_at"):
        if others := schedule.producers(block) if action == "compute_at" else schedule.consumers(block):
            getattr(schedule, action)(rng.choice(others), rng.choice(loops))
    elif action == "split":
        factors = [rng.choice([1, 2, 3, 4, 6, 8, 16]) for _ in range(rng.choice([1, 1, 2]))]
        factors.insert(rng.choice([0, 0, len(factors)]), None)
        if math.prod(loop.extent for loop in schedule.loops_around(block)) < 30 * MAX_ELEMENTS:
            schedule.split(rng.choice(loops), factors)
    elif action == "reorder":
        schedule.reorder(rng.sample(loops, rng.randint(1, len(loops))))
    elif action == "fuse":
        start = rng.randrange(len(loops))
        schedule.fuse(loops[start : start + rng.choice([2, 3])])
    elif action in ("vectorize", "unroll"):
        loop = loops[-1] if action == "vectorize" else rng.choice(loops[-3:])
        static = [
            math.prod(outer.extent for outer in around if outer.kind in ("unrolled", "vectorized"))
            for _, around in schedule.program.walk()
        ]
        if max(static) * schedule.loop(loop).extent <= 256:
            getattr(schedule, action)(loop)
    else:
        getattr(schedule, action)(rng.choice(loops))
