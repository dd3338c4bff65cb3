"""Matrix products and sliding windows. Each accumulates 16-bit floats in f32."""

from ..dtypes import BOOL, F8E4M3, F32, I32, U8
from ..op import FLAG, NATURAL, POSITIVE, SIZE, Param, one_of
from ..sizes import Size, Sizes, at_least, divisor, product
from ..tensor import Tensor
from ..tilings import BLOCK_BYTES, SCALE_ATOM, SCALE_COLUMNS, SCALE_ROWS
from .base import CompositeOp, TensorOp


def _require_factors(op: TensorOp, left: Tensor, right: Tensor) -> None:
    same = left.dtype == right.dtype != BOOL or (left.dtype.is_float8 and right.dtype.is_float8)
    op.require(same, f"{left} and {right} must have one numeric dtype; cast one")
    op.require(left.rank == right.rank, f"{left} and {right} must have one rank")


class ProductOp(TensorOp):
    """A sum of products of two tensors, plus a bias that is added before the result is rounded."""

    optional_ports = ("bias",)
    converts = True
    tf32 = Param(FLAG, False)
    """Whether f32 operands may be rounded to TF32."""

    def product_shape(self, left: Tensor, right: Tensor) -> Sizes:
        raise NotImplementedError

    @property
    def depth(self) -> Size:
        """How many products each element sums."""
        raise NotImplementedError

    def infer(self, *operands: Tensor) -> Tensor:
        left, right = operands[:2]
        _require_factors(self, left, right)
        shape = self.product_shape(left, right)
        for bias in operands[2:]:
            self.require_stretches("the bias", bias, shape)
        return Tensor(shape, left.dtype)


class MatmulOp(ProductOp):
    """`[..., M, K]` times `[..., K, N]`, with the batch axes broadcast. `cudnn.matmul(%a, %b, bias = %c)`"""

    name = "cudnn.matmul"
    ports = ("a", "b")
    fast_sums = Param(FLAG, False)
    """Whether products of 8-bit floats may be summed with fewer bits than f32's, as sm90's tensor cores do."""

    @property
    def depth(self) -> Size:
        return self.inputs[0].shape[-1]

    def product_shape(self, left: Tensor, right: Tensor) -> Sizes:
        self.require(left.rank >= 2, f"needs matrices, not {left}; reshape it first")
        self.require(left.shape[-1] == right.shape[-2], f"the columns of {left} must match the rows of {right}")
        return (*self.broadcast([left, right], [left.shape[:-2], right.shape[:-2]]), left.shape[-2], right.shape[-1])


class ScaledMatmulOp(CompositeOp):
    """`[B, M, K]` times `[B, K, N]`, where each block of neighbours along K has a scale of its own.

    MXFP8 has 8-bit floats in blocks of 32, and powers of two as u8 for scales. NVFP4 has E2M1 in blocks of 16, in pairs
    as u8 with the first in the low half, and f8e4m3 scales. The scales of M or N rows are `[B, rows / 128, blocks / 4,
    512]`, in the atoms of `dialects.tilings`, with the rows padded.

        cudnn.scaled_matmul(%a, %b, %a_scales, %b_scales)
    """

    name = "cudnn.scaled_matmul"
    ports = ("a", "b", "a_scales", "b_scales")

    @property
    def scaling(self) -> str:
        return "nvfp4" if self.inputs[0].dtype == U8 else "mxfp8"

    @property
    def depth(self) -> Size:
        return self.inputs[0].shape[2]

    def infer(self, *operands: Tensor) -> Tensor:
        left, right, *scales = operands
        _require_factors(self, left, right)
        self.require(left.dtype == U8 or left.dtype.is_float8, f"takes 8-bit floats, or pairs as u8, not {left}")
        fits = left.rank == 3 and (left.shape[0], left.shape[2]) == right.shape[:2]
        self.require(fits, f"takes [B, M, K] and [B, K, N], not {left} and {right}")
        per_atom = BLOCK_BYTES[self.scaling] * SCALE_COLUMNS
        self.require(divisor(self.depth) % per_atom == 0, f"K must be a multiple of {per_atom} stored elements")
        for port, rows, given in zip(self.ports[2:], (left.shape[1], right.shape[2]), scales, strict=True):
            shape = (left.shape[0], (rows + (SCALE_ROWS - 1)) // SCALE_ROWS, self.depth // per_atom, SCALE_ATOM)
            wanted = Tensor(shape, F8E4M3 if left.dtype == U8 else U8)
            self.require(given.with_strides(None) == wanted, f"{port} must be {wanted}, not {given}")
        return Tensor((*left.shape[:2], right.shape[2]), F32)


class WindowOp(TensorOp):
    """An op that slides a window over the axes of an `[N, C, ...]` image."""

    stride = Param(POSITIVE.tuple())
    dilation = Param(POSITIVE.tuple())
    pad_low = Param(NATURAL.tuple())
    pad_high = Param(NATURAL.tuple())

    def positions(self, image: Tensor, window: Sizes) -> Sizes:
        self.require(3 <= image.rank <= 5, f"needs an [N, C, ...] image with 1 to 3 spatial axes, not {image}")
        for name in ("stride", "dilation", "pad_low", "pad_high"):
            self.require_length(name, getattr(self, name), image.rank - 2)
        self.require_length("window", window, image.rank - 2)
        counts: list[Size] = []
        for axis, size in enumerate(image.shape[2:]):
            room = size + self.pad_low[axis] + self.pad_high[axis] - self.dilation[axis] * (window[axis] - 1) - 1
            self.require(not at_least(-1, room), f"the window {list(window)} is larger than the padded {image}")
            counts.append(room // self.stride[axis] + 1)
        return tuple(counts)

    def convolved(self, image: Tensor, weights: Tensor, groups: int) -> Sizes:
        positions = self.positions(image, weights.shape[2:])
        fits = image.shape[1] == weights.shape[1] * groups and weights.shape[0] % groups == 0
        self.require(fits, f"the channels of {image} do not fit the filter {weights} in {groups} group(s)")
        return (image.shape[0], weights.shape[0], *positions)

    def image_position(self, position: Sizes, tap: Sizes) -> Sizes:
        """Where a tap of the window at this position falls. It may lie in the padding."""
        axes = zip(position, self.stride, tap, self.dilation, self.pad_low, strict=True)
        return tuple(p * stride + t * dilation - pad for p, stride, t, dilation, pad in axes)


class ConvOp(ProductOp, WindowOp):
    """Cross-correlation with `[K, C / groups, ...]` filters.

    cudnn.conv_fprop(%x, %w) {stride = [1, 1], dilation = [1, 1], pad_low = [1, 1], pad_high = [1, 1]}
    """

    name = "cudnn.conv_fprop"
    ports = ("image", "filter")
    groups = Param(POSITIVE, 1)

    @property
    def depth(self) -> Size:
        weights = self.inputs[1]
        return Tensor(weights.shape[1:], weights.dtype).numel

    def product_shape(self, left: Tensor, right: Tensor) -> Sizes:
        return self.convolved(left, right, self.groups)


class ConvGradientOp(CompositeOp, WindowOp):
    """A gradient of the `cudnn.conv_fprop` that has the same parameters. `size` is the result's spatial size."""

    groups = Param(POSITIVE, 1)
    size = Param(SIZE.tuple())
    tf32 = Param(FLAG, False)

    def require_loss(self, loss: Tensor, image: Tensor, weights: Tensor) -> None:
        shape = self.convolved(image, weights, self.groups)
        self.require(
            loss.shape == shape, f"the loss is {loss}, and {image} with the filter {weights} gives {list(shape)}"
        )


class ConvDataGradientOp(ConvGradientOp):
    """`cudnn.conv_dgrad(%dy, %w) {stride = [1], dilation = [1], pad_low = [1], pad_high = [1], size = [8]}`"""

    name = "cudnn.conv_dgrad"
    ports = ("loss", "filter")

    def infer(self, *operands: Tensor) -> Tensor:
        loss, weights = operands
        _require_factors(self, loss, weights)
        self.require_length("size", self.size, max(loss.rank - 2, 1))
        image = Tensor((*loss.shape[:1], product(weights.shape[1:2]) * self.groups, *self.size), loss.dtype)
        self.require_loss(loss, image, weights)
        return image


class ConvFilterGradientOp(ConvGradientOp):
    """`cudnn.conv_wgrad(%x, %dy) {stride = [1], dilation = [1], pad_low = [1], pad_high = [1], size = [3]}`"""

    name = "cudnn.conv_wgrad"
    ports = ("image", "loss")

    def infer(self, *operands: Tensor) -> Tensor:
        image, loss = operands
        _require_factors(self, image, loss)
        self.require_length("size", self.size, max(loss.rank - 2, 1))
        weights = Tensor((*loss.shape[1:2], product(image.shape[1:2]) // self.groups, *self.size), loss.dtype)
        self.require_loss(loss, image, weights)
        return weights


class GroupedMatmulOp(CompositeOp):
    """Rows of `[1, T, K]` from `offsets[g]` up to the next offset, times matrix `g mod E` of `[E, K, N]`.

    With `token_index` alone, row `r` is token `token_index[r]`. With `token_ks` too, row `r` is token `r`, and its
    product is row `token_index[r] * top_k + token_ks[r]` of the result.

        cudnn.grouped_matmul(%tokens, %weights, %offsets)
    """

    name = "cudnn.grouped_matmul"
    ports = ("tokens", "weights", "offsets")
    optional_ports = ("token_index", "token_ks")
    top_k = Param(POSITIVE, 1)
    ends = Param(FLAG, False)
    """Whether each offset is instead where its group ends. Either way, the first and last groups take all the rest."""
    fast_sums = Param(FLAG, False)

    @property
    def depth(self) -> Size:
        return self.inputs[0].shape[2]

    @property
    def groups(self) -> Size:
        return self.inputs[2].shape[0]

    def infer(self, *operands: Tensor) -> Tensor:
        tokens, weights, offsets, *routing = operands
        _require_factors(self, tokens, weights)
        fits = tokens.rank == 3 and tokens.shape[0] == 1 and tokens.shape[2] == weights.shape[1]
        self.require(fits, f"takes tokens [1, T, K] and weights [E, K, N], not {tokens} and {weights}")
        fits = offsets.shape[1:] == (1, 1) and weights.shape[0] != 0 and offsets.shape[0] % weights.shape[0] == 0
        self.require(
            fits and offsets.dtype == I32, f"the offsets must be i32[B * {weights.shape[0]}, 1, 1], not {offsets}"
        )
        self.require(self.given_ports[:1] != ("token_ks",), "token_ks needs token_index before it")
        rows = routing[0].numel if len(routing) == 1 else tokens.shape[1]
        for name, index in zip(self.given_ports, routing, strict=True):
            self.require(
                (index.shape, index.dtype) == ((1, rows, 1), I32), f"{name} must be i32[1, {rows}, 1], not {index}"
            )
        return Tensor((1, rows, weights.shape[2]), tokens.dtype)


class PoolOp(WindowOp):
    """`average` counts the padding as zeros; `average_inside` and `max` leave it out.

    cudnn.pool(%x) {mode = "max", window = [3], stride = [2], dilation = [1], pad_low = [1], pad_high = [1]}
    """

    name = "cudnn.pool"
    ports = ("image",)
    mode = Param(one_of(["max", "average", "average_inside"]))
    window = Param(POSITIVE.tuple())

    def infer(self, *operands: Tensor) -> Tensor:
        (image,) = operands
        self.require(image.dtype.kind == "float", f"needs a float image, not {image}")
        return Tensor((*image.shape[:2], *self.positions(image, self.window)), image.dtype)


AnyMatmul = MatmulOp | ScaledMatmulOp | GroupedMatmulOp
AnyProduct = ProductOp | AnyMatmul
