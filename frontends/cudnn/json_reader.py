"""Reads Frontend's JSON, and checks that it agrees with itself. Whether the graph has a meaning is for `importer`."""

import json
import re
from collections import Counter
from typing import Any

from ...dialects.errors import InvalidError
from . import enums, json_spellings
from .description import Description, Modifier, Node, Tensor
from .json_values import (
    DOUBLE_FIELDS,
    FLAG,
    INTEGER,
    INTEGERS,
    LIST,
    OBJECT,
    PLAIN,
    SCALAR_CODES,
    SINGLE_FIELDS,
    TEXT,
    Fields,
    Kind,
    bits_of,
    from_bits,
    one_of,
    shown,
)

_STRUCTURE = {"tag", "name", "inputs", "outputs", "peer_stats", "modifiers"}
_UID_OR_NAME = Kind("a uid or a name", lambda value: INTEGER.accepts(value) or TEXT.accepts(value))


def read(text: str, source: str) -> Description:
    """`source` names the text in errors."""
    try:
        return _Reader(Fields(_parse(text, source), source)).description
    except RecursionError:
        raise InvalidError(f"{source}: lists or objects are nested too deeply") from None


def _parse(text: str, source: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(made := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise InvalidError(f"{source}: one object has the field {key!r} twice")
        return made

    text = text.removeprefix("\ufeff")
    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise InvalidError(f"{source}: {_syntax_error(text, error)}") from None
    except ValueError:
        raise InvalidError(f"{source}: a number has too many digits") from None


def _syntax_error(text: str, error: json.JSONDecodeError) -> str:
    place = f"line {error.lineno}, column {error.colno}" if "\n" in text.strip() else f"column {error.colno}"
    path = _path_at(text[: error.pos])
    return f"is cut short or is not JSON{f', in {path}' if path else ''} ({error.msg.removesuffix(' at')} at {place})"


def _path_at(start: str) -> str:
    """Where the well-formed `start` of a document ends, such as `nodes[2].inputs`."""
    steps: list[int | str] = []
    for key, mark in re.findall(r'"((?:[^"\\]|\\.)*+)"\s*:|"(?:[^"\\]|\\.)*+"|([][{},])', start):
        if mark in ("[", "{"):
            steps.append(0 if mark == "[" else "")
        elif mark in ("]", "}"):
            steps.pop()
        elif mark:
            steps[-1] = steps[-1] + 1 if isinstance(steps[-1], int) else ""
        elif key:
            steps[-1] = key
    return "".join(f"[{step}]" if isinstance(step, int) else step and f".{step}" for step in steps[:6]).lstrip(".")


class _Reader:
    def __init__(self, top: Fields) -> None:
        if "json_version" not in top.values and any("params" in str(node) for node in top.optional("nodes", LIST, [])):
            top.refuse("json_version", "is missing, as in Frontend's summary of a graph; take the JSON from its log")
        self.is_first_version = top.required("json_version", one_of("1.0", "2.0")) == "1.0"
        top.expect("nodes", "tensors")
        self.source, self.description = top.where, _context(top.inner("context"))
        self.tensors: dict[str, Tensor] = {}
        """By what ports call them: the uid as text or, in version 1.0, the name of a tensor that has none."""
        self.nameless_uses = 0
        if self.is_first_version:
            listed = top.optional("tensors", OBJECT, {}).items()
        else:
            listed = enumerate(top.optional("tensors", LIST, []))
        entries = [(key, self._entry(values, f"tensors[{shown(key)}]")) for key, values in listed]
        for key, entry in entries:
            tensor = self._tensor(entry)
            self.tensors[str(key if self.is_first_version else tensor.uid)] = tensor
        for tensor, (_, entry) in zip(self.tensors.values(), entries, strict=True):
            tensor.ragged_offset = self._ragged_offset(entry)
        for tensor, (_, entry) in zip(self.tensors.values(), entries, strict=True):
            if tensor.ragged_offset and tensor.ragged_offset.ragged_offset:
                entry.refuse("ragged_offset_uid", f"names {tensor.ragged_offset.name!r}, which is ragged itself")
        self.description.nodes += self._nodes(top)
        if top.optional("writer", TEXT) != "cudnnc":
            json_spellings.undo_expansion(self.description)

    def _entry(self, values: Any, position: str) -> Fields:
        entry = Fields(values, f"{self.source}: {position}")
        name = entry.optional("name", TEXT)
        return Fields(values, f"{self.source}: tensor {name!r} ({position})") if name else entry

    def _uid(self, entry: Fields) -> int | None:
        has_uid = not self.is_first_version or entry.optional("uid_assigned", FLAG, "uid" in entry.values)
        return entry.required("uid", INTEGER) if has_uid else None

    def _tensor(self, entry: Fields) -> Tensor:
        uid = self._uid(entry)
        if uid is not None and (holder := self.description.tensors.get(uid)) and holder.uid_assigned:
            entry.refuse("uid", f"is {uid}, which {holder.name!r} has too")
        entry.expect("data_type")
        tensor = Tensor(self.description, entry.optional("name", TEXT, ""), uid, entry.required("is_virtual", FLAG))
        tensor.set_dim(entry.required("dim", INTEGERS)).set_stride(entry.required("stride", INTEGERS))
        tensor.set_data_type(entry.member("data_type", enums.data_type))
        tensor.set_reordering_type(entry.member("reordering_type", enums.tensor_reordering))
        tensor.set_ragged_offset_multiplier(entry.optional("ragged_offset_multiplier", INTEGER, 1))
        tensor.set_alignment_value(entry.optional("alignment_value", INTEGER, 1))
        tensor.set_is_pass_by_value(entry.optional("is_pass_by_value", FLAG, False))
        tensor.pass_by_value = _scalar(entry)
        if tensor.pass_by_value is not None and not tensor.is_pass_by_value:
            entry.refuse("is_pass_by_value", "must be true for a tensor that has a value")
        if tensor.is_virtual and tensor.is_pass_by_value:
            entry.refuse("is_virtual", "must be false for a tensor that is passed by value")
        return tensor

    def _ragged_offset(self, entry: Fields) -> Tensor | None:
        if (uid := entry.optional("ragged_offset_uid", INTEGER)) is None:
            return None
        found, name = self.tensors.get(str(uid)), entry.optional("ragged_offset_name", TEXT)
        if self.is_first_version and name and (found is None or found.name != name):  # a tensor without a uid says 0
            found = self.tensors.get(name)
        if found is None:
            hint = "; version 1.0 leaves ragged offsets out, so add it there" if self.is_first_version else ""
            entry.refuse("ragged_offset_uid", f"is {uid}{f' ({name!r})' if name else ''}, which 'tensors' lacks{hint}")
        return found

    def _reference(self, holder: Fields, key: str) -> Tensor:
        given = holder.required(key, _UID_OR_NAME if self.is_first_version else INTEGER)
        if str(given) not in self.tensors:
            holder.refuse(key, f"is {shown(given)}, which 'tensors' lacks")
        self.nameless_uses += given == ""
        if self.nameless_uses > 1:
            holder.refuse(key, "has neither a name nor a uid, like another port; version 1.0 cannot tell them apart")
        return self.tensors[str(given)]

    def _ports(self, ports: Fields) -> dict[str, Tensor]:
        return {port: self._reference(ports, port) for port, given in ports.values.items() if given is not None}

    def _peer(self, values: Any, position: str) -> Tensor:
        """Peers are written out in their node."""
        uid = self._uid(entry := self._entry(values, position))
        return (uid is not None and self.tensors.get(str(uid))) or self._tensor(entry)

    def _nodes(self, holder: Fields) -> list[Node]:
        listed = holder.optional("nodes", LIST, [])
        return [self._node(values, position, holder.where) for position, values in enumerate(listed)]

    def _node(self, values: Any, position: int, where: str) -> Node:
        name = Fields(values, f"{where}: nodes[{position}]").optional("name", TEXT)
        entry = Fields(values, f"{where}: node {name!r}" if name else f"{where}: nodes[{position}]")
        tag = entry.required("tag", TEXT)
        entry.expect("inputs", "outputs")
        attributes = {
            key: entry.real(key) if key in SINGLE_FIELDS | DOUBLE_FIELDS else entry.required(key, PLAIN)
            for key, value in values.items()
            if key not in _STRUCTURE and value not in (None, "NOT_SET")
        }
        inputs, outputs = self._ports(entry.inner("inputs")), self._ports(entry.inner("outputs"))
        for index, peer in enumerate(entry.optional("peer_stats", LIST, [])):
            inputs[f"PEER_STATS_{index}"] = self._peer(peer, f"nodes[{position}].peer_stats[{index}]")
        node = Node(tag, name or f"nodes[{position}]", inputs, outputs, attributes)
        for key in (modifiers := entry.inner("modifiers")).values:
            body = modifiers.inner(key)
            node.modifiers[key] = Modifier(
                self._reference(body, "argument"), self._nodes(body), self._reference(body, "result")
            )
        json_spellings.normalize(node, entry)
        return node


def _context(context: Fields) -> Description:
    sm_count = context.optional("sm_count", INTEGER, -1)
    return Description(
        name=context.optional("name", TEXT, ""),
        io_data_type=context.member("io_data_type", enums.data_type),
        intermediate_data_type=context.member("intermediate_data_type", enums.data_type),
        compute_data_type=context.member("compute_data_type", enums.data_type),
        sm_count=sm_count if sm_count > 0 else None,
        is_dynamic_shape_enabled=context.optional("is_dynamic_shape_enabled", FLAG, False),
        is_override_shape_enabled=context.optional("is_override_shape_enabled", FLAG, False),
    )


def _scalar(entry: Fields) -> float | None:
    is_constant = entry.optional("has_compile_time_constant", FLAG, False)
    has_value = entry.optional("pass_by_value", OBJECT) is not None
    if is_constant != (entry.optional("compile_time_constant_value", OBJECT) is not None):
        entry.refuse("compile_time_constant_value", "must be there exactly when 'has_compile_time_constant' is true")
    if is_constant and has_value:
        entry.refuse("pass_by_value", "must be null for a compile-time constant")
    if is_constant:
        constant = entry.inner("compile_time_constant_value")
        scalar_type = constant.required("type", one_of(*SCALAR_CODES))
        return from_bits(constant.required("raw", bits_of(scalar_type)), scalar_type)
    # The index has meant other types in other releases, and the value's own form says enough.
    return entry.inner("pass_by_value").real("value") if has_value else None
