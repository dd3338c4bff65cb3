"""A warp that runs PTX's ordinary instructions. A register holds the bits of 32 lanes."""

import re
from functools import cache

import numpy as np
import torch

LANES = np.arange(32)
_FLOATS = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
_FLOATS |= {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2, "ue4m3": torch.float8_e4m3fn}
_FLOATS |= {"ue8m0": torch.float8_e8m0fnu}
_SPIN = re.compile(r"\{ \.reg \.pred done; again: mbarrier\.try_wait\.parity\S* done, (.*?), (\S+); .*?\}")


def _divide(left, right):
    return left / right if left.dtype.kind == "f" else (left - np.fmod(left, right)) // right


_ARITHMETIC = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "abs": np.abs, "not": np.invert},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "shl": np.left_shift, "shr": np.right_shift},
    **{"ex2": np.exp2, "lg2": np.log2, "tanh": np.tanh, "rcp": np.reciprocal},
    "copysign": lambda sign, value: np.copysign(value, sign),
    **{"min": np.fmin, "max": np.fmax, "div": _divide, "rem": np.fmod},
    **dict.fromkeys(("mad", "fma"), lambda a, b, c: a * b + c),
}
_RELATIONS = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater}
_RELATIONS |= {"ge": np.greater_equal}


def parse(ptx, entry="kernel"):
    """A kernel's instructions as (guard, name's parts, operands), where its labels stand, and its warps."""
    head, _, rest = re.split(rf"\.entry {entry}_\d\(", ptx)[1].partition("{\n")
    body = _SPIN.sub(r"await \1, \2;", re.sub(r"//.*", "", rest.partition("\n}\n")[0]))
    instructions, labels = [], {}
    for statement in re.sub(r"(\$\w+):", r"\1:;", body).split(";"):
        statement = statement.strip(" \t\n{}\0") if statement.count("{") != statement.count("}") else statement.strip()
        if statement.endswith(":"):
            labels[statement[:-1]] = len(instructions)
        elif statement and not statement.startswith("."):
            guard, name, rest = re.fullmatch(r"(?:@(\S+)\s+)?(\S+)\s*(.*)", statement, re.S).groups()
            operands = re.findall(r"\[[^\]]*\]|\{[^}]*\}|[^,\s]+", rest)
            instructions.append((guard, name.split("."), operands))
    return instructions, labels, int(re.search(r"\.reqntid (\d+)", head)[1]) // 32


def decode(bits, kind):
    if kind == "e2m1":
        return np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)[bits & 7] * np.where(bits & 8, -1, 1)
    if kind == "f32":
        return bits.astype(np.uint32).view(np.float32)
    dtype = _FLOATS[kind]
    return torch.from_numpy(np.array(bits).astype(f"i{dtype.itemsize}")).view(dtype).float().numpy()


def encode(values, kind):
    if kind == "f32":
        return np.asarray(values, np.float32).view(np.uint32).astype(np.uint64)
    dtype, values = _FLOATS[kind], torch.from_numpy(np.array(values, np.float32))
    values = values.clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max) if dtype.itemsize == 1 else values
    return values.to(dtype).view(torch.uint8).numpy().view(f"u{dtype.itemsize}").astype(np.uint64)


@cache
def width_of(kind):
    return 1 if kind == "pred" else 8 * _FLOATS[kind].itemsize if kind in _FLOATS else int(kind[1:])


@cache
def listed(operand):
    return re.findall(r"[^,\s{}]+", operand)


@cache
def _literal(operand):
    """Or a register that was never set."""
    is_unset = operand.startswith("%r") or operand.startswith("%p")
    return _in_all_lanes(
        0xBAD if is_unset else int(operand[2:], 16) if operand[:2] == "0f" else int(operand, 0) % 2**64
    )


def _in_all_lanes(value):
    return np.broadcast_to(np.asarray(value).astype(np.uint64), 32)


class Warp:
    """Lanes that have branched apart take turns, the earliest instruction first."""

    def __init__(self, block, number, program):
        self.block, self.number, (self.instructions, self.labels, _) = block, number, program
        self.places, self.active, self.arrived = np.zeros(32, int), LANES >= 0, False
        given = {"%tid.x": LANES + 32 * number, "%laneid": LANES, **block.constants}
        self.registers = {name: _in_all_lanes(value) for name, value in given.items()}
        self.tensor_stores = []

    @property
    def is_done(self):
        return self.places.min() >= len(self.instructions)

    def bits(self, operand):
        if operand.startswith("["):
            base, _, offset = operand[1:-1].partition("+")
            return self.bits(base) + self.bits(offset or "0")
        value = self.registers.get(operand)
        return _literal(operand) if value is None else value

    def number_in(self, operand):
        (value,) = set(self.bits(operand)[self.active].tolist())
        return value

    def read(self, operand, kind):
        bits = self.bits(operand)
        if kind in _FLOATS:
            return decode(bits, kind)
        return bits & 1 if kind == "pred" else bits.astype(f"{'i' if kind[0] == 's' else 'u'}{width_of(kind) // 8}")

    def write(self, operand, value, kind="b64"):
        bits = encode(value, kind) if kind in _FLOATS else np.asarray(value).astype(np.uint64)
        old = self.registers.get(operand, np.uint64(0))
        self.registers[operand] = np.where(self.active, bits & np.uint64(2 ** width_of(kind) - 1), old)

    def step(self, special):
        """Returns whether it got on. `special` runs all that reaches beyond registers, and gives False to wait."""
        place = self.places.min()
        (guard, name, operands), here = self.instructions[place], self.places == place
        self.active = here & (self.bits(guard.lstrip("!")) & 1 != guard.startswith("!")) if guard else here
        own = self._arithmetic if name[0] in _ARITHMETIC else getattr(self, f"_{name[0]}", None)
        assert "aligned" not in name or self.active.all(), f"{'.'.join(name)} needs the whole warp"
        if self.active.any() and (own(name, *operands) if own else special(self, name, *operands)) is False:
            return False
        self.places[here & (self.places == place)] += 1
        return True

    def _bra(self, name, label):
        self.places[self.active] = self.labels[label]

    def _ret(self, name):
        self.places[self.active] = len(self.instructions)

    def _arithmetic(self, name, result, *operands):
        kind = name[-1]
        if kind == "f32x2":
            pairs = (np.ascontiguousarray(self.bits(each)).view(np.float32) for each in operands)
            return self.write(result, _ARITHMETIC[name[0]](*pairs).view(np.uint64))
        if "hi" in name:
            a, b = (self.read(each, kind).astype(object) for each in operands)
            return self.write(result, a * b >> width_of(kind), kind)
        wide = f"{kind[0]}{2 * width_of(kind)}" if "wide" in name else kind
        values = [self.read(each, wide if position == 2 else kind) for position, each in enumerate(operands)]
        values = [each.astype(self.read("0", wide).dtype) for each in values] if wide != kind else values
        if "NaN" in name:
            return self.write(result, {"min": np.minimum, "max": np.maximum}[name[0]](*values), wide)
        return self.write(result, _ARITHMETIC[name[0]](*values), wide)

    def _mov(self, name, result, source):
        given, wanted = (width_of(name[-1]) // len(listed(each)) for each in (source, result))
        whole = sum((self.bits(part) & 2**given - 1) << given * n for n, part in enumerate(listed(source)))
        for n, part in enumerate(listed(result)):
            self.write(part, whole >> wanted * n, f"b{wanted}")

    def _cvta(self, name, result, source):
        self.write(result, self.bits(source))

    def _cvt(self, name, result, *sources):
        to, own = name[-2].removesuffix("x2"), name[-1]
        if len(sources) == 1:
            return self.write(result, self.read(sources[0], own), to)
        high, low = (encode(self.read(each, own), to) for each in sources)
        return self.write(result, high << np.uint64(width_of(to)) | low)

    def _setp(self, name, result, left, right):
        a, b = self.read(left, name[-1]), self.read(right, name[-1])
        is_unordered, relation = (a != a) | (b != b), name[1]
        holds = relation == "num" if relation in ("nan", "num") else _RELATIONS[relation[:2]](a, b)
        self.write(result, np.where(is_unordered, relation == "nan" or relation.endswith("u"), holds))

    def _selp(self, name, result, chosen, other, condition):
        kind = f"b{width_of(name[-1])}"
        self.write(result, np.where(self.bits(condition) & 1, self.bits(chosen), self.bits(other)), kind)

    def _bfe(self, name, result, source, start, length):
        assert name[-1][0] == "u"
        self.write(result, self.bits(source) >> self.bits(start) & np.uint64(2 ** self.number_in(length) - 1))

    def _bfind(self, name, result, source):
        assert name[1:] == ["u32"]
        self.write(result, [each.bit_length() - 1 for each in self.bits(source).tolist()], "s32")

    def _vote(self, name, result, source, _):
        assert self.active.all()
        votes = self.bits(source) & 1
        self.write(result, {"any": votes.any(), "ballot": (votes << LANES.astype(np.uint64)).sum()}[name[2]])

    def _prmt(self, name, result, low, high, selector):
        both, picks = self.bits(high) << 32 | self.read(low, "u32"), self.bits(selector)
        self.write(result, sum((both >> (picks >> 4 * n & 7) * 8 & 255) << 8 * n for n in range(4)))

    def _elect(self, name, results, _):
        self.write(results.split("|")[1], LANES == 0)

    def _shfl(self, name, result, source, lane, *_):
        given = self.bits(lane).astype(int) % 32
        lanes = {"idx": given, "bfly": LANES ^ given, "up": np.where(given <= LANES, LANES - given, LANES)}[name[2]]
        self.write(result, self.bits(source)[lanes])

    def _redux(self, name, result, source, _):
        assert self.active.all() and name[3] == "u32"
        self.write(result, {"max": np.max, "add": np.sum}[name[2]](self.bits(source)))
