"""How much one kernel can sort or count, and which row ops can run inside a sort."""

from xdsl.ir import Operation

from ..dialects import cudnn
from ..dialects.dtypes import DType
from ..dialects.kernel import WARP
from ..dialects.kernel.ordering import TABLE_WORDS
from ..dialects.sizes import bounds

LONGEST_WARP_ROW = 16 * WARP
MOST_DISTRIBUTED_BINS = 512
MOST_HISTOGRAM_BINS = TABLE_WORDS


def longest_sorted_row(dtype: DType) -> int:
    """A key with its column takes two words, or three if it has 64 bits."""
    return TABLE_WORDS // (4 if dtype.bytes == 8 else 2)


def fits_a_warp(op: cudnn.SortOp) -> bool:
    return bounds(op.length)[1] <= LONGEST_WARP_ROW


def only_feeds_a_sort(op: Operation) -> bool:
    """Whether this is a softmax or a norm that the sort of the same rows, its one reader, can compute by itself."""
    if not isinstance(op, cudnn.SoftmaxOp | cudnn.NormOp):
        return False
    reader = op.result.get_user_of_unique_use()
    while isinstance(reader, cudnn.PointwiseOp) and len(reader.operands) == 1:
        reader = reader.result.get_user_of_unique_use()
    return isinstance(reader, cudnn.SortOp) and op.axes == (reader.axis,) and fits_a_warp(reader)
