"""What `tensor_like` and `execute` need to know of an array of any library."""

from typing import Any, NamedTuple

_HOST_DEVICES = (1,)
"""DLPack's kDLCPU."""


class Buffer(NamedTuple):
    address: int
    shape: list[int]
    strides: list[int]
    dtype: Any
    on_host: bool
    bytes: int
    """How much memory is known to lie behind the address."""

    @property
    def is_boolean(self) -> bool:
        return str(self.dtype).endswith("bool")


def describe(array: Any) -> Buffer:
    if hasattr(array, "untyped_storage"):  # torch refuses DLPack for a tensor that needs gradients
        room = array.untyped_storage().nbytes() - array.storage_offset() * array.element_size()
        return Buffer(array.data_ptr(), list(array.shape), list(array.stride()), array.dtype, array.is_cpu, room)
    import tvm_ffi

    try:
        view = tvm_ffi.from_dlpack(array)
    except BufferError as error:
        raise ValueError(f"the array cannot be shared ({error}); pass a copy") from None
    shape, strides = list(view.shape), list(view.strides)
    if min(strides, default=0) < 0:
        raise ValueError(f"the array has the strides {strides}, and none can be negative; pass a copy")
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    room = (last + 1) * view.dtype.bits * view.dtype.lanes // 8
    return Buffer(view.data_ptr(), shape, strides, str(view.dtype), view.__dlpack_device__()[0] in _HOST_DEVICES, room)
