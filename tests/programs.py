"""Small programs that many tests start from."""

from tunewright import ir


def matmul(m, n, k, *, constant=False, dtype="float32"):
    a = ir.placeholder((m, k), dtype, "a")
    b = ir.placeholder((k, n), dtype, "b", constant=constant)
    r = ir.reduce_axis(k)
    return ir.build_program([a, b], [ir.compute((m, n), lambda i, j: ir.sum_over(a[i, r] * b[r, j], r), "c")])


def chain(shape, *, both_outputs=False):
    """b = 2a, and c = b + 1."""
    a = ir.placeholder(shape, name="a")
    b = ir.compute(shape, lambda *i: a[i] * 2, "b")
    c = ir.compute(shape, lambda *i: b[i] + 1, "c")
    return ir.build_program([a], [b, c] if both_outputs else [c])


def row_sums(rows, columns):
    a = ir.placeholder((rows, columns), name="a")
    k = ir.reduce_axis(columns)
    return ir.build_program([a], [ir.compute((rows,), lambda i: ir.sum_over(a[i, k], k), "sums")])


def elementwise(function, *dtypes, length):
    inputs = [ir.placeholder((length,), dtype, f"x{number}") for number, dtype in enumerate(dtypes)]
    return ir.build_program(inputs, [ir.compute((length,), lambda i: function(*(x[i] for x in inputs)), "y")])
