"""lavaan's model syntax, read as ``sem(fixed.x = FALSE)`` reads it."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from jaxcd.errors import DataError
from jaxcd.graphs.constraints import NAME, WHOLE_NAME, Constraints, Parameter
from jaxcd.graphs.equivalence import Edge

_NUMBER = r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_STATEMENT = re.compile(r"([^~]+?)\s*(=~|~~|~)(.+)")
_MODIFIER = re.compile(
    rf"\(?(?P<value>{_NUMBER})\)?|(?P<free>NA)|start\((?P<start>{_NUMBER})\)"
    rf"|(?P<label>{NAME})|(?:label\()?[\"'](?P<quoted>{NAME})[\"']\)?"
)
_ALIAS = re.compile(
    rf'^\s*# ({NAME}) stands for ("(?:[^"\\\0-\37]|\\["\\/bfnrt]|\\u[0-9a-f]{{4}})*")\s*$',
    re.MULTILINE,
)
_USE_LAVAAN = "jaxcd fits one group without means, so use lavaan for it"
_REFUSALS = {
    r"[~+*] ?1 ?(\+|$)": f"intercepts are a mean structure. {_USE_LAVAAN}",
    r"\bc\s*\(|^group\s*:": f"this is a model for several groups. {_USE_LAVAAN}",
    r"^(level|block)\s*:": f"this is a multilevel model. {_USE_LAVAAN}",
    r"\||~\*~": "thresholds and scale factors are not read. Remove it, and pass estimator='robust'",
    r"<~": "a composite is not read. Add its weighted sum to the data as a column",
    r"\befa\s*\(": "an exploratory block is not read. Use search to find the loadings",
    r"\bequal\s*\(": "equal() is not read. Give both parameters one label, as in a*x1 + a*x2",
    r"[<>]": "an inequality is not read. Remove it; variances are never negative here",
    r"\w\s*:\s*\w": "an interaction is not read. Add the product to the data as a column",
}


class Model(NamedTuple):
    """What the syntax describes."""

    edges: Sequence[Edge]
    covariances: Sequence[Edge]
    latents: Sequence[str]
    measured: Sequence[str]
    constraints: Constraints


class Term(NamedTuple):
    """One name on the left, and one on the right with its modifiers. ``NA*`` is a NaN value."""

    left: str
    operator: str
    right: str
    modifiers: dict


def parse(syntax: str) -> Model:
    """The model, with the markers, the single indicators and the covariances of ``sem()``."""
    terms: list[Term] = []
    definitions, equations = [], []
    for line, text in _statements(syntax):
        if definition := re.fullmatch(rf"({NAME})\s*:=(.+)", text):
            definitions.append((definition[1], "".join(definition[2].split())))
        elif "==" in text:
            equations.append((line, *map(str.strip, text.split("==", 1))))
        else:
            terms += _terms(text, line)
    if not terms:
        raise DataError("The model is empty. Write lines such as 'f =~ x1 + x2 + x3' or 'y ~ x'.")
    names = list(dict.fromkeys(name for term in terms for name in (term.left, term.right)))
    latents = {term.left for term in terms if term.operator == "=~"}
    _refuse_growth(terms)
    parameters, definitions = _equated(_parameters(terms), equations, definitions)

    alias = {safe: json.loads(text) for safe, text in _ALIAS.findall(syntax)}
    named = [
        one._replace(
            first=alias.get(one.first, one.first), second=alias.get(one.second, one.second)
        )
        for one in parameters
        # A zero only takes an edge away.
        if one.value != 0 or one.label or one.first == one.second
    ]
    modified = (one for one in named if (one.value, one.label, one.start) != (None, "", None))
    outcomes = (
        (alias.get(term.right, term.right), alias.get(term.left, term.left))
        for term in terms
        if term.operator == "~" and term.right in latents and term.left not in latents
    )
    constraints = Constraints(tuple(modified), tuple(definitions), tuple(outcomes))
    labels = dict.fromkeys((one.label for one in named if one.label), np.float64(1))
    if twice := [
        name
        for name, count in Counter([*labels, *(name for name, _ in definitions)]).items()
        if count > 1
    ]:
        raise DataError(f"{twice[0]!r} is defined twice, or is a label too. Rename one.")
    constraints.defined(labels)
    return Model(
        [(one.first, one.second) for one in named if one.is_path],
        [(one.first, one.second) for one in named if not one.is_path and one.first != one.second],
        [alias.get(name, name) for name in names if name in latents],
        [alias.get(name, name) for name in names if name not in latents],
        constraints,
    )


def default_covariances(terms: Sequence[Term]) -> Iterator[Edge]:
    """``sem()`` correlates the causeless latents, the causeless predictors, and the outcomes.

    A predictor that some ``~~`` names is no longer exogenous, and keeps only what is written.
    """
    latents = dict.fromkeys(term.left for term in terms if term.operator == "=~")
    indicators = {term.right for term in terms if term.operator == "=~"}
    outcomes = dict.fromkeys(term.left for term in terms if term.operator == "~")
    predictors = dict.fromkeys(term.right for term in terms if term.operator == "~")
    named = {name for term in terms if term.operator == "~~" for name in (term.left, term.right)}
    for group in (
        [name for name in latents if name not in outcomes],
        [name for name in predictors if not (name in outcomes or name in latents or name in named)],
        [name for name in outcomes if name not in predictors],
    ):
        yield from combinations([name for name in group if name not in indicators], 2)


def single_indicators(terms: Sequence[Term]) -> list[str]:
    """The variables that ``sem()`` gives no noise: a latent's only indicator, and only its."""
    loadings = dict.fromkeys((term.left, term.right) for term in terms if term.operator == "=~")
    by_latent, by_item = (Counter(pair[end] for pair in loadings) for end in (0, 1))
    named = {term.left for term in terms if term.operator == "~~" and term.left == term.right}
    return [b for a, b in loadings if by_latent[a] == by_item[b] == 1 and b not in named]


def _parameters(terms: Sequence[Term]) -> list[Parameter]:
    """Each parameter once, with the modifiers of all its terms and those of ``sem()``."""
    found: dict[tuple, Parameter] = {}
    markers: dict[str, tuple] = {}
    for term in sorted(terms, key=lambda term: term.operator != "=~"):
        ends = (term.right, term.left) if term.operator == "~" else (term.left, term.right)
        plain = Parameter(term.operator != "~~", *ends)
        found[plain.key] = found.get(plain.key, plain)._replace(**term.modifiers)
        if term.operator == "=~":
            markers.setdefault(term.left, plain.key)
    for marker in (found[key] for key in markers.values() if found[key].value is None):
        value = 1.0 if marker.start is None else marker.start
        found[marker.key] = marker._replace(value=value, start=None, automatic=marker.start is None)
    implied = [Parameter(False, *pair) for pair in default_covariances(terms)]
    implied += [Parameter(False, x, x, 0.0, automatic=True) for x in single_indicators(terms)]
    found |= {one.key: one for one in implied if one.key not in found}
    return [one._replace(value=None) if one.value != one.value else one for one in found.values()]


def _equated(
    parameters: list[Parameter], equations: Sequence[tuple[str, ...]], definitions: list[Edge]
) -> tuple[list[Parameter], list[Edge]]:
    """Apply ``a == b`` and ``a == 0.5``, and hand a fixed value to all that share its label."""
    merged = {one.label: one.label for one in parameters if one.label}
    values = {(one.label, one.value) for one in parameters if one.label and one.value is not None}
    for line, left, right in equations:
        if left not in merged or not (right in merged or re.fullmatch(_NUMBER, right)):
            raise DataError(
                f"Cannot read {line}: write a label == a label, or a label == a number."
            )
        if right in merged:
            merged = {k: merged[left] if v == merged[right] else v for k, v in merged.items()}
        else:
            values.add((left, float(right)))
    values = {(merged[label], value) for label, value in values}
    if len(fixed := dict(values)) < len(values):
        raise DataError("Parameters that share a label are fixed at different values. Keep one.")
    result = [
        one._replace(label=merged[one.label], value=fixed.get(merged[one.label]))
        if one.label
        else one
        for one in parameters
    ]
    for one in result:
        if not math.isfinite((one.value or 0) + (one.start or 0)):
            raise DataError(f"A value for {one.second!r} is too large to be a number.")
        if one.first == one.second and not one.is_path and (one.value or 0) < 0:
            raise DataError(f"The variance of {one.first!r} is fixed below zero. Give 0 or more.")
    return result, [
        (name, re.sub(WHOLE_NAME, lambda old: merged.get(old[0], old[0]), text))
        for name, text in definitions
    ]


def _refuse_growth(terms: Sequence[Term]) -> None:
    """``growth()`` reads the same syntax as ``sem()``, but adds means."""
    loadings: dict[str, dict[str, float | None]] = {}
    for term in terms:
        if term.operator == "=~":
            loadings.setdefault(term.left, {})[term.right] = term.modifiers.get("value")
    for pair in combinations(loadings.items(), 2):
        for (level, own), (slope, other) in (pair, pair[::-1]):
            steps = [value for value in other.values() if value is not None and value == value]
            if (
                len(own) > 2
                and set(own.values()) == {1}
                and len(set(steps)) > 1
                and other.keys() <= own.keys()
            ):
                raise DataError(
                    f"{level!r} and {slope!r} are a growth curve, which needs a mean structure. "
                    f"{_USE_LAVAAN}: growth()."
                )


def _statements(syntax: str) -> Iterator[tuple[str, str]]:
    """Each statement, after words for its place, without comments and with continued lines."""
    found: list[tuple[int, list[str]]] = []
    for number, line in enumerate(syntax.splitlines(), 1):
        for part in filter(None, map(str.strip, re.split("[#!]", line)[0].split(";"))):
            continues = part.startswith("+") or not re.search("[~=<>:|]", part)
            if found and (continues or found[-1][1][-1].endswith(tuple("+~*="))):
                found[-1][1].append(part)
            else:
                found.append((number, [part]))
    for number, parts in found:
        text = " ".join(" ".join(parts).split())
        yield f"line {number} ({text[:60]!r})", text


def _terms(text: str, line: str) -> Iterator[Term]:
    for pattern, reason in _REFUSALS.items():
        if re.search(pattern, text):
            raise DataError(f"Cannot fit {line}: {reason}.")
    if not (statement := _STATEMENT.fullmatch(text)):
        raise DataError(f"Cannot read {line}: expected names joined by =~, ~ or ~~.")
    # A plus inside a number, as in 1e+3, parts no terms, and 0.5?x is short for start(0.5)*x.
    right_side = re.sub(r"(?<![\w.])([\d.]+[eE])\+", r"\1", statement[3])
    for part in re.sub(rf"\(?(?<![\w.])({_NUMBER})\)? ?\?", r"start(\1)*", right_side).split("+"):
        *words, right = map(str.strip, part.split("*"))
        modifiers: dict = {}
        for word in words:
            if not (found := _MODIFIER.fullmatch(word.replace(" ", ""))):
                raise DataError(
                    f"Cannot read {word!r} in {line}. Before * write a number, NA, a label or "
                    "start(number)."
                )
            kind = found.lastgroup or ""
            if kind in ("label", "quoted"):
                modifiers["label"] = found[kind]
            else:
                modifiers["start" if kind == "start" else "value"] = float(
                    found[kind].replace("NA", "nan")
                )
        for left in statement[1].split("+"):
            yield Term(_name(left.strip(), line), statement[2], _name(right, line), modifiers)


def _name(text: str, line: str) -> str:
    if re.fullmatch(NAME, text):
        return text
    if not text:
        raise DataError(f"Cannot read {line}: a name is missing.")
    column = text.strip("`'\"")[:60]
    safe = re.sub(r"\W+", "_", column if column[:1].isalpha() else f"v_{column}")
    raise DataError(
        f"Cannot read {text[:60]!r} in {line}: a name has only letters, digits, dots and "
        f"underscores, and a + parts two. For a column of that name write {safe}, and add the "
        f"line: # {safe} stands for {json.dumps(column)}"
    )
