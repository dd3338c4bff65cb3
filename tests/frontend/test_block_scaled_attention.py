"""Attention on MXFP8 operands equals attention on the values that they stand for."""

import torch

from cudnnc.frontends import cudnn

from .harness import FLOAT, Case, assert_close

DIM, SCALE = (1, 2, 64, 64), 0.125


def quantized(case, axis):
    """The elements, their scales in blocks of 32 along the axis, and the values of both together."""
    elements = torch.randn(DIM).to(torch.float8_e4m3fn)
    exponents = torch.randint(-2, 1, [size // 32 if own == axis else size for own, size in enumerate(DIM)])
    scales = case.input((exponents + 127).to(torch.uint8).view(torch.float8_e8m0fnu))
    return case.input(elements), scales, elements.double() * 2.0 ** exponents.repeat_interleave(32, axis)


def attention(q, k, v):
    scores = (SCALE * q @ k.mT).masked_fill(torch.ones(64, 64, dtype=torch.bool).triu(1), -torch.inf)
    return scores.softmax(-1) @ v, scores.logsumexp(-1, keepdim=True)


def test_forward():
    case = Case(cudnn.data_type.BFLOAT16)
    elements, scales, values = zip(*(quantized(case, axis) for axis in (3, 3, 2)), strict=True)
    o, stats, largest = case.graph.sdpa_mxfp8(
        *elements, *scales, attn_scale=SCALE, use_causal_mask=True, generate_stats=True
    )
    wanted, wanted_stats = attention(*values)
    for plan, results in case.outcomes(o, stats, largest).items():
        assert_close({plan: results[:1]}, wanted)
        torch.testing.assert_close(results[1].double(), wanted_stats, rtol=0.01, atol=0.01)
        torch.testing.assert_close(results[2].double().squeeze(), wanted.abs().max(), rtol=0.02, atol=0)


def test_backward():
    case = Case(cudnn.data_type.BFLOAT16)
    elements, scales, values = zip(*(quantized(case, 3) for _ in range(4)), strict=True)
    turned, turned_scales, _ = zip(*(quantized(case, 2) for _ in range(3)), strict=True)
    *leaves, loss = (value.requires_grad_() for value in values)
    o, stats = attention(*leaves)
    *gradients, dq_max, _, _ = case.graph.sdpa_mxfp8_backward(
        **dict(zip(("q", "k", "v", "dO"), elements, strict=True)),
        **dict(zip(("descale_q", "descale_k", "descale_v", "descale_dO"), scales, strict=True)),
        **dict(zip(("q_T", "k_T", "dO_T"), turned, strict=True)),
        **dict(zip(("descale_q_T", "descale_k_T", "descale_dO_T"), turned_scales, strict=True)),
        o_f16=case.input(o.detach().bfloat16()),
        dO_f16=case.input(loss.detach().bfloat16()),
        stats=case.input(stats.detach().float()),
        attn_scale=SCALE,
        use_causal_mask=True,
    )
    assert_close(case.outcomes(*gradients), *torch.autograd.grad(o, leaves, loss), ulps=8)
    assert dq_max.get_data_type() is FLOAT
