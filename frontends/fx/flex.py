"""`flex_attention` as one `cudnn.sdpa`. Its region holds what depends on the score, and all else stays outside."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch._higher_order_ops.flex_attention import flex_attention as FLEX
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention.flex_attention import _vmap_for_bhqkv, flex_attention
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import cudnn
from ...dialects.builder import GraphBuilder
from ...dialects.dtypes import F32
from ...dialects.tensor import tensor_of
from ...passes.rewriting import views_above
from .capture import decompositions
from .flex_blocks import RedundantTables, Tables
from .flex_mods import evaluate, places
from .rules import RULES, Site, rule
from .rules_float8 import narrowed

Traced = tuple[fx.GraphModule, list[fx.Node]]
"""A graph that computes the operands of `cudnn.sdpa`, and the nodes that it takes."""


def _operands(q: Tensor, k: Tensor, v: Tensor) -> list[Tensor]:
    """Flex lets one batch entry of keys serve all queries, and keys be narrower than queries."""
    dtype = torch.bfloat16 if q.dtype.itemsize == 1 else q.dtype
    return [tensor.to(dtype).expand(q.shape[0], -1, -1, -1) for tensor in (q, k, v)]


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.float64 if tensor.dtype == torch.float64 else torch.float32)


def _for_each_head(shared: Tensor, q: Tensor) -> Tensor:
    return shared.unsqueeze(2).expand(-1, -1, q.shape[1] // shared.shape[1], -1, -1).flatten(1, 2)


def _scores(q: Tensor, k: Tensor, scale: float) -> Tensor:
    return _wide(q) @ _for_each_head(_wide(k), q).mT * scale


def _unit_of_statistics(options: dict[str, Any]) -> float:
    """The operator gives logarithms to base 2, and `flex_attention` converts them. Newer ones exempt one backend."""
    is_natural = options.get("BACKEND") == "FLASH" and "stats_are_log2" in inspect.getsource(flex_attention)
    return 1.0 if is_natural else 1 / math.log(2)


def stored(*arguments: Any) -> tuple[Tensor, ...]:
    """The operator by ordinary ops, which store the scores. Unlike eager's, it obeys the tables."""
    query, key, value, score_mod, block_mask, scale, options, score_captures, mask_captures = arguments
    q, k, v = _operands(query, key, value)
    scores = _scores(q, k, scale)
    where = places(scores.shape, q.device)
    indices = [place.flatten() for place in where]
    with TransformGetItemToIndex():
        scores = _vmap_for_bhqkv(lambda *own: score_mod(*own, *score_captures), (0,))(scores, *indices).to(scores.dtype)
        visible = _vmap_for_bhqkv(lambda *own: block_mask[-1](*own, *mask_captures), ())(*indices)
    if tables := Tables.of(block_mask):
        visible, _ = tables.applied(visible, where)
    scores = torch.where(visible, scores, -math.inf)
    attended = (torch.ops.aten._safe_softmax(scores, -1).to(v.dtype) @ _for_each_head(v, q)).to(query.dtype)
    statistics = (
        each.float() * _unit_of_statistics(options) for each in (scores.logsumexp(-1), scores.detach().amax(-1))
    )
    order = [*sorted((2, 1, 0), key=query.stride, reverse=True), 3]  # flex lays the result out like the queries
    return attended.permute(order).contiguous().permute([order.index(axis) for axis in range(4)]), *statistics


@rule("flex_lib::zeros_and_scatter")
def _gradient_of_look_up(s: Site, shape: Any, indices: Sequence[SSAValue], values: SSAValue) -> SSAValue:
    return RULES[torch.ops.aten.index_put](s, s.b.constant(0, s.out.dtype, s.out.shape), indices, values, True)


def _pinned(*arguments: Any) -> tuple[Tensor, ...]:
    q, k, v, score_mod, block_mask, scale, *rest = arguments
    torch._check(k.shape[2] == v.shape[2], lambda: "flex_attention takes as many values as keys")
    rest = [(*block_mask[:-3], *map(int, block_mask[-3:-1]), block_mask[-1]), float(scale), *rest]  # these are fixed
    if torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in (q, k, v, *rest[3])):
        return stored(q, k, v, score_mod, *rest)
    # Flex traces with a score of the queries' dtype, which would round the constants and steps of `score_mod`.
    return FLEX(q, k, v, lambda score, *others: score_mod(_wide(score), *others), *rest)


def _fix_constants(mod: fx.GraphModule) -> None:
    """A float that a mod closes over is guarded on. Export's buffers must not become inputs in AOTAutograd."""
    for node in mod.graph.find_nodes(op="call_method", target="item"):
        if isinstance(number := node.meta.get("example_value"), torch.SymFloat) and number.node.has_hint():
            node.replace_all_uses_with(float(number))  # pyright: ignore[reportArgumentType]
            mod.graph.erase_node(node)
    vars(mod).update(mod._buffers)
    mod._buffers.clear()
    mod.recompile()


def replace(module: fx.GraphModule, replacement: Callable[..., Any] = _pinned) -> None:
    for inner in (inner for inner in module.modules() if isinstance(inner, fx.GraphModule)):
        if nodes := inner.graph.find_nodes(op="call_function", target=FLEX):
            for node in nodes:
                node.target = replacement
                for mod in (_attribute(inner, source) for source in node.all_input_nodes):
                    if isinstance(mod, fx.GraphModule):
                        _fix_constants(mod)
            inner.recompile()


def trace(node: fx.Node, redundant: RedundantTables) -> Traced:
    """This may find that two symbolic sizes are equal, and so comes before the import of any node."""
    module = node.graph.owning_module
    arguments: Any = fx.map_arg(node.args, lambda source: _attribute(module, source))
    q, k = (source.meta["val"] for source in arguments[:2])
    tables = Tables.of(arguments[4])
    reads_tables = tables is not None and not redundant.admit(tables, arguments[4][-1], (*q.shape[:3], k.shape[2]))
    sources = [source for source in node.all_input_nodes if _attribute(module, source) is source]

    def prepare(*examples: Any) -> list[Tensor | None]:
        return _prepared(fx.map_arg(arguments, dict(zip(sources, examples, strict=True)).__getitem__), reads_tables)

    with q.fake_mode:
        traced = make_fx(prepare, decompositions())(*(source.meta["val"] for source in sources))
    traced.graph.eliminate_dead_code()
    return traced, sources


def translate(s: Site, prepared: Sequence[Any]) -> list[SSAValue | None]:
    """`prepared` has the imported results of `trace`."""
    q, k, v, scores, modified, mask, blocks = prepared
    scale, options = s.example(5), s.example(6)
    region, operands = _outlined(s.b, scores, modified)
    outputs = tuple(name for position, name in ((1, "stats"), (2, "max")) if s.uses(position))
    is_all = isinstance(always := views_above(mask)[0].owner, cudnn.ConstantOp) and always.value
    ports = {"mask": None if is_all else mask, "blocks": blocks}
    op = s.b.make(cudnn.SdpaOp, [q, k, v, *operands], region, scale=scale, outputs=outputs, **ports)
    rows = {
        name: s.b.reshape(s.b.pointwise("mul", value, _unit_of_statistics(options), into=F32), s.out.shape[:3])
        for name, value in zip(outputs, op.results[1:], strict=True)
    }
    attended = narrowed(s.b, op.results[0], s.out.dtype) if s.out.dtype.is_float8 else op.results[0]
    return [attended, rows.get("stats"), rows.get("max")]


def _attribute(module: Any, node: fx.Node) -> Any:
    """A node that names a `score_mod` or a `mask_mod` gives way to it."""
    held = getattr(module, str(node.target), None) if node.op == "get_attr" else None
    return held if isinstance(held, fx.GraphModule) else node


def _prepared(arguments: Any, reads_tables: bool) -> list[Tensor | None]:
    """The scores are computed only to be modified. They stay in the graph if `score_mod` cannot become a region."""
    query, key, value, score_mod, block_mask, scale, _, score_captures, mask_captures = arguments
    q, k, v = _operands(query, key, value)
    scores = _scores(q, k, scale)
    where = places(scores.shape, q.device)
    modified = evaluate(score_mod, [scores], where, score_captures).to(scores.dtype).expand(scores.shape)
    masks = (evaluate(block_mask[-1], [], where, mask_captures).bool(), None)
    if reads_tables and (tables := Tables.of(block_mask)):
        masks = tables.applied(masks[0], where)
    return [q, k, v, scores, modified, *masks]


def _outlined(outer: GraphBuilder, scores: SSAValue, modified: SSAValue) -> tuple[list[Block], list[SSAValue]]:
    """The region, if one is needed, and its operands."""
    if modified is scores:
        return [], []
    steps, reached, op = list[Operation](), {scores}, scores.owner
    while isinstance(op, Operation) and (op := op.next_op):
        if not reached.isdisjoint(op.operands):
            steps.append(op)
            reached.update(op.results)
    if not all(isinstance(step, cudnn.PointwiseOp) for step in steps):
        steps = []  # then `modified` is computed from stored scores, and the region only hands it on
    block = Block(arg_types=[scores.type])
    inner, copies, operands = GraphBuilder(block), dict[SSAValue, SSAValue]({scores: block.args[0]}), list[SSAValue]()
    inner.location = outer.location

    def bring_in(value: SSAValue) -> SSAValue:
        if value not in copies:
            if isinstance(constant := views_above(value)[0].owner, cudnn.ConstantOp):
                copies[value] = inner.constant(constant.value, constant.dtype, tensor_of(value).shape)
            else:
                operands.append(value)
                copies[value] = block.insert_arg(value.type, len(block.args))
        return copies[value]

    for step in steps:
        for operand in step.operands:
            bring_in(operand)
        inner.insert(step.clone(copies))
    inner.insert(cudnn.ReturnOp.make([bring_in(modified)]))
    return [block], operands
