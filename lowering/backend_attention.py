"""Attention as cuDNN's descriptors: its one unified op, or the sequence of steps that it recognises."""

from collections.abc import Hashable
from dataclasses import replace

from ..dialects import backend, cudnn
from ..dialects.dtypes import F32, I32, DType
from ..dialects.sizes import Size, Sizes, divisor, dot
from ..dialects.target import Target
from ..dialects.tensor import Tensor
from ..passes.composites.attention_steps import AttentionSteps
from ..passes.engines.limits import is_unified
from .backend_edges import Edge, EdgeGraph, Settings, transposed
from .backend_pointwise import lower_pointwise


def lower_attention(graph: EdgeGraph, op: cudnn.AttentionOp, target: Target) -> None:
    op.require(not op.port("mask"), "run gate before lowering to cuDNN")
    steps = _BackendSteps(graph, op, target)
    if not isinstance(op, cudnn.SdpaOp):
        steps.backward()
    elif is_unified(op, target):
        steps.unified()
    else:
        steps.forward()


class _BackendSteps(AttentionSteps[Edge]):
    def __init__(self, graph: EdgeGraph, op: cudnn.AttentionOp, target: Target) -> None:
        super().__init__(op)
        self.graph, self.target, self.given = graph, target, op.named_operands
        self._modifications: dict[Hashable, Edge] = {}

    def _optional(self, port: str) -> Edge | None:
        return self.graph.read(self.given[port]) if port in self.given else None

    def _stored(self, port: str) -> Edge:
        offsets = self._optional(f"{port}_offsets")
        if not offsets and port not in self.op.ports:
            return self.graph.read(self.given[port])
        edge = self.graph.fresh(self.given[port], keeps_strides=bool(offsets))
        edge.offsets = offsets
        return edge

    def operand(self, port: str, transposed: bool = False) -> Edge:
        edge = self._stored(port)
        if f"{port}_pages" in self.given:
            pool, (_, heads, _, depth) = edge, edge.shape
            edge = self.graph.virtual((self.op.score_shape[0], heads, self.op.key_count, depth), pool.tensor.dtype)
            tables = {"sequence_desc": self._stored("kv_lengths"), "page_table_desc": self._stored(f"{port}_pages")}
            self.graph.add(backend.PagedLoadOperationOp, container_desc=pool, ydesc=edge, **tables)
        return self._turned(edge) if transposed else edge

    def _turned(self, edge: Edge) -> Edge:
        """An edge that only this op reads is declared the other way round; one that the graph computes is reshaped."""
        if edge in self.graph.known.values():
            return self.transposed(edge)
        edge.tensor = transposed(edge.tensor)
        return edge

    def result(self, name: str, value: Edge) -> None:
        value.offsets = self._optional(f"{name}_offsets")
        self.graph.write(self.op.named_results[name], value, keeps_strides=bool(value.offsets))

    def number(self, value: float | Size, dtype: DType = F32) -> Edge:
        return self.graph.number(value, dtype)

    def table(self, values: list[float]) -> Edge:
        return Edge(self.graph.placed(Tensor((1, len(values), 1, 1), F32)), supplied={"table": tuple(values)})

    def apply(self, mode: str, *operands: Edge, into: DType | None = None) -> Edge:
        shapes = zip(*(edge.shape for edge in operands), strict=True)
        shape = tuple(next((size for size in sizes if size != 1), 1) for sizes in shapes)
        return self.graph.pointwise(mode, *operands, out=self.graph.virtual(shape, into or F32), compute=into or F32)

    def position(self, scores: Edge, axis: int, compute: DType) -> Edge:
        return self.graph.pointwise(
            "GEN_INDEX", scores, out=self.graph.virtual(scores.shape, I32), compute=compute, axis=axis
        )

    def reduce(self, mode: str, value: Edge, shape: Sizes) -> Edge:
        return self.graph.reduce(mode, value, self.graph.virtual(shape))

    def product(self, left: Edge, right: Edge, **lengths: str) -> Edge:
        overrides = {axis: edge for axis, own in lengths.items() if (edge := self._optional(f"{own}_lengths"))}
        return self.graph.matmul(left, right, self.graph.virtual((*left.shape[:3], right.shape[3])), **overrides)

    def transposed(self, value: Edge) -> Edge:
        turned = Edge(transposed(value.tensor), offsets=None if self.is_float8 else value.offsets)
        self.graph.add(backend.ReshapeOperationOp, xdesc=value, ydesc=turned)
        return turned

    def narrowed(self, value: Edge, dtype: DType) -> Edge:
        value.tensor = replace(value.tensor, dtype=dtype)
        return value

    def modified(self, region: int, *scores: Edge) -> Edge:
        """What `score_mod_bprop` computes again from the scores is taken from `score_mod`."""
        graph, block = self.graph, self.op.regions[region].block
        graph.known.update(zip(block.args, (*scores, *map(graph.read, self.op.unnamed_operands)), strict=True))
        graph.computed.update(block.args[: len(scores)])
        *ops, end = block.ops
        for op in ops:
            key = (op.name, *map(graph.read, op.operands), repr(op.properties), op.results[0].type)
            if key not in self._modifications or region == 0:
                lower_pointwise(graph, op)
                self._modifications[key] = graph.read(op.results[0])
            graph.known[op.results[0]] = self._modifications[key]
        return graph.read(end.operands[0])

    def softmax(self, scores: Edge) -> Edge:
        f, outputs, sink, rows = self.apply, self.op.outputs, self._optional("sink"), (*scores.shape[:3], 1)
        largest = self.reduce("max", scores, rows)
        largest = f("maximum", largest, sink) if sink else largest
        weights = f("exp", f("sub", scores, largest))
        share = sink and f("exp", f("sub", sink, largest))
        total = self.reduce("sum", weights, rows)
        total = f("add", total, share) if share else total
        if "max" in outputs:
            self.result("max", largest)
            self.result("sum_exp", total)
        else:  # the statistics belong to the sequence even when they are not used
            stats = f("add", largest, f("log", total))
            if "stats" in outputs:
                self.result("stats", stats)
        return f("div", weights, total)

    def drawn_mask(self) -> Edge:
        mask = self.graph.virtual(self.op.score_shape)
        settings = Settings(
            backend.RngOp, {"distribution": "BERNOULLI", "bernoulli_dist_probability": 1.0 - self.op.dropout}
        )
        self.graph.add(
            backend.RngOperationOp,
            desc=settings,
            seed=self._stored("seed"),
            offset_desc=self._stored("offset"),
            ydesc=mask,
        )
        if "rng_dump" in self.op.outputs:
            self.result("rng_dump", mask)
        return mask

    def staged(self, value: Edge, name: str) -> Edge:
        """That the sum for `dq` does not pass through the workspace is how cuDNN is asked to be deterministic."""
        op = self.op
        assert isinstance(op, cudnn.SdpaBackwardOp)
        if name == "dq" and (op.deterministic or "d_bias" in op.outputs):
            return value
        if name in ("dk", "dv"):
            self.narrowed(value, self.tensors["q"].dtype)
        if tokens := self._tokens(op, name):
            like = self.tensors["stats"] if name == "stats" else self.graph.declared(op.named_results[name])
            group = value.shape[1] // like.shape[1]
            strides = tuple(stride * (group if axis in (0, 2) else 1) for axis, stride in enumerate(like.layout))
            value.tensor, value.offsets = value.tensor.with_strides(strides), self._optional(f"{name}_offsets")
            value.supplied["workspace"] = F32.bytes * (
                dot((0, value.shape[1] - 1, tokens, 0), strides) + value.shape[3]
            )
        elif name in ("stats", "dq"):
            value.supplied["workspace"] = value.tensor.span_bytes
        return self.apply("cast", value) if name == "dq" else value

    def _tokens(self, op: cudnn.SdpaBackwardOp, name: str) -> int | None:
        """How many rows a ragged partial result has. cuDNN gets those wrong for some head dims and some GPUs."""
        suits = all(
            divisor(self.tensors[port].shape[3]) % 16 == 0 for port in "qv"
        ) and self.target.capability // 10 not in (8, 12)
        return (
            (op.kv_tokens if name in ("dk", "dv") else op.q_tokens)
            if suits and f"{name}_offsets" in self.given
            else None
        )

    def unified(self) -> None:
        results = {name: self.graph.virtual(()) for name in self.op.result_names}
        for name, edge in results.items():
            self.result(name, edge)
        ports = {"qdesc": "q", "kdesc": "k", "vdesc": "v", "block_mask_desc": "block_mask", "scaledesc": "scale_by"}
        ports |= {"page_table_kdesc": "k_pages", "page_table_vdesc": "v_pages"}
        ports |= {"seq_len_qdesc": "q_lengths", "seq_len_kvdesc": "kv_lengths"}
        operands = {"scaledesc": self.number(self.op.scale)} | {
            key: self._stored(port) for key, port in ports.items() if port in self.given
        }
        self.graph.add(backend.SdpaOperationOp, odesc=results["o"], statsdesc=results.get("stats"), **operands)
