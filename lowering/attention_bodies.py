"""The scalar bodies of `kernel.attention`. What they compute is first said in graph ops, beside the op."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ..dialects import cudnn, scalar
from ..dialects.builder import GraphBuilder
from ..dialects.cudnn.attention import CELL, IS_MASKED, MASK_BLOCK, MATTERS
from ..dialects.cudnn.views import project
from ..dialects.dtypes import BF16, BOOL, F32, I64
from ..dialects.kernel.attention import FLOAT8_PEAK, LONGEST, RESULT_LANES
from ..dialects.sizes import Size, Sizes, divisor, dot
from ..dialects.tensor import VECTOR_BYTES, Tensor, TensorType, tensor_of
from ..passes.composites import decompose
from ..passes.composites.attention import GraphSteps
from ..passes.domain import Domain, pin_all
from ..passes.rewriting import returned
from .bodies.addressing import Arguments, Body, Guards
from .bodies.elements import ALWAYS, Elements
from .bodies.scores import ScoreBody, factor_of


class _Given(Elements):
    """Some values are the body's own arguments."""

    def __init__(self, body: Body, domain: Domain, order: Sequence[int]) -> None:
        super().__init__(body, domain, lambda argument: order.index(argument.index))
        self.given: dict[SSAValue, SSAValue] = {}

    def own(self, value: SSAValue) -> SSAValue:
        """At the body's point, which may have fewer axes."""
        return self.at(value, (*self.body.indices, 0, 0, 0)[:4])

    def _compute(self, value: SSAValue, index: Sizes, guards: Guards) -> SSAValue:
        if value in self.given and (tensor_of(value).dtype == F32 or self._is_own(value, index)):
            return self.body.from_stored(self.given[value], tensor_of(value).dtype)
        return super()._compute(value, index, guards)

    def _is_own(self, value: SSAValue, index: Sizes) -> bool:
        own = project(self.body.indices, tensor_of(value).shape)
        return tuple(map(self.body.resolve, index)) == own


class _FromProduct(GraphSteps):
    """Attention's steps up to its softmax, with a stand-in for the first product."""

    def __init__(self, b: GraphBuilder, op: cudnn.SdpaOp, product: SSAValue) -> None:
        super().__init__(b, op)
        self._product = product

    def product(self, left: SSAValue, right: SSAValue, **lengths: str) -> SSAValue:
        return self._product

    def scores(self) -> SSAValue:
        return self._scores(self._product, self._product)[1]


class AttentionBodies:
    """`order` lists the arguments of the op's block in the order of the buffers. The block gains ops."""

    def __init__(
        self, op: cudnn.SdpaOp, arguments: Arguments, order: Sequence[int], staged: SSAValue | None, pack: int
    ) -> None:
        assert op.parent
        self.op, self.block, self.b, self.ports = op, op.parent, GraphBuilder(op), op.named_operands
        self.arguments, self.order, self.staged, self.pack = arguments, order, staged, pack
        self.domain = pin_all(Domain.around(op), self.block.ops)
        self.results = {value: buffer for buffer, value in enumerate(returned(self.block), len(order))}
        self.has_cells = "blocks" in self.ports
        self.uses_keys = bool(op.unnamed_operands) or not {"bias", "mask", "block_mask"}.isdisjoint(self.ports)
        self.lanes = 2 if self.uses_keys and divisor(op.key_count) % 2 == 0 else 1
        self.is_float8 = op.inputs[0].dtype.is_float8
        self.scale = 1.0
        """What `score` leaves for the template to multiply by, which costs it nothing."""

    def all(self) -> list[Block]:
        parts = self._sequence, self._places, self._cells, self._present, self._score, self._mask, self._row
        return [*(part() for part in parts), self._epilogue()]

    def _elements(self, extents: Sizes, lanes: int = 1, extra: Sequence[Attribute] = ()) -> _Given:
        return _Given(Body(self.arguments, extents, lanes, extra), self.domain, self.order)

    def _of_scores(self, extents: Sizes, lanes: int, extra: Sequence[Attribute]) -> _Given:
        body = ScoreBody(self.arguments, extents, lanes, extra)
        body.approximates_tanh = self.op.inputs[0].dtype == BF16
        return _Given(body, self.domain, self.order)

    def _stand_in(self, elements: _Given, shape: Sizes, position: int) -> SSAValue:
        """A value for the f32 argument at this position of the body."""
        value = self.block.insert_arg(TensorType(Tensor(shape, F32)), len(self.block.args))
        elements.given[value] = elements.body.block.args[position]
        return value

    def _length(self, elements: _Given, port: str, extent: Size) -> SSAValue:
        """Kept within the tensors, whatever they hold."""
        body, most = elements.body, elements.body.run_time(extent)
        if port not in self.ports:
            return most
        return body.op("minsi", body.op("maxsi", body.retype(elements.own(self.ports[port]), builtin.i64), 0), most)

    def _sequence(self) -> Block:
        op, elements = self.op, self._elements(self.op.score_shape[:1])
        body = elements.body
        queries, keys = map(partial(self._length, elements), ("q_lengths", "kv_lengths"), op.score_shape[2:])
        left, right = (body.run_time(LONGEST if each is None else min(each, LONGEST)) for each in (op.left, op.right))
        if op.anchor == "end":
            shift = body.op("subi", keys, queries)
            left = left if op.left is None else body.op("subi", left, shift)
            right = right if op.right is None else body.op("addi", right, shift)
        return body.finish(*(body.retype(each, builtin.i32) for each in (queries, keys, left, right)))

    def _checked(self, body: Body, holds: SSAValue, value: SSAValue, message: str) -> SSAValue:
        return body.add(scalar.CheckOp.make([holds, value], [builtin.i64], message=message))

    def _start(self, elements: _Given, name: str, tensor: Tensor, multiple: int) -> Size:
        """Where the body's batch entry begins, in elements."""
        body = elements.body
        if f"{name}_offsets" not in self.ports:
            return body.indices[0] * tensor.layout[0] if tensor.shape[0] != 1 else 0
        start = body.retype(elements.own(self.ports[f"{name}_offsets"]), builtin.i64)
        is_whole = body.compare("eq", body.op("andi", start, -(2**63) + multiple - 1), 0)
        start = self._checked(body, is_whole, start, f"ragged offsets must be multiples of {multiple}, from 0 up")
        return body.computed_index(body.op("shrsi", start, multiple.bit_length() - 1), LONGEST**2) * multiple

    def _places(self) -> Block:
        elements = self._elements((self.op.score_shape[0], LONGEST))
        body, (_, position) = elements.body, elements.body.indices
        if "q_lengths" not in self.ports:
            return body.finish(*[body.constant(0, builtin.i64)] * 3)
        offsets: list[SSAValue] = []
        for name, tensor in zip("qkv", self.arguments.buffers, strict=False):
            if f"{name}_pages" in self.ports:
                offset = dot((self._page(elements, name, tensor), 0, position % tensor.shape[2], 0), tensor.layout)
            else:
                start = self._start(elements, name, tensor, VECTOR_BYTES // tensor.dtype.bytes)
                offset = start + position * tensor.layout[2]
            offsets.append(body.index(offset))
        return body.finish(*offsets)

    def _page(self, elements: _Given, name: str, pool: Tensor) -> Size:
        """An empty sequence may have no page at all."""
        body, table = elements.body, self.ports[f"{name}_pages"]
        buffer, layout = elements.buffer_of(table), tensor_of(table).layout  # pyright: ignore[reportArgumentType]
        place = self._start(elements, f"{name}_pages", tensor_of(table), 1)
        is_needed = body.compare("gt", self._length(elements, "kv_lengths", self.op.key_count), 0)
        place = body.select(is_needed, body.index(place + body.indices[1] // pool.shape[2] * layout[2]), 0)
        page = body.select(
            is_needed, body.retype(body.add(scalar.LoadOp.make([place], [builtin.i32], buffer=buffer)), builtin.i64), 0
        )
        is_known = body.compare("ult", page, body.index(pool.shape[0]))
        return body.computed_index(self._checked(body, is_known, page, "index out of range"), pool.shape[0])

    def _cells(self) -> Block:
        batch, heads, *lengths = self.op.score_shape
        elements = self._elements((batch, heads, *((length + CELL - 1) // CELL for length in lengths)))
        body = elements.body
        if self.has_cells:
            return body.finish(elements.own(self.ports["blocks"]))
        if "block_mask" not in self.ports or "mask" in self.ports:
            return body.finish(body.constant(MATTERS | IS_MASKED, builtin.i32))
        row, column = (index // (MASK_BLOCK // CELL) for index in body.indices[2:])
        byte = body.retype(elements.at(self.ports["block_mask"], (*body.indices[:2], row, column // 8)), builtin.i64)
        is_set = body.compare("ne", body.op("andi", body.op("shrsi", byte, body.index(column % 8)), 1), 0)
        return body.finish(body.select(is_set, body.constant(MATTERS, builtin.i32), IS_MASKED))

    def _present(self) -> Block:
        """The part of the mask that hides a key from all of a tile's queries."""
        op, (batch, heads, _, keys) = self.op, self.op.score_shape
        elements = self._elements((batch, heads, keys))
        body, present = elements.body, None
        for part in _conjuncts(self.ports["mask"]) if "mask" in self.ports and op.safe and op.fill == -math.inf else ():
            shape = tensor_of(part).shape
            if shape[2] == 1 != shape[3] and 1 in (shape[1], self.pack):
                own = elements.at(part, (*body.indices[:2], 0, body.indices[2]))
                present = own if present is None else body.op("andi", present, own)
        return body.finish(body.to_stored(present or body.constant(1, builtin.i1), BOOL))

    def _in_parts(self, value: SSAValue) -> SSAValue:
        """Once no composite op leads to it."""
        held = self.b.op(cudnn.PointwiseOp, value, mode="cast", into=F32).owner
        assert isinstance(held, Operation)
        while parts := [op for op in self.block.ops if isinstance(op, cudnn.ActivationOp | cudnn.PositionOp)]:
            decompose(parts[0])
        return held.results[0]

    def _score(self) -> Block:
        op, staged = self.op, [scalar.stored_type(tensor_of(self.staged).dtype)] if self.staged else []
        elements = self._of_scores(op.score_shape, self.lanes, [builtin.f32, *staged])
        if self.staged:
            elements.given[self.staged] = elements.body.block.args[-1]
        if self.is_float8 and not (op.regions or op.alibi or "bias" in self.ports):
            return self._score_in_base_two(elements)
        own = self.b.changed(op, bias=None) if self.has_cells else op
        score = elements.own(
            self._in_parts(_FromProduct(self.b, own, self._stand_in(elements, op.score_shape, 4)).scores())
        )
        unscaled, factor = factor_of(score)
        only_hides = op.fill == -math.inf and not (self.has_cells and "bias" in self.ports)
        if only_hides and 2**-30 < factor < 2**30:
            score, self.scale = unscaled, factor
        return elements.body.finish(score)

    def _scaled(self, value: SSAValue, *ports: str) -> SSAValue:
        given = (self.ports[port] for port in ports if port in self.ports)
        return reduce(lambda x, y: self.b.pointwise("mul", x, y, compute=F32, into=F32), given, value)

    def _score_in_base_two(self, elements: _Given) -> Block:
        """One multiplication for all scales, the template's included."""
        self.scale, number = math.log(2), self.b.constant(self.op.scale / math.log(2), F32, (1, 1, 1, 1))
        factor = self._scaled(number, "scale_by", "descale_q", "descale_k")
        score = self.b.pointwise("mul", self._stand_in(elements, self.op.score_shape, 4), factor)
        return elements.body.finish(elements.own(score))

    def _mask(self) -> Block:
        elements = self._of_scores(self.op.score_shape, self.lanes, [builtin.f32])
        scores = self._stand_in(elements, self.op.score_shape, 4)
        if self.has_cells and "bias" in self.ports:
            scores = self.b.pointwise("add", scores, self.ports["bias"], compute=F32)
        return elements.body.finish(elements.own(GraphSteps(self.b, self.op).restricted(scores)))

    def _row(self) -> Block:
        op, f, shape = self.op, self.b.pointwise, (*self.op.score_shape[:3], 1)
        elements = self._of_scores(shape[:3], 1, [builtin.f32] * 2)
        peak, total = (self._stand_in(elements, shape, position) for position in (3, 4))
        share = self.b.constant(1.0, F32, (1, 1, 1, 1))
        if sink := self.ports.get("sink"):
            top = f("maximum", sink, peak)
            top = f("where", f("eq", top, -math.inf), 0.0, top)
            share = f("exp", f("sub", peak, top))
            peak, total = top, f("add", f("mul", total, share), f("exp", f("sub", sink, top)))
        factor, stats = f("div", share, total), f("add", peak, f("log", total))
        factor = f("where", f("eq", total, 0.0), 0.0, factor) if op.safe else factor
        if "q_lengths" in self.ports:
            is_inside = self._is_a_query()
            factor, stats = f("where", is_inside, factor, 0.0), f("where", is_inside, stats, -math.inf)
        if (result := op.named_results.get("stats")) and result in self.results:
            self._store(elements, "stats", result, (*elements.body.indices, 0), elements.own(stats))
        if self.is_float8:
            self._keep_largest(elements.body, "amax_s", elements.own(f("minimum", f("mul", factor, FLOAT8_PEAK), 1.0)))
        return elements.body.finish(elements.own(self._scaled(factor, "scale_s", "descale_s", "descale_v")))

    def _is_a_query(self) -> SSAValue:
        return self.b.pointwise("lt", self.b.iota(self.op.score_shape[2], 2, 4), self.ports["q_lengths"], compute=I64)

    def _keep_largest(self, body: Body, name: str, element: SSAValue) -> None:
        if (result := self.op.named_results.get(name)) and result in self.results:
            body.store(self.results[result], (0, 0, 0, 0), body.op("absf", element), combine="amax")

    def _epilogue(self) -> Block:
        op, dtype = self.op, self.op.output.dtype
        given = dtype if dtype.is_half else F32
        if self.is_float8:  # `scale_o` is yet to come, so f16 lacks the range
            given = BF16 if dtype.is_float8 or dtype == BF16 else F32
        elements = self._elements(op.output.shape, RESULT_LANES, [scalar.stored_type(given)])
        body, result = elements.body, elements.body.block.args[-1]
        body.converts_float8 = True
        body.define(self.domain.point, body.indices)
        result = body.from_stored(result, given)
        if "q_lengths" in self.ports and "o_offsets" not in self.ports:
            result = body.select(elements.own(self._is_a_query()), result, 0)  # padding may have made it NaN
        if self.is_float8:
            self._keep_largest(body, "amax_o", result)
            result = body.op("mulf", result, body.retype(elements.own(self.ports["scale_o"]), builtin.f32))
        elements.known[op.result, self.domain.point, ALWAYS] = (
            result if given == dtype and not self.is_float8 else body.convert(result, dtype)
        )
        for value in (value for value in self.results if value not in op.results[1:]):
            op.require(value in self.domain.pinned, "each result of attention must follow from its own")
            self._store(elements, "o", value, self.domain.pinned[value], elements.at(value, self.domain.pinned[value]))
        return body.finish()

    def _store(self, elements: _Given, name: str, value: SSAValue, index: Sizes, element: SSAValue) -> None:
        buffer = self.results[value]
        if f"{name}_offsets" in self.ports:
            tensor = self.arguments.buffers[buffer]
            index = (self._start(elements, name, tensor, RESULT_LANES if name == "o" else 1), *index[1:])
            self.arguments.buffers[buffer] = replace(tensor, strides=(1, *tensor.layout[1:]))
        elements.body.store(buffer, index, element)


def _conjuncts(mask: SSAValue) -> Iterator[SSAValue]:
    op = mask.owner
    if isinstance(op, cudnn.BroadcastOp) or (
        isinstance(op, cudnn.PointwiseOp) and op.mode == "bitwise_and" and op.compute_dtype == BOOL
    ):
        yield from (part for operand in op.operands if tensor_of(operand).dtype == BOOL for part in _conjuncts(operand))
    else:
        yield mask
