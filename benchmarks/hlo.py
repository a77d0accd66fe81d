"""What a compiled program asks of a device, read from its optimised HLO."""

import math
import re
from typing import NamedTuple

_HEADER = re.compile(r"(ENTRY )?%(\S+) .*\{$")
_INSTRUCTION = re.compile(r"\s*(ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(?:, (.*))?$")
_ARRAY = re.compile(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]")
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
_READS_A_PART = {"slice", "dynamic-slice", "gather"}
#: The operand that these write into their first, in place.
_UPDATE = {"dynamic-update-slice": 1, "scatter": 2}


class Cost(NamedTuple):
    """Kernels launched, bytes that they read and write, and waits for the host."""

    kernels: int = 0
    bytes: int = 0
    waits: int = 0


class _Instruction(NamedTuple):
    shape: str
    bytes: int
    kind: str
    operands: list[str]
    attributes: str

    def callee(self, role: str) -> str:
        return re.findall(rf"{role}=%([\w.-]+)", self.attributes)[0]


class Program:
    """A loop of known length counts all its trips, and one that tests its data counts one.

    Every kernel is taken to read its operands from memory, so a cache can only lower the bytes.
    """

    def __init__(self, text: str) -> None:
        self._computations: dict[str, dict[str, _Instruction]] = {}
        for line in text.splitlines():
            if header := _HEADER.match(line):
                body = self._computations[header[2]] = {}
                if header[1]:
                    self._entry = header[2]
            elif found := _INSTRUCTION.match(line):
                _, name, shape, kind, operands, attributes = found.groups("")
                size = sum(
                    math.prod(map(int, filter(None, axes.split(",")))) * int(bits or 8) // 8
                    for bits, axes in _ARRAY.findall(shape)
                )
                names = re.findall(r"%([\w.-]+)", operands)
                body[name] = _Instruction(shape, size, kind, names, attributes)

    def whole(self) -> Cost:
        """One call."""
        return self._cost(self._entry)

    def trip(self, scope: str) -> tuple[Cost, int] | None:
        """One trip of the loop that stands directly in a ``jax.named_scope``, and its lanes."""
        for body in self._computations.values():
            for one in body.values():
                if one.kind == "while" and f'{scope}/while"' in one.attributes:
                    lanes = re.findall(r"pred\[(\d+)\]", one.shape)[0]
                    return self._cost(one.callee("body")), int(lanes)
        return None

    def _cost(self, computation: str) -> Cost:
        body, parts = self._computations[computation], [Cost()]
        for one in body.values():
            if one.kind == "while":
                known = re.search(r"known_trip_count\D+(\d+)", one.attributes)
                for role in ("body",) if known else ("body", "condition"):
                    parts += [self._cost(one.callee(role))] * (int(known[1]) if known else 1)
                parts.append(Cost(waits=int(not known)))
            elif one.kind == "conditional":
                branches = set(re.findall(r"%([\w.-]+)", one.attributes)) & set(self._computations)
                parts += [max(map(self._cost, branches)), Cost(waits=1)]
            elif one.kind == "call":
                parts.append(self._cost(one.callee("to_apply")))
            elif one.kind == "fusion":
                parts.append(Cost(1, self._fused_bytes(one)))
            elif one.kind not in _FREE and not one.kind.endswith("-done"):
                parts.append(Cost(1, one.bytes + sum(body[name].bytes for name in one.operands)))
        return Cost(*map(sum, zip(*parts, strict=True)))

    def _fused_bytes(self, fusion: _Instruction) -> int:
        body, total = self._computations[fusion.callee("calls")], fusion.bytes

        def read(name: str) -> int:
            amounts = [
                read(user)
                if one.kind == "bitcast"
                else one.bytes
                if one.kind in _READS_A_PART and one.operands[0] == name
                else body[name].bytes * (one.kind not in _UPDATE or one.operands[0] != name)
                for user, one in body.items()
                if name in one.operands
            ]
            return min(body[name].bytes, sum(amounts)) if amounts else body[name].bytes

        for name, one in body.items():
            if one.kind == "parameter":
                total += read(name)
            elif one.kind in _UPDATE:
                total += body[one.operands[_UPDATE[one.kind]]].bytes - one.bytes
        return total
