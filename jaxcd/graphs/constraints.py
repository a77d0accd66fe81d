"""What lavaan syntax says of a model beyond its graph: fixed values, labels and definitions."""

import ast
import operator
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcd.errors import DataError

NAME = r"(?:[^\W\d_]|\.(?!\d))[\w.]*"
#: A name that is not the end of a longer word or of a number.
WHOLE_NAME = rf"(?<![\w.]){NAME}"

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
# All are analytic, so that a complex step gives their derivatives.
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "abs": lambda value: value * np.sign(value.real),
}
_LONGEST_EXPRESSION = 2000


class Parameter(NamedTuple):
    """A path from ``first`` to ``second``, or a covariance or a variance, with its modifiers."""

    is_path: bool
    first: str
    second: str
    value: float | None = None
    label: str = ""
    start: float | None = None
    #: Whether lavaan fixed the value unasked, for a marker or a single indicator.
    automatic: bool = False

    @property
    def key(self) -> tuple[bool, str, str]:
        """What tells it from the others."""
        ends = self.first, self.second
        return self.is_path, *(ends if self.is_path else (min(ends), max(ends)))


class Constraints(NamedTuple):
    """The parameters that are fixed, labelled or given a start, and the names defined by ``:=``."""

    parameters: tuple[Parameter, ...] = ()
    definitions: tuple[tuple[str, str], ...] = ()
    #: The paths from a latent to a measured variable that were written with ``~``, as no loadings.
    outcomes: tuple[tuple[str, str], ...] = ()

    def anchors(self, latents: Sequence[str]) -> dict[str, Parameter]:
        """For each latent that has one, the fixed value that only sets its scale."""
        found: dict[str, Parameter] = {}
        fixed = sorted((one for one in self.parameters if one.value), key=lambda p: not p.automatic)
        for one in fixed:
            # The scale is handed down along a path, so that no two latents lean on each other.
            if one.first in latents and (one.is_path or one.first == one.second):
                found.setdefault(one.first, one)
        return found

    def bind(self, latents: Sequence[str]) -> bool:
        """Whether they restrict the likelihood, and do more than set scales."""
        labels = Counter(one.label for one in self.parameters if one.label)
        fixed = sum(one.value is not None for one in self.parameters)
        return max(labels.values(), default=0) > 1 or fixed > len(self.anchors(latents))

    def meaning(self, latents: Sequence[str]) -> frozenset[Any]:
        """All that two equal graphs share. A choice of scale alone changes no model."""
        if not (self.bind(latents) or any(one.label for one in self.parameters)):
            return frozenset()
        given = (one for one in self.parameters if one.label or one.value is not None)
        return frozenset([*((one.key, one.value, one.label) for one in given), *self.definitions])

    def defined(self, labelled: Mapping[str, Any]) -> list[Any]:
        """The value of each definition, from real or complex arrays for the labels."""
        known = dict(labelled)
        with np.errstate(all="ignore"):
            for name, expression in self.definitions:
                known[name] = evaluate(expression, known)
        return [known[name] for name, _ in self.definitions]


def evaluate(expression: str, values: Mapping[str, Any]) -> Any:
    """An arithmetic expression in R's syntax."""
    # R's names may hold dots, or be Python's keywords, so each gets a stand-in.
    names = list(dict.fromkeys(re.findall(WHOLE_NAME, expression)))
    text = re.sub(WHOLE_NAME, lambda name: f"_{names.index(name[0])}", expression).replace(
        "^", "**"
    )

    def value(node: ast.AST) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                return np.float64(number)
            case ast.Name(code) if (name := names[int(code[1:])]) not in values:
                raise DataError(f"{name!r} in {expression!r} is no label. Write it as {name}*x.")
            case ast.Name(code):
                return values[names[int(code[1:])]]
            case ast.BinOp(left, sign, right):
                return _OPERATORS[type(sign)](value(left), value(right))
            case ast.UnaryOp(sign, operand):
                return _OPERATORS[type(sign)](value(operand))
            case ast.Call(ast.Name(code), [argument], []):
                return _FUNCTIONS[names[int(code[1:])]](value(argument))
        raise SyntaxError

    try:
        if len(text) > _LONGEST_EXPRESSION or not re.fullmatch(r"(_\d+|[\d.eE+\-*/() ])*", text):
            raise SyntaxError
        return value(ast.parse(text, mode="eval").body)
    except DataError:
        raise
    except (SyntaxError, LookupError, ValueError, RecursionError, MemoryError, OverflowError):
        raise DataError(
            f"Cannot read {expression[:60]!r}. Write labels and numbers, with + - * / ^ and "
            f"{', '.join(_FUNCTIONS)}."
        ) from None
