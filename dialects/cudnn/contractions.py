"""Matrix products, sliding windows and attention. Each accumulates 16-bit floats in f32."""

from ..dtypes import BOOL
from ..op import FLAG, NATURAL, NUMBER, POSITIVE, Param, one_of
from ..sizes import Size, Sizes, at_least
from ..tensor import Tensor
from .base import TensorOp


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
        self.require(left.dtype == right.dtype != BOOL, f"{left} and {right} must have one numeric dtype; cast one")
        self.require(left.rank == right.rank, f"{left} and {right} must have one rank")
        shape = self.product_shape(left, right)
        for bias in operands[2:]:
            self.require_stretches("the bias", bias, shape)
        return Tensor(shape, left.dtype)


class MatmulOp(ProductOp):
    """`[..., M, K]` times `[..., K, N]`, with the batch axes broadcast. `cudnn.matmul(%a, %b, bias = %c)`"""

    name = "cudnn.matmul"
    ports = ("a", "b")

    @property
    def depth(self) -> Size:
        return self.inputs[0].shape[-1]

    def product_shape(self, left: Tensor, right: Tensor) -> Sizes:
        self.require(left.rank >= 2, f"needs matrices, not {left}; reshape it first")
        self.require(left.shape[-1] == right.shape[-2], f"the columns of {left} must match the rows of {right}")
        return (*self.broadcast([left, right], [left.shape[:-2], right.shape[:-2]]), left.shape[-2], right.shape[-1])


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
        positions = self.positions(left, right.shape[2:])
        fits = left.shape[1] == right.shape[1] * self.groups and right.shape[0] % self.groups == 0
        self.require(fits, f"the channels of {left} do not fit the filter {right} in {self.groups} group(s)")
        return (left.shape[0], right.shape[0], *positions)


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


class SdpaOp(TensorOp):
    """`softmax(scale * q @ k.T + bias) @ v` over `[batch, heads, sequence, head dim]`; heads may share keys.

    Query `i` sees key `j` if `mask` allows it and `i - left <= j <= i + right`, where `i` is shifted so that the last
    query is on the last key if `anchor` is "end". A query that sees no key gives zeros.

        cudnn.sdpa(%q, %k, %v, mask = %m) {scale = 0.125, right = 0}
    """

    name = "cudnn.sdpa"
    ports = ("q", "k", "v")
    optional_ports = ("bias", "mask")
    scale = Param(NUMBER)
    left = Param(NATURAL.optional(), None)
    right = Param(NATURAL.optional(), None)
    anchor = Param(one_of(["start", "end"]), "start")

    @property
    def score_shape(self) -> Sizes:
        q, k = self.inputs[:2]
        return (*q.shape[:3], k.shape[2])

    def infer(self, *operands: Tensor) -> Tensor:
        q, k, v = operands[:3]
        for name, operand in zip(self.ports, operands, strict=False):
            self.require(operand.rank == 4, f"{name} must be [batch, heads, sequence, head dim], not {operand}")
            self.require(operand.dtype == q.dtype and q.dtype.kind == "float", "q, k and v must have one float dtype")
        self.require(k.shape[:3] == v.shape[:3], f"k is {k} and v is {v}; only their head dims may differ")
        self.require((q.shape[0], q.shape[3]) == (k.shape[0], k.shape[3]), f"{q} and {k} differ in batch or head dim")
        shared = q.shape[1] == k.shape[1] or (k.shape[1] != 0 and q.shape[1] % k.shape[1] == 0)
        self.require(shared, f"the heads of {q} must be a multiple of those of {k}")
        for name, operand in zip(self.given_ports, operands[3:], strict=True):
            self.require_stretches(f"the {name}", operand, self.score_shape)
            kind = "bool" if name == "mask" else "float"
            self.require(operand.dtype.kind == kind, f"the {name} must be a {kind} tensor, not {operand}")
        return Tensor((*q.shape[:3], v.shape[3]), q.dtype)
