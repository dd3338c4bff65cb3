"""What an engine asks of the memory of a tensor that it addresses by strides."""

from dataclasses import dataclass

from ...dialects.sizes import Sizes, divisor
from ...dialects.tensor import VECTOR_BYTES, Tensor, packed_strides, same_layout


class LayoutRule:
    """The base rule takes any strides."""

    def fits(self, tensor: Tensor) -> bool:
        return True

    def preferred(self, tensor: Tensor) -> Sizes:
        return packed_strides(tensor.shape)


@dataclass(frozen=True)
class Exactly(LayoutRule):
    strides: Sizes

    def fits(self, tensor: Tensor) -> bool:
        return same_layout(tensor.shape, tensor.layout, self.strides) and tensor.align == VECTOR_BYTES

    def preferred(self, tensor: Tensor) -> Sizes:
        return self.strides


@dataclass(frozen=True)
class Packed(LayoutRule):
    """No gaps, with the axes in one of these orders, each from slowest to fastest."""

    orders: tuple[tuple[int, ...], ...]

    def order_of(self, tensor: Tensor) -> tuple[int, ...] | None:
        return next((order for order in self.orders if Exactly(packed_strides(tensor.shape, order)).fits(tensor)), None)

    def fits(self, tensor: Tensor) -> bool:
        return self.order_of(tensor) is not None

    def preferred(self, tensor: Tensor) -> Sizes:
        return packed_strides(tensor.shape, self.orders[0])


@dataclass(frozen=True)
class AlignedRows(LayoutRule):
    """One of the `fast` axes is contiguous, and every row starts on 16 bytes. Only `shared` axes may have stride 0."""

    fast: tuple[int, ...]
    shared: tuple[int, ...] = ()

    def fast_axis(self, tensor: Tensor) -> int | None:
        def is_row_stride(axis: int) -> bool:
            stride = tensor.layout[axis]
            aligned = divisor(stride * tensor.dtype.bytes) % VECTOR_BYTES == 0
            return tensor.shape[axis] == 1 or (axis in self.shared if stride == 0 else aligned)

        for fast in self.fast:
            contiguous = tensor.layout[fast] == 1 or tensor.shape[fast] == 1
            if contiguous and all(is_row_stride(axis) for axis in range(tensor.rank) if axis != fast):
                return fast
        return None

    def fits(self, tensor: Tensor) -> bool:
        return tensor.align == VECTOR_BYTES and self.fast_axis(tensor) is not None

    def preferred(self, tensor: Tensor) -> Sizes:
        """Keeps the contiguous axis that the tensor has, so that a copy into this layout is coalesced."""
        fast = next((axis for axis in self.fast if tensor.strides and tensor.strides[axis] == 1), self.fast[0])
        order = [*(axis for axis in range(tensor.rank) if axis != fast), fast]
        return packed_strides(tensor.shape, order, VECTOR_BYTES // tensor.dtype.bytes)
