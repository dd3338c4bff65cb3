"""`pygraph`'s norms and statistics."""

from collections.abc import Sequence
from typing import Any

from . import enums
from .description import Tensor
from .nodes import NodeBuilder, Operand, only_output, outputs_of

Phase = enums.norm_forward_phase | None
_GRADIENTS = "DX DSCALE DBIAS"


def _peers(peer_stats: Sequence[Operand] | None) -> dict[str, Operand]:
    return {f"PEER_STATS_{position}": peer for position, peer in enumerate(peer_stats or ())}


class NormBuilders(NodeBuilder):
    def _norm(self, builder: str, tag: str, given: dict[str, Any], statistics: str = "MEAN INV_VARIANCE") -> list[Any]:
        inputs = {"X": given["input"], "SCALE": given["scale"], "BIAS": given["bias"], "EPSILON": given["epsilon"]}
        phase, settings = given["norm_forward_phase"], {"adaptive": given.get("adaptive") or None}
        outputs = ["Y", *(statistics.split() if phase is enums.norm_forward_phase.TRAINING else ())]
        node = self._node(
            builder, tag, given["name"], inputs, outputs, given["compute_data_type"], forward_phase=phase, **settings
        )
        return outputs_of(node, f"Y {statistics}")

    def _norm_backward(self, builder: str, tag: str, given: dict[str, Any]) -> list[Any]:
        inputs = {"DY": given["grad"], "X": given["input"], "SCALE": given["scale"], "MEAN": given.get("mean")}
        inputs |= {"INV_VARIANCE": given["inv_variance"], **_peers(given.get("peer_stats"))}
        outputs = _GRADIENTS.split()[: 1 if given["scale"] is None else 3 if given.get("has_dbias", True) else 2]
        node = self._node(
            builder,
            tag,
            given["name"],
            inputs,
            outputs,
            given["compute_data_type"],
            adaptive=given.get("adaptive") or None,
        )
        return outputs_of(node, _GRADIENTS)

    def layernorm(
        self,
        input: Operand,
        scale: Operand = None,
        bias: Operand = None,
        epsilon: Operand = None,
        norm_forward_phase: Phase = None,
        adaptive: bool = False,
        *,
        name: str = "",
        compute_data_type: Any = None,
    ) -> list[Any]:
        return self._norm("layernorm", "ADA_LAYER_NORM" if adaptive else "LAYER_NORM", locals())

    def adalayernorm(
        self,
        input: Operand,
        scale: Operand = None,
        bias: Operand = None,
        epsilon: Operand = None,
        norm_forward_phase: Phase = None,
        *,
        name: str = "",
        compute_data_type: Any = None,
    ) -> list[Any]:
        return self._norm("adalayernorm", "ADA_LAYER_NORM", locals())

    def instancenorm(
        self,
        input: Operand,
        scale: Operand = None,
        bias: Operand = None,
        epsilon: Operand = None,
        norm_forward_phase: Phase = None,
        adaptive: bool = False,
        *,
        name: str = "",
        compute_data_type: Any = None,
    ) -> list[Any]:
        return self._norm("instancenorm", "INSTANCE_NORM", locals())

    def rmsnorm(
        self,
        input: Operand,
        scale: Operand = None,
        bias: Operand = None,
        epsilon: Operand = None,
        norm_forward_phase: Phase = None,
        adaptive: bool = False,
        *,
        name: str = "",
        compute_data_type: Any = None,
    ) -> list[Any]:
        return self._norm("rmsnorm", "RMS_NORM", locals(), "INV_VARIANCE")

    def layernorm_backward(
        self,
        grad: Operand,
        input: Operand,
        scale: Operand = None,
        mean: Operand = None,
        inv_variance: Operand = None,
        adaptive: bool = False,
        *,
        name: str = "",
        compute_data_type: Any = None,
    ) -> list[Any]:
        tag = "ADA_LAYER_NORM_BPROP" if adaptive else "LAYER_NORM_BPROP"
        return self._norm_backward("layernorm_backward", tag, locals())

    def adalayernorm_backward(
        self,
        grad: Operand,
        input: Operand,
        scale: Operand,
        mean: Operand,
        inv_variance: Operand,
        *,
        name: str = "",
        compute_data_type: Any = None,
    ) -> list[Any]:
        return self._norm_backward("adalayernorm_backward", "ADA_LAYER_NORM_BPROP", locals())

    def instancenorm_backward(
        self,
        grad: Operand,
        input: Operand,
        scale: Operand,
        mean: Operand,
        inv_variance: Operand,
        adaptive: bool = False,
        *,
        name: str = "",
        compute_data_type: Any = None,
    ) -> list[Any]:
        return self._norm_backward("instancenorm_backward", "INSTANCE_NORM_BPROP", locals())

    def rmsnorm_backward(
        self,
        grad: Operand,
        input: Operand,
        scale: Operand = None,
        inv_variance: Operand = None,
        has_dbias: bool = True,
        adaptive: bool = False,
        *,
        name: str = "",
        compute_data_type: Any = None,
    ) -> list[Any]:
        return self._norm_backward("rmsnorm_backward", "RMS_NORM_BPROP", locals())

    def batchnorm_backward(
        self,
        grad: Operand,
        input: Operand,
        scale: Operand,
        mean: Operand,
        inv_variance: Operand,
        peer_stats: Sequence[Operand] | None = None,
        *,
        name: str = "",
        compute_data_type: Any = None,
    ) -> list[Any]:
        return self._norm_backward("batchnorm_backward", "DBN", locals())

    def batchnorm(
        self,
        input: Operand,
        scale: Operand,
        bias: Operand,
        in_running_mean: Operand = None,
        in_running_var: Operand = None,
        epsilon: Operand = None,
        momentum: Operand = None,
        peer_stats: Sequence[Operand] | None = None,
        *,
        name: str = "",
        compute_data_type: Any = None,
    ) -> list[Any]:
        inputs = {"X": input, "SCALE": scale, "BIAS": bias, "EPSILON": epsilon, "MOMENTUM": momentum}
        inputs |= {"PREV_RUNNING_MEAN": in_running_mean, "PREV_RUNNING_VAR": in_running_var, **_peers(peer_stats)}
        ports = "Y MEAN INV_VARIANCE NEXT_RUNNING_MEAN NEXT_RUNNING_VAR"
        outputs = ports.split()[: 3 if in_running_mean is None and in_running_var is None else 5]
        return outputs_of(self._node("batchnorm", "BATCHNORM", name, inputs, outputs, compute_data_type), ports)

    def batchnorm_inference(
        self,
        input: Operand,
        mean: Operand,
        inv_variance: Operand,
        scale: Operand,
        bias: Operand,
        *,
        name: str = "",
        compute_data_type: Any = None,
    ) -> Tensor:
        inputs = {"X": input, "MEAN": mean, "INV_VARIANCE": inv_variance, "SCALE": scale, "BIAS": bias}
        return only_output(
            self._node("batchnorm_inference", "BATCHNORM_INFERENCE", name, inputs, ["Y"], compute_data_type)
        )

    def genstats(self, input: Operand, *, name: str = "", compute_data_type: Any = None) -> list[Any]:
        node = self._node("genstats", "GENSTATS", name, {"X": input}, ["SUM", "SQ_SUM"], compute_data_type)
        return outputs_of(node, "SUM SQ_SUM")
