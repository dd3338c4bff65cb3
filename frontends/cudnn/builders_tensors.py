"""`pygraph`'s products, windows, reductions, and the operations that move or encode elements."""

import builtins
from collections.abc import Sequence
from typing import Any

from . import enums
from .description import Node, Tensor
from .nodes import NodeBuilder, Operand, only_output, outputs_of

Sizes = Sequence[int] | None


class TensorBuilders(NodeBuilder):
    def matmul(
        self,
        A: Operand,
        B: Operand,
        compute_data_type: Any = None,
        padding: float = 0.0,
        name: str = "",
        *,
        enable_pdl: bool = False,
    ) -> Tensor:
        """Our kernels always use programmatic dependent launch where the GPU has it."""
        inputs = {"A": A, "B": B}
        return only_output(
            self._node("matmul", "MATMUL", name, inputs, ["C"], compute_data_type, padding_value=padding)
        )

    def moe_grouped_matmul(
        self,
        token: Operand,
        weight: Operand,
        first_token_offset: Operand,
        token_index: Operand = None,
        token_ks: Operand = None,
        mode: enums.moe_grouped_matmul_mode = enums.moe_grouped_matmul_mode.NONE,
        top_k: int = 0,
        *,
        top_k_scores: Operand = None,
        name: str = "",
        compute_data_type: Any = None,
    ) -> Tensor:
        inputs = {"Token": token, "Weight": weight, "FirstTokenOffset": first_token_offset}
        inputs |= {"TokenIndex": token_index, "TokenKs": token_ks, "TopKScores": top_k_scores}
        return only_output(
            self._node(
                "moe_grouped_matmul",
                "MOE_GROUPED_MATMUL",
                name,
                inputs,
                ["Output"],
                compute_data_type,
                mode=mode,
                top_k=top_k,
            )
        )

    def moe_grouped_matmul_bwd(
        self,
        doutput: Operand,
        token: Operand,
        first_token_offset: Operand,
        *,
        name: str = "",
        compute_data_type: Any = None,
    ) -> Tensor:
        inputs = {"DOutput": doutput, "Token": token, "FirstTokenOffset": first_token_offset}
        return only_output(
            self._node("moe_grouped_matmul_bwd", "MOE_GROUPED_MATMUL_BWD", name, inputs, ["DWeight"], compute_data_type)
        )

    def _convolution(self, builder: str, inputs: dict[str, Operand], output: str, given: dict[str, Any]) -> Tensor:
        window = {
            side: given["padding"] if given[side] is None else given[side] for side in ("pre_padding", "post_padding")
        }
        window |= {"stride": given["stride"], "dilation": given["dilation"], "math_mode": given["convolution_mode"]}
        node = self._node(
            builder, builder.upper(), given["name"], inputs, [output], given["compute_data_type"], **window
        )
        return only_output(node, given["out_dims"])

    def conv_fprop(
        self,
        image: Operand,
        weight: Operand,
        padding: Sizes = None,
        pre_padding: Sizes = None,
        post_padding: Sizes = None,
        stride: Sizes = None,
        dilation: Sizes = None,
        convolution_mode: enums.convolution_mode | None = None,
        *,
        name: str = "",
        compute_data_type: Any = None,
        out_dims: Sizes = None,
    ) -> Tensor:
        return self._convolution("conv_fprop", {"X": image, "W": weight}, "Y", locals())

    def conv_dgrad(
        self,
        loss: Operand,
        filter: Operand,
        padding: Sizes = None,
        pre_padding: Sizes = None,
        post_padding: Sizes = None,
        stride: Sizes = None,
        dilation: Sizes = None,
        convolution_mode: enums.convolution_mode | None = None,
        *,
        name: str = "",
        compute_data_type: Any = None,
        out_dims: Sizes = None,
    ) -> Tensor:
        return self._convolution("conv_dgrad", {"DY": loss, "W": filter}, "DX", locals())

    def conv_wgrad(
        self,
        image: Operand,
        loss: Operand,
        padding: Sizes = None,
        pre_padding: Sizes = None,
        post_padding: Sizes = None,
        stride: Sizes = None,
        dilation: Sizes = None,
        convolution_mode: enums.convolution_mode | None = None,
        *,
        name: str = "",
        compute_data_type: Any = None,
        out_dims: Sizes = None,
    ) -> Tensor:
        return self._convolution("conv_wgrad", {"X": image, "DY": loss}, "DW", locals())

    def resample(
        self,
        input: Operand,
        mode: enums.resample_mode,
        window: Sizes = None,
        stride: Sizes = None,
        pre_padding: Sizes = None,
        post_padding: Sizes = None,
        padding_mode: enums.padding_mode | None = None,
        *,
        name: str = "",
        out_dims: Sizes = None,
    ) -> Tensor:
        """Pools over `window`, or interpolates to the output's dims. Frontend has this in C++ only."""
        settings = {"window": window, "stride": stride, "pre_padding": pre_padding, "post_padding": post_padding}
        node = self._node(
            "resample", "RESAMPLE", name, {"X": input}, ["Y"], resample_mode=mode, padding_mode=padding_mode, **settings
        )
        return only_output(node, out_dims)

    def rng(
        self,
        seed: Operand,
        offset: Operand,
        dim: Sequence[int],
        distribution: enums.rng_distribution,
        bernoulli_probability: float | None = None,
        *,
        name: str = "",
    ) -> Tensor:
        """Frontend has this in C++ only."""
        settings = {"distribution": distribution, "bernoulli_probability": bernoulli_probability}
        return only_output(self._node("rng", "RNG", name, {"Seed": seed, "Offset": offset}, ["Y"], **settings), dim)

    def reduction(
        self,
        input: Operand,
        group_offset: Any = None,
        mode: enums.reduction_mode | None = None,
        *,
        name: str = "",
        compute_data_type: Any = None,
        out_dims: Sizes = None,
    ) -> Tensor:
        """Reduces the axes on which the output's dims are 1."""
        if isinstance(group_offset, enums.reduction_mode):  # older programs give the mode in this place
            group_offset, mode = None, group_offset
        inputs = {"X": input, "Group_offset": group_offset}
        return only_output(
            self._node("reduction", "REDUCTION", name, inputs, ["Y"], compute_data_type, mode=mode), out_dims
        )

    def _moved(self, node: Node, dim: Sizes = None) -> Tensor:
        """As in Frontend, the output takes the input's data type if that is settled by now."""
        source = node.inputs["X"]
        is_result = any(source in other.outputs.values() for other in self.description.nodes)
        default = None if is_result or source.is_virtual else self.description.io_data_type
        return only_output(node, dim).set_data_type(source.declared_type or default)

    def reshape(
        self,
        input: Operand,
        reshape_mode: enums.reshape_mode = enums.reshape_mode.VIEW_ONLY,
        *,
        name: str = "",
        compute_data_type: Any = None,
        out_dims: Sizes = None,
    ) -> Tensor:
        return self._moved(
            self._node("reshape", "RESHAPE", name, {"X": input}, ["Y"], reshape_mode=reshape_mode), out_dims
        )

    def slice(
        self, input: Operand, slices: Sequence[builtins.slice] = (), *, name: str = "", compute_data_type: Any = None
    ) -> Tensor:
        bounds, steps = [[each.start, each.stop] for each in slices], [each.step or 1 for each in slices]
        return self._moved(self._node("slice", "SLICE", name, {"X": input}, ["Y"], slices=bounds, slice_strides=steps))

    def transpose(
        self, input: Operand, permutation: Sequence[int], *, name: str = "", compute_data_type: Any = None
    ) -> Tensor:
        return self._moved(self._node("transpose", "TRANSPOSE", name, {"X": input}, ["Y"], permutation=permutation))

    def concatenate(
        self,
        axis: int | None = None,
        in_place_index: int | None = None,
        *,
        inputs: Sequence[Operand],
        name: str = "",
        compute_data_type: Any = None,
    ) -> Tensor:
        ports = {str(position): operand for position, operand in enumerate(inputs)}
        return only_output(
            self._node("concatenate", "CONCATENATE", name, ports, ["Y"], axis=axis, in_place_index=in_place_index)
        )

    def rope(
        self,
        input: Operand,
        freqs: Operand,
        output_scale: float = 1.0,
        rope_dim: int = 0,
        *,
        name: str = "",
        compute_data_type: Any = None,
    ) -> Tensor:
        inputs, settings = {"INPUT": input, "FREQS": freqs}, {"output_scale": output_scale, "rope_dim": rope_dim}
        return only_output(self._node("rope", "ROPE", name, inputs, ["OUTPUT"], compute_data_type, **settings))

    def rope_backward(
        self,
        dY: Operand,
        freqs: Operand,
        output_scale: float = 1.0,
        rope_dim: int = 0,
        *,
        name: str = "",
        compute_data_type: Any = None,
    ) -> Tensor:
        inputs, settings = {"DY": dY, "FREQS": freqs}, {"output_scale": output_scale, "rope_dim": rope_dim}
        return only_output(self._node("rope_backward", "ROPE_BWD", name, inputs, ["DX"], compute_data_type, **settings))

    def block_scale_quantize(
        self,
        input: Operand,
        group_offset: Operand = None,
        block_size: int | None = None,
        axis: int | None = None,
        transpose: bool = False,
        *,
        global_scale: Operand = None,
        name: str = "",
        compute_data_type: Any = None,
    ) -> list[Any]:
        inputs = {"X": input, "Group_offset": group_offset, "Global_scale": global_scale}
        settings = {"block_size": block_size, "axis": axis, "transpose": transpose or None}
        node = self._node(
            "block_scale_quantize", "BLOCK_SCALE_QUANTIZE", name, inputs, ["Y", "scale"], compute_data_type, **settings
        )
        return outputs_of(node, "Y scale")

    def block_scale_dequantize(
        self,
        input: Operand,
        descale: Operand,
        block_size: Sequence[int] | int | None = None,
        is_negative_scale: bool = False,
        *,
        name: str = "",
        compute_data_type: Any = None,
    ) -> Tensor:
        inputs, settings = (
            {"X": input, "scale": descale},
            {"block_size": block_size, "is_negative_scale": is_negative_scale},
        )
        return only_output(
            self._node(
                "block_scale_dequantize", "BLOCK_SCALE_DEQUANTIZE", name, inputs, ["Y"], compute_data_type, **settings
            )
        )
