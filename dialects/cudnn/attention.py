"""Attention and its gradient, over `[batch, heads, sequence, head dim]`."""

import math

from xdsl.ir import Block, SSAValue
from xdsl.traits import IsolatedFromAbove, Pure

from ..dtypes import F32, I32, I64, U8, accumulator
from ..errors import UnsupportedError
from ..op import DTYPE, FLAG, NATURAL, NUMBER, POSITIVE, Param, one_of, traits
from ..sizes import Size, Sizes, at_least, minimum
from ..tensor import Declared, Tensor, TensorType, is_known, tensor_of
from .activations import ActivationOp, PositionOp
from .base import CompositeOp
from .elementwise import ConstantOp, PointwiseOp
from .graph import ReturnOp

MODIFIER_OPS = (PointwiseOp, ActivationOp, PositionOp, ConstantOp, ReturnOp)
MASK_BLOCK = 128
"""One bit of a block mask covers this many queries, and as many keys."""
CELL = 64
"""One entry of `blocks` covers this many queries, and as many keys."""
MATTERS, IS_MASKED = 1, 2
"""The bits of such an entry."""

HIDING_DEPTH = 60000.0
"""A score that a fill or a bias puts this far below another of its row is taken to have the weight 0."""

_SHARED_PORTS = ("bias", "mask", "scale_by", "q_lengths", "kv_lengths", "sink", "seed", "offset", "keep", "keep_scale")
_FORWARD_FP8 = ("descale_q", "descale_k", "descale_v", "descale_s", "scale_s", "scale_o")
_BACKWARD_FP8 = (
    *_FORWARD_FP8[:-1],
    "descale_o",
    "descale_d_o",
    "descale_dp",
    "scale_dq",
    "scale_dk",
    "scale_dv",
    "scale_dp",
)
_ROWS = ("o", "dq", "dk", "dv")
_ALWAYS_F32 = ("stats", "max", "sum_exp", "amax_s", "amax_o", "amax_dq", "amax_dk", "amax_dv", "amax_dp")


def _offsets(*names: str) -> tuple[str, ...]:
    return tuple(f"{name}_offsets" for name in names)


class AttentionOp(CompositeOp):
    """The scores are `scale * scale_by * q @ k.T`, then `score_mod` of them, plus `bias`, plus ALiBi's slopes.

    Query `i` sees key `j` if both lie within the batch entry's lengths, the masks allow it, and
    `i - left <= j <= i + right`, where `i` is shifted so that the last query is on the last key if `anchor` is "end".
    A query that sees no key gives zeros. Heads may share keys, and values. `sink` is one more logit, with no value.

    Dropout multiplies the weights by `keep * keep_scale`, or by a mask that cuDNN draws from `seed` and `offset`.
    8-bit floats come with their scales. A tensor `x` with `x_offsets` is ragged: each batch entry starts that many
    elements into it, and has only as many rows as its length. A region takes the scores, then the unnamed operands.
    """

    traits = traits(Pure(), IsolatedFromAbove())
    variadic = True
    omits_regions = True
    scale = Param(NUMBER)
    left = Param(NATURAL.optional(), None)
    right = Param(NATURAL.optional(), None)
    anchor = Param(one_of(["start", "end"]), "start")
    alibi = Param(FLAG, False)
    dropout = Param(NUMBER, 0.0)
    masks_padding = Param(FLAG, True)
    """Without it, the caller vouches that `score_mod` hides the keys past the lengths."""
    has_keys = Param(FLAG, False)
    """A promise that no entry of `kv_lengths` is 0."""
    softmax_precision = Param(DTYPE.optional(), None)

    @property
    def key_count(self) -> Size:
        return self.inputs[1].shape[2]

    @property
    def score_shape(self) -> Sizes:
        return (*self.inputs[0].shape[:3], self.key_count)

    @property
    def is_ragged(self) -> bool:
        return any(port.endswith("_offsets") for port in self.given_ports)

    def converts_result(self, position: int) -> bool:
        return self.result_names[position] not in _ALWAYS_F32

    def check_declaration(self, position: int, declared: Declared) -> None:
        name, strides = self.result_names[position], declared.strides
        if name in (*_ROWS, "stats"):
            both = (declared.shape is None) == (strides is None)
            self.require(both, f"{name} must declare both its dims and its strides, or neither")
        if name in _ROWS and strides and strides[-1] != 1:
            raise UnsupportedError(f"the last stride of {name} must be 1, not {strides[-1]}", self)

    def check_operands(self, float8_ports: tuple[str, ...]) -> None:
        tensors = self.tensors
        for name, tensor in tensors.items():
            self.require(tensor.rank == 4, f"{name} must be [batch, heads, sequence, head dim], not {tensor}")
        self._check_heads(tensors)
        self.require_together(*float8_ports)
        self.require(
            bool(self.port("descale_q")) == tensors["q"].dtype.is_float8, "8-bit floats, and only they, take scales"
        )
        self.require_scalars("scale_by", "seed", "offset", "keep_scale", *float8_ports)
        for name, kinds in (("bias", ("float",)), ("mask", ("bool",)), ("keep", ("float", "int", "bool"))):
            if name in tensors:
                self.require_stretches(f"the {name}", tensors[name], self.score_shape)
                self.require(
                    tensors[name].dtype.kind in kinds, f"the {name} must be a {kinds[0]} tensor, not {tensors[name]}"
                )
        if sink := tensors.get("sink"):
            self.require_stretches("the sink", sink, (*self.score_shape[:2], 1, 1))
        self.require_together("seed", "offset")
        self.require_together("keep", "keep_scale")
        self.require(
            0 <= self.dropout < 1, f"'dropout' is from 0 up to, and not including, 1, and {self.dropout} is not"
        )
        self.require(bool(self.dropout) == ("seed" in tensors), "'dropout' above 0 and the seed come together")
        self.require(not (self.dropout and "keep" in tensors), "takes a seed or a mask for dropout, not both")
        self._check_lengths(tensors)
        for number, region in enumerate(self.regions):
            self._check_modifier(self.region_names[number], region.block, scores=number + 1)
        self.require(bool(self.regions) or not self.unnamed_operands, "only a region takes unnamed operands")

    def _check_heads(self, tensors: dict[str, Tensor]) -> None:
        q, k, v = (tensors[name] for name in "qkv")
        self.require(q.dtype == k.dtype == v.dtype and q.dtype.kind == "float", "q, k and v must have one float dtype")
        self.require(q.shape[3] == k.shape[3], f"{q} and {k} differ in batch or head dim")
        for name, own in (("k", k), ("v", v)):
            shared = q.shape[1] == own.shape[1] or (own.shape[1] != 0 and q.shape[1] % own.shape[1] == 0)
            self.require(shared, f"the heads of {q} must be a multiple of those of {own}")
            if f"{name}_pages" not in tensors:
                self.require(q.shape[0] == own.shape[0], f"{q} and {own} differ in batch or head dim")
                self.require(own.shape[2] == self.key_count, f"{name} is {own}, and there are {self.key_count} keys")

    def _check_lengths(self, tensors: dict[str, Tensor]) -> None:
        batch = tensors["q"].shape[0]
        self.require_together("q_lengths", "kv_lengths")
        self.require(self.masks_padding or bool(self.regions), "lengths need the padding mask, or a score_mod")
        for name, tensor in tensors.items():
            if name.endswith("_lengths"):
                fits = (tensor.shape, tensor.dtype) == ((batch, 1, 1, 1), I32)
                self.require(fits, f"{name} must be i32[{batch}, 1, 1, 1], not {tensor}")
            elif name.endswith("_offsets"):
                fits = tensor.shape == (batch + 1, 1, 1, 1) and tensor.dtype in (I32, I64)
                self.require(fits, f"{name} must be i32 or i64[{batch + 1}, 1, 1, 1], not {tensor}")
            if name.endswith(("_offsets", "_pages")):
                self.require("q_lengths" in tensors, f"{name} needs the sequence lengths")

    def _check_modifier(self, name: str, block: Block, scores: int) -> None:
        def described(value: SSAValue) -> object:
            return (tensor_of(value).shape, tensor_of(value).dtype) if is_known(value) else None

        wide = Tensor(self.score_shape, accumulator(self.inputs[0].dtype))
        wanted = [(wide.shape, wide.dtype)] * scores + [*map(described, self.unnamed_operands)]
        self.require(
            [*map(described, block.args)] == wanted, f"{name} takes {scores} of {wide}, then the unnamed operands"
        )
        for value in self.unnamed_operands:
            self.require_stretches(f"an operand of {name}", tensor_of(value), wide.shape)
        end = block.last_op
        self.require(
            all(is_known(v) for op in block.ops for v in op.results), f"needs the type of every value in {name}"
        )
        returned = [tensor_of(value).shape for value in end.operands] if isinstance(end, ReturnOp) else []
        self.require(returned == [wide.shape], f"{name} must end in a cudnn.return of {list(wide.shape)}")

    def shared_results(self) -> dict[str, Tensor]:
        amax = Tensor((1, 1, 1, 1), F32)
        maxima = [name for name in self.optional_results if name.startswith("amax") and self.port("descale_q")]
        return dict.fromkeys(maxima, amax) | ({"rng_dump": Tensor(self.score_shape, F32)} if self.dropout else {})


class SdpaOp(AttentionOp):
    """`softmax(scores) @ v`. `stats` is each row's log-sum-exp, and `max` and `sum_exp` are its two parts.

    With `k_pages`, `k` is a pool `[pages, heads, page size, head dim]`, and the table `[batch, 1, n, 1]` lists each
    entry's pages; likewise `v`. `keys` is then the longest sequence.

    `blocks` changes no result. It has an i32 for each cell of 64 by 64 scores, and any axis may be 1. An entry without
    `MATTERS` promises that the cell's weights are all 0, and one without `IS_MASKED` that `mask` and `bias` change none
    of its scores. So a cell that is hidden has `IS_MASKED` alone.

        cudnn.sdpa(%q, %k, %v, mask = %m) {scale = 0.125, right = 0}
    """

    name = "cudnn.sdpa"
    ports = ("q", "k", "v")
    optional_ports = (
        *_SHARED_PORTS,
        "k_pages",
        "v_pages",
        "block_mask",
        "blocks",
        *_FORWARD_FP8,
        *_offsets("q", "k", "v", "o", "stats", "max", "sum_exp", "k_pages", "v_pages"),
    )
    region_names = ("score_mod",)
    fixed_results = ("o",)
    optional_results = ("stats", "max", "sum_exp", "rng_dump", "amax_s", "amax_o")
    keys = Param(POSITIVE.optional(), None)
    fill = Param(NUMBER, -math.inf)
    """The score where `mask` is false. The band and the lengths hide after that, with -inf."""
    safe = Param(FLAG, True)
    """Without it, a row whose scores are all -inf gives NaN, as a softmax does."""
    implementation = Param(one_of(["composite", "unified", "auto"]), "composite")
    """cuDNN's form. The unified op serves the last two wherever it has the features."""

    @property
    def key_count(self) -> Size:
        tensors = self.tensors
        if whole := [tensors[name] for name in "kv" if f"{name}_pages" not in tensors]:
            return whole[0].shape[2]
        if self.keys or ("bias" in tensors and tensors["bias"].shape[3] != 1):
            return self.keys or tensors["bias"].shape[3]
        return minimum(*(tensors[name].shape[2] * tensors[f"{name}_pages"].shape[2] for name in "kv"))

    @property
    def is_plain(self) -> bool:
        """Whether every element of `q`, `k`, `v` and the scores is there, in 16 bits or more."""
        return not (self.port("q_lengths") or self.port("descale_q") or self.port("block_mask"))

    def infer_named(self) -> dict[str, Tensor]:
        tensors = self.tensors
        self._refuse_f32_if_unified(tensors)
        self.check_operands(_FORWARD_FP8)
        batch, heads, queries, keys = self.score_shape
        for name in (name for name in "kv" if f"{name}_pages" in tensors):
            table = tensors[f"{name}_pages"]
            fits = table.dtype == I32 and (table.shape[0], table.shape[1], table.shape[3]) == (batch, 1, 1)
            self.require(fits, f"{name}_pages must be i32[{batch}, 1, pages, 1], not {table}")
            short = at_least(keys - 1, table.shape[2] * tensors[name].shape[2])
            self.require(not short, f"the pages of {name}_pages do not hold {keys} keys")
        if bits := tensors.get("block_mask"):
            shape = (
                batch,
                heads,
                (queries + MASK_BLOCK - 1) // MASK_BLOCK,
                (keys + 8 * MASK_BLOCK - 1) // (8 * MASK_BLOCK),
            )
            self.require((bits.shape, bits.dtype) == (shape, U8), f"block_mask must be u8{list(shape)}, not {bits}")
        if blocks := tensors.get("blocks"):
            cells = (batch, heads, (queries + CELL - 1) // CELL, (keys + CELL - 1) // CELL)
            self.require_stretches("blocks", blocks, cells)
            self.require(blocks.dtype == I32, f"blocks must be i32, not {blocks}")
        rows = dict.fromkeys(("stats", "max", "sum_exp"), Tensor((batch, heads, queries, 1), F32))
        o = Tensor((batch, heads, queries, tensors["v"].shape[3]), tensors["q"].dtype)
        return {"o": o, **rows, **self.shared_results()}

    def _refuse_f32_if_unified(self, tensors: dict[str, Tensor]) -> None:
        """cuDNN's unified op takes f32 without complaint, and then reads out of bounds."""
        declared = self.result.type
        dtypes = {name.upper(): tensors[name].dtype for name in "qkv"}
        for port, dtype in (dtypes | {"O": declared.data.dtype if isinstance(declared, TensorType) else None}).items():
            if self.implementation == "unified" and dtype is not None and dtype.bytes >= 4:
                fix = "use 16 bits, or leave the implementation on auto"
                raise UnsupportedError(
                    f"unified attention cannot compute fp{8 * dtype.bytes}, which {port} is; {fix}", self
                )


class SdpaBackwardOp(AttentionOp):
    """The gradients of `cudnn.sdpa`. `score_mod_bprop` takes the gradient of `score_mod`'s result, then its argument.

    `q_tokens` and `kv_tokens` bound the sums of ragged lengths, which spares workspace.

        %dq, %dk, %dv = cudnn.sdpa_backward(%q, %k, %v, %o, %d_o, %stats) {scale = 0.125}
    """

    name = "cudnn.sdpa_backward"
    ports = ("q", "k", "v", "o", "d_o", "stats")
    optional_ports = (*_SHARED_PORTS, *_BACKWARD_FP8, *_offsets(*ports, "dq", "dk", "dv"))
    region_names = ("score_mod", "score_mod_bprop")
    fixed_results = ("dq", "dk", "dv")
    optional_results = ("d_bias", "d_sink", "rng_dump", "amax_dq", "amax_dk", "amax_dv", "amax_dp")
    deterministic = Param(FLAG, False)
    q_tokens = Param(POSITIVE.optional(), None)
    kv_tokens = Param(POSITIVE.optional(), None)

    def infer_named(self) -> dict[str, Tensor]:
        self.check_operands(_BACKWARD_FP8)
        tensors, rows = self.tensors, self.score_shape[:3]
        for name in ("o", "d_o"):
            shape = (*rows, tensors["v"].shape[3])
            fits = tensors[name].shape == shape and tensors[name].dtype.kind == "float"
            self.require(fits, f"{name} must be floats of {list(shape)}, not {tensors[name]}")
        stats = Tensor((*rows, 1), F32)
        self.require(tensors["stats"].with_strides(None) == stats, f"stats must be {stats}, not {tensors['stats']}")
        sources = {"dq": "q", "dk": "k", "dv": "v", "d_bias": "bias", "d_sink": "sink"}
        gradients = {name: tensors[port].with_strides(None) for name, port in sources.items() if port in tensors}
        return gradients | self.shared_results()
