"""Turns an element into an integer that compares as a sort compares it."""

from xdsl.ir import SSAValue

from ...dialects.cudnn.ordering import NAN_BITS, ordinal_bits, ordinal_dtype
from ...dialects.dtypes import DType
from ...dialects.scalar import stored_type
from .scalars import Scalars


def ordinal(body: Scalars, element: SSAValue, dtype: DType) -> SSAValue:
    own = ordinal_dtype(dtype)
    if dtype.kind != "float":
        return body.retype(element, stored_type(own))
    width, element = 8 * own.bytes, body.convert(element, dtype, rounded=True)
    bits = body.op("bitcast", element, to=stored_type(own))
    negated = body.op("subi", -(1 << width - 1), bits)  # minus the magnitude, so that both zeros are 0
    signed = body.select(body.compare("lt", bits, 0), negated, bits)
    signed = body.select(body.compare("ne", element, element), NAN_BITS[own], signed)
    return body.op("shrsi", signed, width - ordinal_bits(dtype)) if ordinal_bits(dtype) < width else signed
