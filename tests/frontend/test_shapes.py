"""Operations that move elements, and rotary embeddings."""

import pytest
import torch

from cudnnc.frontends import cudnn

from .checks import UNSUPPORTED, assert_refused, channels_last, check, check_exactly, column_major, integers, normal
from .harness import Case

LOGICAL = cudnn.reshape_mode.LOGICAL


@pytest.mark.parametrize(
    ("x", "dim", "stride"),
    [
        (((2, 8, 3, 4), (96, 1, 32, 8)), (2, 12, 8), (96, 8, 1)),
        (((4, 6), (6, 1)), (2, 3, 4), None),
        (((2, 3, 4), (40, 10, 2)), (2, 4, 3), (40, 2, 10)),
        (((2, 3, 4), (40, 10, 2)), (2, 3, 1, 4), (40, 10, 1, 2)),
    ],
    ids=["channels last to rows", "to the default strides", "a transpose with gaps", "one more axis with gaps"],
)
def test_a_view_reads_the_same_memory(x, dim, stride):
    case, memory = Case(), normal(192)
    result = case.graph.reshape(case.input(memory.as_strided(*x)), out_dims=dim).set_stride(stride or [])
    check_exactly(case, {result: memory.as_strided(dim, stride or (12, 1, 3))})


def test_a_logical_reshape_ignores_the_layouts():
    case, x = Case(), channels_last(normal(2, 8, 3, 4))[:, :6]
    check_exactly(case, {case.graph.reshape(case.input(x), LOGICAL, out_dims=[4, 9, 4]): x.reshape(4, 9, 4)})


def test_a_view_of_a_virtual_tensor_follows_its_inferred_strides():
    case, x = Case(), channels_last(normal(2, 8, 3, 4))
    flat = case.graph.reshape(case.graph.neg(case.input(x)), out_dims=[24, 8]).set_stride([8, 1])
    check_exactly(case, {case.graph.abs(flat): x.permute(0, 2, 3, 1).reshape(24, 8).abs()})


@pytest.mark.parametrize(
    "cuts",
    [(slice(1, 3), slice(None), slice(1, None, 3)), (slice(-3, 100), slice(None, -1, 2))],
    ids=["steps", "from the end"],
)
def test_a_slice_keeps_its_dtype_and_its_gaps(cuts):
    case, x = Case(), integers(4, 5, 16, low=-(2**31), high=2**31, dtype=torch.int32)
    result = case.graph.slice(case.input(x), cuts)
    check_exactly(case, {result: x[cuts]})
    assert (result.get_stride(), result.get_data_type()) == (list(x[cuts].stride()), cudnn.data_type.INT32)


def test_a_matmul_reads_a_slice_and_a_transpose():
    case, a, b = Case(), normal(3, 16, 32), normal(2, 24, 32)
    left, right = case.graph.slice(case.input(a), [slice(1, 3)]), case.graph.transpose(case.input(b), [0, 2, 1])
    check(case, {case.graph.matmul(left, right): a[1:].double() @ b.double().mT})


def test_a_transpose_moves_every_float8():
    case, x = Case(), torch.arange(256, dtype=torch.uint8).view(torch.float8_e5m2).view(2, 8, 16)
    source = case.input(x)
    inferred, packed = (case.graph.transpose(source, [2, 0, 1]) for _ in range(2))
    packed.set_dim([16, 2, 8]).set_stride([16, 8, 1])
    check_exactly(case, dict.fromkeys((inferred, packed), x.double().permute(2, 0, 1)))
    assert inferred.get_stride() == [1, 128, 16]


def test_channels_concatenate_in_the_first_parts_order():
    case, parts = Case(), [channels_last(normal(2, 8, 3, 3)), normal(2, 16, 3, 3), normal(2, 8, 3, 3)]
    result = case.graph.concatenate(1, 0, inputs=[*map(case.input, parts)])
    check_exactly(case, {result: torch.cat(parts, 1)})
    assert result.get_stride() == [288, 1, 96, 32]


def test_many_parts_of_several_dtypes_concatenate():
    case = Case(torch.float32)
    parts = [normal(3, 1), integers(3, 2, low=-(10**6), high=10**6, dtype=torch.int32), column_major(normal(3, 3))]
    result = case.graph.concatenate(-1, inputs=[*map(case.input, parts)] * 6)
    check_exactly(case, {result: torch.cat([part.double() for part in parts] * 6, -1)})


def rotated(x, angles, scale):
    """Each pair is a complex number."""
    kept, low, high = x.split([x.shape[-1] - 2 * angles.shape[-1], *[angles.shape[-1]] * 2], -1)
    turned = torch.complex(low, high) * torch.exp(1j * angles.double())
    return torch.cat([kept, turned.real, turned.imag], -1) * scale


@pytest.mark.parametrize("builder", ["rope", "rope_backward"])
@pytest.mark.parametrize(("rope_dim", "scale", "positions"), [(0, 1.0, 6), (16, 0.5, 10)], ids=["whole", "partial"])
def test_rope(builder, rope_dim, scale, positions):
    case, x, angles = Case(), normal(2, 6, 3, 48).transpose(1, 2), torch.rand(positions, (rope_dim or 48) // 2) * 100
    freqs = case.input(angles.repeat(1, 2).view(positions, 1, 1, -1))
    result = getattr(case.graph, builder)(case.input(x), freqs, scale, rope_dim)
    leaf = x.double().requires_grad_()
    wanted = rotated(leaf, angles[:6], scale)
    check(case, {result: wanted if builder == "rope" else torch.autograd.grad(wanted, leaf, x.double())[0]})
    assert result.get_stride() == list(x.stride())


NAME = {"name": "culprit"}
BAD_INPUT = {
    "the elements of": lambda g, t: g.reshape(t(4, 6), out_dims=[5, 5], **NAME),
    "cannot be inferred": lambda g, t: g.reshape(t(4, 6), **NAME),
    "up to 1 axes": lambda g, t: g.slice(t(4), [slice(1), slice(1)], **NAME),
    "'slice_strides' must be": lambda g, t: g.slice(t(4), [slice(None, None, -1)], **NAME),
    "distinct": lambda g, t: g.transpose(t(4, 6), [0, 0], **NAME),
    "may differ only on axis 0": lambda g, t: g.concatenate(0, inputs=[t(4, 6), t(4, 5)], **NAME),
    "'axis' must lie": lambda g, t: g.concatenate(-3, inputs=[t(4, 6)], **NAME),
    "is missing": lambda g, t: g.concatenate(0, inputs=[], **NAME),
    "rank 4": lambda g, t: g.rope(t(4, 8), t(4, 1, 1, 8), **NAME),
    "'rope_dim' must be even": lambda g, t: g.rope(t(1, 2, 4, 8), t(4, 1, 1, 8), rope_dim=10, **NAME),
    "'FREQS' must be": lambda g, t: g.rope(t(1, 2, 4, 8), t(3, 1, 1, 8), **NAME),
}


@pytest.mark.parametrize("words", BAD_INPUT)
def test_bad_input_names_the_node(words):
    assert_refused(BAD_INPUT[words], ValueError, words)


def test_a_view_across_gaps_is_declined():
    assert_refused(lambda g, t: g.reshape(t(4, 6, stride=[8, 1]), out_dims=[24], **NAME), UNSUPPORTED, "use LOGICAL")
