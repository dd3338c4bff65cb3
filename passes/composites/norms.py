"""Norms and their gradients as reductions and pointwise ops."""

from xdsl.ir import SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import accumulator
from ...dialects.sizes import maximum, product


def _widened(b: GraphBuilder, op: cudnn.NormalizationOp) -> dict[str, SSAValue]:
    wide = accumulator(op.tensors["source"].dtype)
    return {name: b.cast(value, wide) for name, value in op.named_operands.items()}


def forward(b: GraphBuilder, op: cudnn.NormalizeOp) -> dict[str, SSAValue]:
    given, f, results = _widened(b, op), b.pointwise, dict[str, SSAValue]()
    y = given["source"]
    if op.kind != "rms":
        results["mean"] = b.reduce("mean", y, op.axes)
        y = f("sub", y, results["mean"])
    variance = b.reduce("mean", f("mul", y, y), op.axes)
    results["inv_variance"] = f("rsqrt", f("add", variance, given["epsilon"]))
    y = f("mul", y, results["inv_variance"])
    y = f("mul", y, given["scale"]) if "scale" in given else y
    results["y"] = f("add", y, given["bias"]) if "bias" in given else y
    if momentum := given.get("momentum"):
        count = product(op.inputs[0].shape[axis] for axis in op.axes)
        unbiased = f("div", f("mul", variance, count), maximum(count - 1, 1))
        for name, news in (("running_mean", results["mean"]), ("running_variance", unbiased)):
            results[name] = f("add", given[name], f("mul", f("sub", news, given[name]), momentum))
    return results


def backward(b: GraphBuilder, op: cudnn.NormalizeBackwardOp) -> dict[str, SSAValue]:
    given, f = _widened(b, op), b.pointwise
    loss, x = given["loss"], given["source"]
    centred = f("sub", x, given["mean"]) if "mean" in given else x
    normal = f("mul", centred, given["inv_variance"])
    scaled = f("mul", loss, given["scale"]) if "scale" in given else loss
    through_variance = f("mul", normal, b.reduce("mean", f("mul", scaled, normal), op.axes))
    inner = f("sub", scaled, through_variance)
    inner = f("sub", inner, b.reduce("mean", scaled, op.axes)) if "mean" in given else inner
    results = {"d_source": f("mul", inner, given["inv_variance"])}
    if scale := op.tensors.get("scale"):
        shared = [axis for axis, size in enumerate(scale.shape) if size == 1]
        results |= {"d_scale": b.reduce("sum", f("mul", loss, normal), shared), "d_bias": b.reduce("sum", loss, shared)}
    return results
