"""The MMA instructions of sm100 and sm120, with their descriptors and layouts as the PTX ISA gives them."""

from functools import partial

import numpy as np

from .warps import LANES, decode, listed

_QUAD, _IN_QUAD = LANES // 4, LANES % 4
_SWIZZLES = {2: 128, 4: 64, 6: 32, 0: 16}
_FORMATS = {
    "f16": ("f16", "bf16"),
    "mxf4nvf4": (None, "e2m1"),
    **dict.fromkeys(("f8f6f4", "mxf8f6f4"), ("e4m3", "e5m2")),
}


def swizzled(addresses, width):
    return addresses ^ (addresses >> 3 & width - 16)


def field(value, first, count):
    return value >> first & 2**count - 1


def elements(data, kind):
    """Of rows of bytes."""
    if kind == "e2m1":
        return decode(np.stack([data & 15, data >> 4], -1).reshape(len(data), -1), kind)
    return decode(np.ascontiguousarray(data).view(np.uint16) if kind in ("f16", "bf16") else data, kind)


def scaled(values, scales):
    return values * np.repeat(scales, values.shape[1] // scales.shape[1], 1)


def ldmatrix(warp, name, results, address):
    rows = warp.block.shared[(warp.bits(address) % 2**24).astype(int)[:, None] + np.arange(16)].view(np.uint16)
    for result, matrix in zip(listed(results), rows.reshape(4, 8, 8), strict=True):
        warp.write(result, np.ascontiguousarray(matrix.T if "trans" in name else matrix).view(np.uint32).ravel())


def warp_mma(warp, name, results, a, b, sums, *scale_operands):
    def tile(register):
        return warp.read(register, "u32").view(np.uint8).reshape(8, 16)

    (a0, a1, a2, a3), first = map(tile, listed(a)), name.index("f32") + 1
    left = elements(np.block([[a0, a2], [a1, a3]]), name[first])
    right = elements(np.hstack([*map(tile, listed(b))]), name[first + 1])
    if scale_operands:
        count = int(next(part for part in name if part.startswith("scale_vec"))[-2])

        def scales(register, selectors, lanes):
            byte, thread = map(warp.number_in, listed(selectors))
            assert thread == 0 and byte % count == 0
            return decode(
                warp.read(register, "u32").view(np.uint8).reshape(32, 4)[lanes, byte : byte + count], name[-1]
            )

        left = scaled(left, scales(*scale_operands[:2], np.arange(16) % 8 * 4 + np.arange(16) // 8))
        right = scaled(right, scales(*scale_operands[2:], np.arange(8) * 4))
    product = left @ right.T
    for number, (result, old) in enumerate(zip(listed(results), listed(sums), strict=True)):
        warp.write(result, warp.read(old, "f32") + product[_QUAD + number // 2 * 8, _IN_QUAD * 2 + number % 2], "f32")


def matrix_bytes(shared, descriptor, rows, count, k_major=True):
    """`count` bytes of K for each row, through a shared-memory descriptor."""
    assert field(descriptor, 46, 3) == 1 and field(descriptor, 49, 12) == 0
    start, leading, stride = (field(descriptor, first, 14) << 4 for first in (0, 16, 32))
    width, (row, byte) = _SWIZZLES[field(descriptor, 61, 3)], np.ogrid[:rows, :count]
    if k_major:
        return shared[swizzled(start + row // 8 * stride + row % 8 * width + byte, width)]
    across, k = row * 2 + byte % 2, byte // 2
    return shared[swizzled(start + across // width * leading + across % width + k // 8 * stride + k % 8 * width, width)]


def copy_scales(blocks, address, descriptor):
    """The shape 32x128b, for all four warps."""
    for block in blocks:
        words = matrix_bytes(block.shared, descriptor, 32, 16).view(np.uint32)
        block.tensor_columns(address, 4)[:] = np.tile(words, (4, 1))


def tensor_mma(blocks, kind, address, a, b, instruction, scale_addresses, accumulates, holds_a):
    """Each block has its own 128 rows of A and of the sums, and its share of B. A held A has a row in each lane."""
    m, n = field(instruction, 24, 5) << 4, field(instruction, 17, 6) << 3
    kinds = [_FORMATS[kind][field(instruction, first, 3)] for first in (7, 10)]
    assert (
        m == 128 * len(blocks) and not field(instruction, 13, 2) and (scale_addresses or field(instruction, 4, 2) == 1)
    )
    assert n % 16 == 0 and n <= 256
    shares = (matrix_bytes(block.shared, b, n // len(blocks), 32, not field(instruction, 16, 1)) for block in blocks)
    right = elements(np.vstack([*shares]), kinds[1])
    for block in blocks:
        k_major = not field(instruction, 15, 1)
        assert k_major or not holds_a
        left = (
            block.tensor_columns(a, 8).copy().view(np.uint8)
            if holds_a
            else matrix_bytes(block.shared, a, 128, 32, k_major)
        )
        factors = [elements(left, kinds[0]), right]
        for side, place in enumerate(scale_addresses):
            byte, count = field(instruction, (29, 4)[side], 2), 4 if kind == "mxf4nvf4" else 1
            words = block.tensor_columns(place % 2**30, len(factors[side]) // 32)[:32].T.copy()
            codes = words.view(np.uint8).reshape(-1, 4)[:, byte : byte + count]
            factors[side] = scaled(factors[side], decode(codes, "ue8m0" if field(instruction, 23, 1) else "ue4m3"))
        sums = block.tensor_columns(address, n).view(np.float32)
        sums[:] = factors[0] @ factors[1].T + (sums if accumulates else 0)


def _tensor_places(warp, name, registers, address):
    """The columns that an instruction covers, and the lane and column there of each register in each thread."""
    (lane, column), count = divmod(warp.number_in(address), 2**16), len(listed(registers))
    in_a_row, number = {"16x256b": 2, "16x128b": 1}[name[4]], np.arange(count)[:, None]
    assert lane % 16 == 0 and lane // 32 == warp.number % 4, "a warp reaches only its own lanes"
    assert count == 2 * in_a_row * int(name[5][1:])
    lanes = lane + _QUAD + number // in_a_row % 2 * 8
    columns = (number // (2 * in_a_row) * 4 + _IN_QUAD) * in_a_row + number % in_a_row
    return warp.block.tensor_columns(column, 2 * count), (lanes, columns)


def tensor_load(warp, name, results, address):
    held, places = _tensor_places(warp, name, results, address)
    for result, value in zip(listed(results), held[places], strict=True):
        warp.write(result, value)


def tensor_store(warp, name, address, sources):
    """Spoils its places at once, and returns what fills them."""
    held, places = _tensor_places(warp, name, sources, address)
    held[places] = 2**32 - 1
    return partial(held.__setitem__, places, [warp.read(source, "u32") for source in listed(sources)])
