"""The index algebra against brute force."""

import itertools
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tunewright.errors import ProgramError
from tunewright.ir.bounds import lower_bound, sweep, upper_bound
from tunewright.ir.index import Quotient, Var, as_index, flatten_index, unflatten_index

VARIABLES = [Var("x", 7), Var("y", 4), Var("z", 1), Var("w", 9)]
POINTS = [
    dict(zip(VARIABLES, point, strict=True)) for point in itertools.product(*(range(v.extent) for v in VARIABLES))
]

formulas = st.recursive(
    st.sampled_from(VARIABLES) | st.integers(-9, 9),
    lambda inner: (
        st.tuples(st.sampled_from([operator.add, operator.sub]), inner, inner)
        | st.tuples(st.just(operator.mul), inner, st.sampled_from([-4, -1, 0, 2, 3, 4, 8, 12]))
        | st.tuples(st.sampled_from([operator.floordiv, operator.mod]), inner, st.sampled_from([1, 2, 3, 4, 8, 12]))
    ),
    max_leaves=8,
)


def apply(formula, values):
    if isinstance(formula, tuple):
        operation, first, second = formula
        return operation(apply(first, values), apply(second, values))
    return values.get(formula, formula)


def index_of(formula):
    return as_index(apply(formula, {var: var.index for var in VARIABLES}))


def value_of(index, point):
    def atom_value(atom):
        if isinstance(atom, Var):
            return point[atom]
        return divmod(value_of(atom.dividend, point), atom.divisor)[0 if isinstance(atom, Quotient) else 1]

    return index.constant + sum(factor * atom_value(atom) for atom, factor in index.terms.items())


@settings(max_examples=300)
@given(formulas)
def test_the_normal_form_keeps_the_value_and_bounds_it(formula):
    index = index_of(formula)
    for point in POINTS:
        assert index.low <= value_of(index, point) == apply(formula, point) <= index.high


@settings(max_examples=150)
@given(formulas, formulas)
def test_substitution_keeps_the_value(formula, inner):
    x = VARIABLES[0]
    substituted = index_of(formula).substitute({x: index_of(inner) % x.extent})
    for point in POINTS:
        assert value_of(substituted, point) == apply(formula, {**point, x: apply(inner, point) % x.extent})


@settings(max_examples=200)
@given(formulas, st.lists(formulas, max_size=3))
def test_bounds_under_facts_hold_wherever_the_facts_do(formula, facts):
    index, known = index_of(formula), [index_of(fact) for fact in facts]
    low, high = lower_bound(index, known), upper_bound(index, known)
    for point in POINTS:
        if all(apply(fact, point) >= 0 for fact in facts):
            assert low <= apply(formula, point) <= high


@settings(max_examples=200)
@given(formulas, st.sets(st.sampled_from(VARIABLES)))
def test_a_swept_span_holds_every_value(formula, moving):
    span = sweep(index_of(formula), moving)
    assert span.base.variables.isdisjoint(moving)
    for point in POINTS:
        assert 0 <= apply(formula, point) - value_of(span.base, point) < span.extent


@pytest.mark.parametrize(
    "formula",
    [
        (operator.sub, VARIABLES[1], (operator.mod, VARIABLES[0], 2)),
        (operator.floordiv, (operator.sub, VARIABLES[1], VARIABLES[0]), 3),
    ],
)
def test_negative_parts_round_down_and_are_bounded_tightly(formula):
    index, values = index_of(formula), [apply(formula, point) for point in POINTS]
    assert [value_of(index, point) for point in POINTS] == values
    assert (index.low, index.high) == (min(values), max(values))


def test_a_tile_is_swept_tightly():
    outer, inner, tap = Var("outer", 10), Var("inner", 6), Var("tap", 3)
    span = sweep(outer.index * 6 + inner.index + tap.index - 1, {inner, tap})
    assert (span.base, span.extent) == (outer.index * 6 - 1, 8)


def test_division_undoes_a_split_and_flattening_undoes_division():
    outer, inner, flat = Var("outer", 5).index, Var("inner", 16).index, Var("flat", 60).index
    assert ((outer * 16 + inner) // 16, (outer * 16 + inner) % 16) == (outer, inner)
    assert flatten_index(unflatten_index(flat, (3, 4, 5)), (3, 4, 5)) == flat


@pytest.mark.parametrize(
    "misuse", [lambda i: i * i, lambda i: i // 0, lambda i: i % -2, lambda i: i + 0.5, lambda i: 0 <= i < 3]
)
def test_what_has_no_normal_form_is_refused(misuse):
    with pytest.raises(ProgramError):
        misuse(Var("i", 8).index)
