"""Symbolic sizes against plain integers, and the views' indices and strides against NumPy."""

import math
import operator

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from xdsl.ir import Block

from cudnnc.dialects import cudnn, sizes, text
from cudnnc.dialects.builder import GraphBuilder
from cudnnc.dialects.dtypes import F32
from cudnnc.dialects.sizes import Index, Symbol
from cudnnc.dialects.tensor import Tensor, TensorType

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

SYMBOLS = (Symbol("a", upper=12, hint=4), Symbol("b", 4, 4, 32, 8), Symbol("c", lower=0, upper=6, hint=2))
A, B, C = map(sizes.of, SYMBOLS)
INDICES = (sizes.of(Index("i", A)), sizes.of(Index("j", A * B)))
DIVISORS = (1, 2, 3, 4, 8, A, B, 2 * A, A * B, A + 1, B - 1, A + B)
OPERATIONS = [
    *((function, function) for function in (operator.add, operator.sub, operator.mul)),
    (sizes.maximum, max),
    (sizes.minimum, min),
]
DIVISIONS = [(operator.floordiv, operator.floordiv), (operator.mod, operator.mod)]


@st.composite
def points(draw):
    a, b, c = (draw(st.sampled_from(range(s.lower, s.upper + 1, s.divisor))) for s in SYMBOLS)
    return {"a": a, "b": b, "c": c, "i": draw(st.integers(0, a - 1)), "j": draw(st.integers(0, a * b - 1))}


def trees(*leaves):
    """Each is a size, or (symbolic function, plain function), left, right."""
    return st.recursive(
        st.sampled_from(leaves) | st.integers(-8, 8),
        lambda inner: (
            st.tuples(st.sampled_from(OPERATIONS), inner, inner)
            | st.tuples(st.sampled_from(DIVISIONS), inner, st.sampled_from(DIVISORS))
        ),
        max_leaves=6,
    )


TREES = trees(A, B, C, *INDICES)


def symbolic(tree):
    return tree[0][0](symbolic(tree[1]), symbolic(tree[2])) if isinstance(tree, tuple) else tree


def plain(tree, point):
    """Python reads the leaves' text, so that no code under test gives the expected value."""
    if isinstance(tree, tuple):
        return tree[0][1](plain(tree[1], point), plain(tree[2], point))
    return eval(str(tree), dict(point))


def evaluate(size, point):
    return sizes.substitute(size, lambda leaf: point.get(leaf.name))


@seeded
@given(TREES, points())
def test_arithmetic_agrees_with_integers(tree, point):
    assert evaluate(symbolic(tree), point) == plain(tree, point)


@seeded
@given(TREES, points())
def test_substitution_can_go_in_steps(tree, point):
    rest = evaluate(symbolic(tree), {name: point[name] for name in "bij"})
    assert {leaf.name for leaf in sizes.leaves(rest)} <= {"a", "c"}
    assert evaluate(rest, point) == plain(tree, point)


@seeded
@given(TREES, points())
def test_bounds_and_divisor_hold(tree, point):
    size, value = symbolic(tree), plain(tree, point)
    low, high = sizes.bounds(size)
    assert low <= value <= high
    assert math.gcd(value, sizes.divisor(size)) == sizes.divisor(size)


@seeded
@given(TREES, TREES, points())
def test_at_least_proves_nothing_false(left, right, point):
    assert plain(left, point) >= plain(right, point) or not sizes.at_least(symbolic(left), symbolic(right))


def test_at_least_proves_what_indexing_needs():
    i, j = INDICES
    assert sizes.at_least(A * B, A)
    assert sizes.at_least(A - 1, i)
    assert (j * A + i) // A == j
    assert (j * A + i) % A == i


@seeded
@given(TREES, st.sampled_from([1, 2, 4, 16]), points())
def test_round_up(tree, multiple, point):
    assert evaluate(sizes.round_up(symbolic(tree), multiple), point) == -(-plain(tree, point) // multiple) * multiple


@seeded
@given(TREES, TREES, TREES)
def test_equal_polynomials_have_one_form(first, second, third):
    x, y, z = map(symbolic, (first, second, third))
    assert (x + y) * z == z * y + x * z
    assert x + y - x == y


@seeded
@given(trees(A, B, C))
def test_sizes_parse_as_they_print(tree):
    size = symbolic(tree)
    symbols = ", ".join(
        f"{s} {{divisor = {s.divisor}, lower = {s.lower}, upper = {s.upper}, hint = {s.hint}}}" for s in SYMBOLS
    )
    module = text.parse(f"cudnn.graph @main<{symbols}>(%size: !cudnn.size<{size}>) {{ cudnn.return() }}")
    assert cudnn.function_of(module).block.args[0].type.data == size


def view(kind, source, **params):
    block = Block(arg_types=[TensorType(Tensor(tuple(source), F32))])
    return GraphBuilder(block).op(kind, block.args[0], **params).owner


@st.composite
def reshapes(draw, factors=(1, 2, 3, 4)):
    """Two shapes with the same elements."""
    chosen = draw(st.lists(st.sampled_from(factors), max_size=4))

    def grouped(order):
        shape = []
        for factor in order:
            shape.append(shape.pop() * factor if shape and draw(st.booleans()) else factor)
        return tuple(shape)

    return grouped(chosen), grouped(draw(st.permutations(chosen)))


@st.composite
def addresses(draw, shape):
    """An array in any axis order, with or without gaps, whose elements are their own offsets."""
    order = draw(st.permutations(range(len(shape))))
    padded = [shape[axis] + draw(st.sampled_from([0, 0, 1])) for axis in order]
    memory = np.arange(math.prod(padded)).reshape(padded).transpose([order.index(a) for a in range(len(shape))])
    return memory[(*map(slice, shape), ...)]


def strides_of(array):
    return tuple(stride // array.itemsize for stride in array.strides)


def addresses_under(shape, strides):
    return [sizes.dot(index, strides) for index in np.ndindex(shape)]


@seeded
@given(reshapes())
def test_reshape_indices(shapes):
    old, new = shapes
    op = view(cudnn.ReshapeOp, old, shape=new)
    assert [op.source_index(index) for index in np.ndindex(new)] == list(np.ndindex(old))
    assert [op.result_index(index) for index in np.ndindex(old)] == list(np.ndindex(new))


@seeded
@given(reshapes((1, 2, 3, A, B)), points(), st.data())
def test_symbolic_reshape_indices(shapes, point, data):
    old, new = ([evaluate(size, point) for size in shape] for shape in shapes)
    position = [data.draw(st.integers(0, size - 1)) for size in new]
    index = tuple(sizes.of(Index(f"p{axis}", size)) for axis, size in enumerate(shapes[1]))
    found = view(cudnn.ReshapeOp, shapes[0], shape=shapes[1]).source_index(index)
    point = point | {f"p{axis}": value for axis, value in enumerate(position)}
    expected = np.unravel_index(np.ravel_multi_index(position, new), old) if new else ()
    assert tuple(evaluate(size, point) for size in found) == expected


@seeded
@given(reshapes(), st.data())
def test_reshape_has_strides_exactly_when_numpy_makes_no_copy(shapes, data):
    old, new = shapes
    source = data.draw(addresses(old))
    result = source.reshape(new)
    strides = view(cudnn.ReshapeOp, old, shape=new).result_strides(strides_of(source))
    assert strides == view(cudnn.ReshapeOp, new, shape=old).source_strides(strides_of(source))
    assert (strides is not None) == np.shares_memory(source, result)
    assert strides is None or addresses_under(new, strides) == list(result.flat)


@seeded
@given(st.lists(st.integers(1, 3), max_size=4).map(tuple), st.data())
def test_permute(shape, data):
    order = tuple(data.draw(st.permutations(range(len(shape)))))
    source = data.draw(addresses(shape))
    result = source.transpose(order)
    op = view(cudnn.PermuteOp, shape, order=order)
    assert op.output.shape == result.shape
    assert op.result_strides(strides_of(source)) == strides_of(result)
    assert op.source_strides(strides_of(result)) == strides_of(source)
    assert [source[op.source_index(index)] for index in np.ndindex(result.shape)] == list(result.flat)
    assert [result[op.result_index(index)] for index in np.ndindex(shape)] == list(source.flat)
