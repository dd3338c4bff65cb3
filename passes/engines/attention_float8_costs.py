"""How long cuDNN's 8-bit attention takes on sm90. The numbers are those of cuDNN 9.19 on an H100."""

import math

from ...dialects import cudnn
from ...dialects.sizes import hint
from ...dialects.target import Target
from .attention_costs import Problem

_TILE = 128
_START_SECONDS = 11e-6
_SECONDS_PER_SCORE, _SECONDS_PER_COLUMN = 70e-12, 0.25e-12
"""In one SM. The second is for each column of the keys and of the values, and counts only where that is more."""


def cudnn_float8_seconds(op: cudnn.SdpaOp, target: Target) -> float:
    problem, columns = Problem.of(op), hint(op.inputs[0].shape[3] + op.inputs[2].shape[3])
    jobs = problem.batch * problem.heads * math.ceil(problem.queries / _TILE)
    keys = min(problem.seen + _TILE, problem.keys)
    job = _TILE * keys * max(_SECONDS_PER_SCORE, columns * _SECONDS_PER_COLUMN)
    return _START_SECONDS + max(jobs / target.typical_sms, 1) * job
