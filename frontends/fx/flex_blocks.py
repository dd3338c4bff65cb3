"""What the tables of a `BlockMask` mean: flex visits only the listed blocks, and skips `mask_mod` in the full ones."""

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import is_fake, unset_fake_temporarily
from torch.nn.attention.flex_attention import _LARGE_SPARSE_BLOCK_SIZE

from ...dialects.cudnn.attention import CELL, IS_MASKED, MATTERS
from .flex_mods import evaluate, places, spell_out_numbers

aten = torch.ops.aten
_HIDDEN, _FULL, _PARTIAL = IS_MASKED, MATTERS, MATTERS | IS_MASKED
_CHANGED = (
    "cudnnc: this CUDA graph was captured for a BlockMask that said no more than its mask_mod, and the tables have "
    "changed since. Write to a table between two warm-up calls, and the plan will read the tables"
)


@dataclass(frozen=True)
class Tables:
    lists: Sequence[Any]
    """`kv_num_blocks` and `kv_indices`, then those of the full blocks if there are any."""
    block: tuple[int, int]

    @classmethod
    def of(cls, block_mask: Sequence[Any]) -> Self | None:
        """From `BlockMask.as_tuple()`. None for what stands in where no mask was given."""
        block = (block_mask[-3], block_mask[-2])
        lists = [each for each in block_mask[2:6] if each is not None]
        return None if block == (_LARGE_SPARSE_BLOCK_SIZE,) * 2 else cls(lists, block)

    def states(self, keys: Any) -> Tensor:
        """An entry of `cudnn.sdpa`'s `blocks` for each block. A spare column takes the entries that are not in use."""
        columns = (keys + self.block[1] - 1) // self.block[1]
        rows = [1] * (3 - self.lists[0].dim()) + list(self.lists[0].shape)
        states = self.lists[0].new_full([*rows, columns + 1], _HIDDEN, dtype=torch.int32)
        for counts, indices, state in zip(self.lists[::2], self.lists[1::2], (_PARTIAL, _FULL), strict=False):
            in_use = torch.arange(indices.shape[-1], device=indices.device) < counts.unsqueeze(-1)
            listed = torch.where(in_use & (indices >= 0) & (indices < columns), indices.long(), columns)
            states = states.scatter(3, listed.reshape(*rows, indices.shape[-1]), state)
        return states

    def states_at(self, states: Tensor, where: Sequence[Tensor]) -> Tensor:
        """Batch entries and heads take the tables' entries in turn, as in flex."""
        turns = [
            place.new_zeros(1, 1, 1, 1) if size == 1 else place % size
            for place, size in zip(where[:2], states.shape, strict=False)
        ]
        return aten.index(states, [*turns, where[2] // self.block[0], where[3] // self.block[1]])

    def applied(self, allowed: Tensor, where: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
        """What is visible where `mask_mod` gave `allowed`, and the `blocks` of that if no cell straddles two blocks."""
        states = self.states(where[3].shape[3])
        own = self.states_at(states, where)
        visible = (own == _FULL) | ((own == _PARTIAL) & allowed)
        if any(size % CELL for size in self.block):
            return visible, None
        cells = places([1, 1, *((where[axis].shape[axis] + CELL - 1) // CELL for axis in (2, 3))], states.device)
        return visible, self.states_at(states, [*where[:2], cells[2] * CELL, cells[3] * CELL])

    def only_repeat(self, mask_mod: fx.GraphModule, shape: Sequence[int]) -> bool:
        """Whether they leave the meaning of a `mask_mod` that reads nothing but `q_idx` and `kv_idx` as it is."""
        b, h, queries, keys = places(shape, self.lists[0].device)
        unread = [None] * (len(mask_mod.graph.find_nodes(op="placeholder")) - 4)
        if evaluate(mask_mod, [], [b, h, queries[:, :, :1], keys[..., :1]], unread).numel() != 1:
            return False
        states, agree = self.states(shape[3]), []
        for rows in queries.split(self.block[0], 2):  # a row of blocks at a time, to keep memory linear
            allowed = evaluate(mask_mod, [], [b, h, rows, keys], unread)
            own = self.states_at(states, [b, h, rows[:, :, :1], keys])
            shows_too_much = (own == _FULL) & ~allowed.all(2, keepdim=True)
            agree.append(~(shows_too_much | ((own == _HIDDEN) & allowed.any(2, keepdim=True))).any())
        return bool(torch.stack(agree).all())


@dataclass
class RedundantTables:
    """The tables that a plan ignores, because their values at compile time only repeated their `mask_mod`.

    That lets a causal mask become a band. The plan then serves only the calls that pass these very tensors, unchanged.
    """

    examples: dict[int, Any] = field(default_factory=dict)
    """The graph's real arguments by position, until the import ends."""
    _verdicts: dict[tuple[Any, ...], bool] = field(default_factory=dict)
    _ignored: dict[int, tuple[weakref.ref[Tensor], int]] = field(default_factory=dict)
    _values: dict[int, Tensor] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self._ignored)

    def admit(self, tables: Tables, mask_mod: fx.GraphModule, shape: Sequence[Any]) -> bool:
        """`tables` holds nodes. All layers that share a mask share one check."""
        arguments = list(tables.lists[0].graph.find_nodes(op="placeholder"))
        positions = [arguments.index(node) if node in arguments else -1 for node in tables.lists]
        real = [self.examples.get(position) for position in positions]
        if not all(map(_can_be_watched, real, tables.lists)):
            return False
        spell_out_numbers(mask_mod)
        captures = mask_mod.graph.find_nodes(op="get_attr") or any(
            node.users for node in list(mask_mod.graph.find_nodes(op="placeholder"))[4:]
        )
        if captures or not all(isinstance(size, int) and size for size in (*shape, *tables.block)):
            return False
        key = (*positions, *shape, tables.block, mask_mod.code)
        with unset_fake_temporarily():
            if key not in self._verdicts:
                self._verdicts[key] = Tables(real, tables.block).only_repeat(mask_mod, shape)
            if self._verdicts[key]:
                self._ignored |= {n: (weakref.ref(self.examples[n]), self.examples[n]._version) for n in positions}
                self._values |= {n: self.examples[n].clone() for n in positions}
        return self._verdicts[key]

    def are_in(self, arguments: Sequence[Any] | Mapping[int, Any]) -> bool:
        """Reads no values on the host. A CUDA graph replays without us, so it takes a check of the values along."""
        for position, (tensor, version) in self._ignored.items():
            if arguments[position] is not tensor() or arguments[position]._version != version:
                return False
        if _is_capturing():
            now, then = (torch.cat([each[n].flatten() for n in self._values]) for each in (arguments, self._values))
            aten._assert_async.msg((now == then).all(), _CHANGED)
        return True


def _can_be_watched(example: Any, node: fx.Node) -> bool:
    """An inference tensor does not count its changes, nor does any tensor count those that a plan makes."""
    if any(user.target is aten.copy_.default for user in node.users):
        return False
    if not isinstance(example, Tensor) or is_fake(example) or example.is_inference():
        return False
    return (example.dim(), example.dtype) == (node.meta["val"].dim(), node.meta["val"].dtype)


def _is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
