"""Norms as training needs them: with their statistics, and with their gradients."""

from ..dtypes import accumulator
from ..op import NATURAL, Param, one_of
from ..sizes import Sizes
from ..tensor import Tensor
from .base import CompositeOp


def implied_axes(kind: str, source: Sizes, scale: Sizes | None) -> tuple[int, ...]:
    """The axes that cuDNN normalises over. It has no attribute for them."""
    axes = range(len(source))
    if kind in ("batch", "instance"):
        return tuple(axis for axis in axes if axis > 1 or (axis == 0 and kind == "batch"))
    if scale is None:
        return tuple(axes[1:])
    return tuple(axis for axis, size in zip(axes, scale, strict=False) if size != 1 and (axis or kind != "ada_layer"))


class NormalizationOp(CompositeOp):
    """Statistics are taken over `axes`. `rms` has no mean; the other kinds differ only in what cuDNN calls them."""

    kind = Param(one_of(["layer", "rms", "instance", "batch", "ada_layer"]))
    axes = Param(NATURAL.tuple())

    def statistics(self) -> Tensor:
        """Their type, once the operands have been found to fit."""
        tensors = self.tensors
        source = tensors["source"]
        self.require_axes(self.axes, source.rank)
        shape = tuple(1 if axis in self.axes else size for axis, size in enumerate(source.shape))
        for name, tensor in tensors.items():
            self.require(tensor.dtype.kind == "float", f"{name} must be a float tensor, not {tensor}")
            self.require_stretches(name, tensor, source.shape)
            if name in ("mean", "inv_variance", "running_mean", "running_variance"):
                self.require(tensor.shape == shape, f"{name} is {tensor}, and must be {list(shape)}")
        return Tensor(shape, accumulator(source.dtype))


class NormalizeOp(NormalizationOp):
    """`(source - mean) * inv_variance * scale + bias`. The running variance moves towards the unbiased one.

    %y, %mean = cudnn.normalize(%x, %epsilon, scale = %g) {outputs = ["mean"], kind = "layer", axes = [1]}
    """

    name = "cudnn.normalize"
    ports = ("source", "epsilon")
    optional_ports = ("scale", "bias", "running_mean", "running_variance", "momentum")
    fixed_results = ("y",)
    optional_results = ("mean", "inv_variance", "running_mean", "running_variance")

    def infer_named(self) -> dict[str, Tensor]:
        source, statistics = self.inputs[0], self.statistics()
        self.require_scalars("epsilon", "momentum")
        self.require_together("running_mean", "running_variance", "momentum")
        self.require(self.kind != "rms" or not self.port("momentum"), "an rms norm has no running statistics")
        names = self.optional_results[self.kind == "rms" : 4 if self.port("momentum") else 2]
        return {"y": Tensor(source.shape, source.dtype), **dict.fromkeys(names, statistics)}


class NormalizeBackwardOp(NormalizationOp):
    """The gradients of `cudnn.normalize`. Those of the scale and the bias both have the scale's shape.

    %dx, %dg = cudnn.normalize_backward(%dy, %x, %r, scale = %g) {outputs = ["d_scale"], kind = "rms", axes = [1]}
    """

    name = "cudnn.normalize_backward"
    ports = ("loss", "source", "inv_variance")
    optional_ports = ("mean", "scale")
    fixed_results = ("d_source",)
    optional_results = ("d_scale", "d_bias")

    def infer_named(self) -> dict[str, Tensor]:
        loss, source = self.inputs[:2]
        self.statistics()
        self.require(loss.shape == source.shape, f"the loss is {loss}, and the source {source}")
        self.require(bool(self.port("mean")) != (self.kind == "rms"), "every kind but rms takes the mean")
        scale = self.tensors.get("scale")
        gradients = dict.fromkeys(self.optional_results, Tensor(scale.shape, scale.dtype)) if scale else {}
        return {"d_source": Tensor(source.shape, source.dtype), **gradients}
