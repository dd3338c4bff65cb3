"""One cluster of blocks: their memories and barriers, TMA, and a scheduler that delays whatever may be delayed."""

import random
from collections import deque
from dataclasses import dataclass
from functools import partial

import numpy as np

from . import tensor_cores
from .warps import LANES, Warp, listed, width_of

SHARED_START, RANK_SHIFT = 1024, 24
_WITHOUT_EFFECT = ("fence", "prefetch", "griddepcontrol", "setmaxnreg")


@dataclass
class TensorMap:
    """Axes from fastest to slowest, with strides in bytes."""

    address: int
    extents: list
    strides: list
    box: list
    swizzle: int

    def places(self, corner, shared_start, is_store):
        """For each byte of a box: its address, whether it is inside the tensor, and its place in shared memory."""
        *indices, byte = np.indices([*reversed(self.box), self.strides[0]]).reshape(len(self.box) + 1, -1)
        indices = np.array(indices[::-1]).T + corner
        assert shared_start % 128 == 0 and not any(stride % 16 for stride in self.strides[1:])
        shared = tensor_cores.swizzled(shared_start + np.arange(len(byte)), self.swizzle)
        spill = -self.extents[0] % (16 // self.strides[0]) * is_store  # as an H200 does
        inside = (indices < [self.extents[0] + spill, *self.extents[1:]]).all(1)
        return self.address + indices @ self.strides + byte, inside, shared


class Barrier:
    def __init__(self, count):
        self.count, self.pending, self.bytes, self.phase = count, count, 0, 0

    def change(self, arrivals=0, size=0):
        self.pending, self.bytes = self.pending - arrivals, self.bytes + size
        assert self.pending >= 0, "more arrivals than the barrier counts"
        if self.pending == self.bytes == 0:
            self.pending, self.phase = self.count, self.phase ^ 1


class Block:
    def __init__(self, rank, shared_bytes, program, constants):
        self.rank, self.shared = rank, np.full(SHARED_START + shared_bytes, 0xFF, np.uint8)
        self.barriers, self.tensor, self.warps = {}, None, []
        self.constants = constants
        self.constants["__dynamic_shmem__0"] = SHARED_START + (rank << RANK_SHIFT)
        self.warps = [Warp(self, number, program) for number in range(program[2])]

    def barrier(self, address):
        assert not all(warp.is_done for warp in self.warps), "a signal reaches a block that has ended"
        return self.barriers[address % 2**RANK_SHIFT]

    def tensor_columns(self, first, count):
        assert self.tensor is not None and first + count <= self.tensor.shape[1], "outside the allocation"
        return self.tensor[:, first : first + count]


class Cluster:
    """Unless it has a `first` block other than 0, it is the whole grid, and so takes every tile."""

    def __init__(self, program, size, shared_bytes, memory, maps, seed, first=0):
        self.memory, self.maps, self.random = memory, list(maps.values()), random.Random(seed)
        names = {name: number for number, name in enumerate(maps)} | {"%nctaid.x": first + size}
        self.blocks = [Block(rank, shared_bytes, program, names | {"%ctaid.x": first + rank}) for rank in range(size)]
        self.loads, self.stores, self.meetings, self.copies = [], {}, {}, {}
        self.tensor_work = {block: deque() for block in self.blocks}

    @np.errstate(all="ignore")
    def run(self):
        """A few parties at a time stand still, while the others get as far ahead as they can."""
        warps = [warp for block in self.blocks for warp in block.warps]
        queues = [self.loads, *self.tensor_work.values()]
        parties = [*(partial(self._run_warp, warp) for warp in warps), *(partial(self._finish, q) for q in queues)]
        while not all(warp.is_done for warp in warps):
            self.random.shuffle(parties)
            lucky = parties[self.random.choice([1, 2, len(parties) // 2]) :]
            while self.random.random() < 0.99 and sum(party() for party in lucky):
                pass
            assert any(party() for party in parties) or all(warp.is_done for warp in warps), "deadlock"
        assert not self.loads and not any(self.tensor_work.values()), "work outlives the blocks"
        assert not any(group for groups in self.stores.values() for group in groups), "stores outlive their memory"
        assert all(block.tensor is None for block in self.blocks), "tensor memory is not given back"

    def _run_warp(self, warp):
        steps = 0
        while steps < 200 and not warp.is_done and warp.step(self._special):
            steps += 1
        return steps > 0

    def _finish(self, queue):
        """Loads end in any order, and the tensor cores' work in its own. Either may be slow, or all done at once."""
        if not queue:
            return False
        for _ in range(self.random.choice([1, len(queue)])):
            (queue.pop(self.random.randrange(len(queue))) if queue is self.loads else queue.popleft())()
        return True

    def _special(self, warp, name, *operands):
        own = {"ldmatrix": tensor_cores.ldmatrix, "mma": tensor_cores.warp_mma}.get(name[0])
        return None if name[0] in _WITHOUT_EFFECT else (own or getattr(self, f"_{name[0]}"))(warp, name, *operands)

    def _bytes_at(self, warp, name, address, size):
        places = warp.bits(address)[warp.active].astype(int)
        assert not (places % size).any(), "misaligned"
        (rank,) = set((places >> RANK_SHIFT).tolist()) if "shared::cluster" in name else (warp.block.rank,)
        memory, places = (
            (self.memory, places) if "global" in name else (self.blocks[rank].shared, places % 2**RANK_SHIFT)
        )
        return memory, places[:, None] + np.arange(size)

    def _ld(self, warp, name, results, address):
        size = width_of(name[-1]) // 8
        memory, places = self._bytes_at(warp, name, address, size * len(listed(results)))
        values = np.zeros((32, len(listed(results))), np.uint64)
        values[warp.active] = memory[places].view(f"u{size}")
        for result, value in zip(listed(results), values.T, strict=True):
            warp.write(result, value)

    def _st(self, warp, name, address, sources):
        values = np.stack([warp.read(each, f"u{width_of(name[-1])}") for each in listed(sources)], 1).view(np.uint8)
        memory, places = self._bytes_at(warp, name, address, values.shape[1])
        memory[places] = values[warp.active]

    def _atom(self, warp, name, result, address, source):
        word = self.memory[warp.number_in(address) :][:4].view(np.uint32)
        assert name[-1] == "u32" and (name[-2] == "max" or warp.active.sum() == 1)
        warp.write(result, word[0])
        word[0] = {"max": max, "add": sum}[name[-2]]([int(word[0]), warp.number_in(source)])

    def _meet(self, warp, count, place):
        """Whether so many warps have arrived where this one waits."""
        if not warp.arrived:
            warp.arrived = self.meetings.setdefault(place, [])
            warp.arrived.append(warp)
        if len(warp.arrived) < count:
            return False
        if self.meetings.get(place) is warp.arrived:
            del self.meetings[place]
        warp.arrived = False
        return True

    def _bar(self, warp, name, number, threads=None):
        assert warp.active.all() and "arrive" not in name
        count = warp.number_in(threads) // 32 if threads else len(warp.block.warps)
        return "warp" in name or self._meet(warp, count, (warp.block, warp.number_in(number)))

    def _barrier(self, warp, name):
        return "wait" not in name or self._meet(warp, sum(len(block.warps) for block in self.blocks), None)

    def _mapa(self, warp, name, result, address, rank):
        warp.write(result, warp.bits(address) % 2**RANK_SHIFT + (warp.bits(rank) << RANK_SHIFT))

    def _await(self, warp, name, address, parity):
        return warp.block.barrier(warp.number_in(address)).phase != warp.number_in(parity)

    def _mbarrier(self, warp, name, *operands):
        if "init" in name:
            warp.block.barriers[warp.number_in(operands[0]) % 2**RANK_SHIFT] = Barrier(warp.number_in(operands[1]))
            return
        amount = warp.number_in(operands[2]) if operands[2:] else 1
        for address in warp.bits(operands[1])[warp.active].tolist():
            self.blocks[address >> RANK_SHIFT].barrier(address).change(
                *((1, amount) if "expect_tx" in name else (amount,))
            )

    def _in_mask(self, mask):
        return [block for block in self.blocks if mask >> block.rank & 1]

    def _box(self, warp, tensor, shared, is_store=False):
        number, *corner = (warp.number_in(each) for each in listed(tensor[1:-1]))
        return self.maps[number].places(corner, warp.number_in(shared) % 2**RANK_SHIFT, is_store)

    def _cp(self, warp, name, *operands):
        groups = self.stores.setdefault(warp, [[]])
        if "bulk" not in name:
            return self._copy_by_threads(warp, name, *operands)
        if "commit_group" in name:
            groups.append([])
        elif "wait_group" in name:
            while len(groups) > 1 + warp.number_in(operands[0]):
                for places, inside, shared in groups.pop(0):
                    self.memory[places[inside]] = warp.block.shared[shared[inside]]
        elif "bulk_group" in name:
            groups[-1].append(self._box(warp, *operands[:2], is_store=True))
        else:
            for lane in np.flatnonzero(warp.active):
                warp.active = lane == LANES
                self._load_box(warp, name, *operands)

    def _copy_by_threads(self, warp, name, *operands):
        """A warp's copies land, and its lanes arrive, only some time after it has asked for that."""
        waiting = self.copies.setdefault(warp, [])
        if "cg" in name:
            (shared, places), sizes = self._bytes_at(warp, ["shared"], operands[0], 16), warp.bits(operands[3])
            data = self.memory[self._bytes_at(warp, ["global"], operands[1], 16)[1]] * (sizes[warp.active, None] > 0)
            shared[places] = 0xFF
            waiting.append(partial(shared.__setitem__, places, data))
        elif "noinc" in name:
            waiting.append(partial(warp.block.barrier(warp.number_in(operands[0])).change, int(warp.active.sum())))
            self.loads.append(partial(lambda steps: [step() for step in steps], self.copies.pop(warp)))

    def _load_box(self, warp, name, destination, tensor, barrier, mask=None, *_):
        """What it will overwrite is spoilt at once."""
        (places, inside, shared), barrier = self._box(warp, tensor, destination), warp.number_in(barrier)
        is_multicast = "multicast::cluster" in name
        assert warp.number_in(destination) >> RANK_SHIFT == warp.block.rank
        assert "cta_group::2" in name or barrier >> RANK_SHIFT == warp.block.rank

        def arrive(block):
            block.shared[shared] = np.where(inside, self.memory[np.where(inside, places, 0)], 0)
            (block if is_multicast else self.blocks[barrier >> RANK_SHIFT]).barrier(barrier).change(size=-len(shared))

        for block in self._in_mask(warp.number_in(mask)) if is_multicast else [warp.block]:
            block.shared[shared] = 0xFF
            self.loads.append(partial(arrive, block))

    def _tcgen05(self, warp, name, *operands):
        block, blocks = warp.block, self.blocks if "cta_group::2" in name else [warp.block]
        if name[1] == "alloc":
            block.tensor = np.full((128, warp.number_in(operands[1])), 2**32 - 1, np.uint32)
            block.shared[warp.number_in(operands[0]) % 2**RANK_SHIFT :][:4] = 0
        elif name[1] == "dealloc":
            assert (0, block.tensor.shape[1]) == tuple(map(warp.number_in, operands))
            block.tensor = None
        elif name[1] == "ld":
            tensor_cores.tensor_load(warp, name, *operands)
        elif name[1] == "st":
            warp.tensor_stores.append(tensor_cores.tensor_store(warp, name, *operands))
        elif name[1] == "wait::st":
            while warp.tensor_stores:
                warp.tensor_stores.pop(0)()
        elif name[1] in ("mma", "cp", "commit"):
            assert warp.active.sum() == 1 and block is blocks[0]
            numbers = [warp.number_in(each) for each in operands if not each.startswith("{")]
            holds_a = name[1] == "mma" and operands[1].startswith("[")
            self.tensor_work[block].append(partial(self._tensor_work, name, blocks, holds_a, *numbers))

    def _tensor_work(self, name, blocks, holds_a, *numbers):
        if name[1] == "cp":
            tensor_cores.copy_scales(blocks, *numbers)
        elif name[1] == "mma":
            tensor_cores.tensor_mma(
                blocks, name[3].removeprefix("kind::"), *numbers[:4], numbers[4:-1], numbers[-1] & 1, holds_a
            )
        else:
            for block in self._in_mask(numbers[1]) if numbers[1:] else blocks[:1]:
                block.barrier(numbers[0]).change(1)
