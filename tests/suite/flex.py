"""`flex_attention`, against the same mods applied to stored scores."""

import math
from functools import partial

import torch
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, create_block_mask, flex_attention

from .attention import qkv
from .cases import F16, F32, case, rand


def causal(b, h, i, j):
    return j <= i


def by_stored_scores(q, k, v, score_mod=None, mask_mod=None, scale=None):
    """The result and its log-sum-exp, with eager flex's precision. A row that sees no key gives 0 and -inf."""
    wide = torch.promote_types(q.dtype, F32)
    k, v = (tensor.repeat_interleave(q.shape[1] // k.shape[1], 1) for tensor in (k, v))
    scores = q.to(wide) @ k.to(wide).mT * (q.shape[3] ** -0.5 if scale is None else scale)
    where = [torch.arange(n, device=q.device).view(-1, *[1] * (3 - axis)) for axis, n in enumerate(scores.shape)]
    scores = score_mod(scores, *where).to(wide).expand(scores.shape) if score_mod else scores
    scores = scores.masked_fill(~mask_mod(*where), -math.inf) if mask_mod else scores
    return torch._safe_softmax(scores, -1).to(q.dtype) @ v, scores.logsumexp(-1)


def tables_of(mask_mod, queries, keys, batch=None, heads=None, block=128):
    """The lists of a BlockMask, as tensors that a case can take and that move to its device."""
    return create_block_mask(mask_mod, batch, heads, queries, keys, "cpu", block).as_tuple()[2:6]


def attend(q, k, v, *tables, score_mod=None, mask_mod=None, scale=None, block=128, lse=False):
    """Without `tables`, the BlockMask is made inside the compiled function."""
    if torch.compiler.is_compiling():
        lengths, mask = (q.shape[2], k.shape[2]), None
        if tables:
            mask = BlockMask(lengths, *tables, None, None, None, None, (block, block), mask_mod)
        elif mask_mod:
            mask = create_block_mask(mask_mod, q.shape[0], q.shape[1], *lengths, q.device, block)
        out, aux = flex_attention(q, k, v, score_mod, mask, scale, enable_gqa=True, return_aux=AuxRequest(lse=lse))
        rows = aux.lse
    else:
        out, rows = by_stored_scores(q, k, v, score_mod, mask_mod, scale)
    return (out.contiguous(), rows.to(q.dtype)) if lse else out.contiguous()


def window(b, h, i, j):
    return (j <= i) & (i - j < 50)


def biased(q, k, v, pair, slopes):
    return attend(q, k, v, score_mod=lambda s, b, h, i, j: s + pair[0, h, i, j] + slopes[h] * (j - i))


def same_document(document):
    """Document 1 is padding, whose rows see nothing."""
    return lambda b, h, i, j: (document[b, i] == document[b, j]) & (j <= i) & (document[b, i] != 1)


def in_documents(q, k, v, document, *tables):
    return attend(q, k, v, *tables, mask_mod=same_document(document), lse=True)


def documents():
    document = torch.stack([torch.arange(400) // 90, torch.arange(400) // 390])
    return *qkv(2, 2, 400, 400, 64), document, *tables_of(same_document(document), 400, 400, batch=2)


case(
    "flex_softcap_window",
    partial(attend, score_mod=lambda s, *_: torch.tanh(s / 3) * 3, mask_mod=window, scale=0.2),
    lambda: (*qkv(1, 4, 200, 200, 64, key_heads=2), *tables_of(window, 200, 200)),
)
case("flex_bias", biased, lambda: (*qkv(2, 3, 70, 90, 32, dtype=F16), rand(1, 3, 80, 90), rand(3, dtype=F32) / 8))
case("flex_documents", in_documents, documents)
case("flex_mask_made_inside", partial(attend, mask_mod=causal, block=32), partial(qkv, 1, 2, 77, 77, 128))
