"""A graph as text for other programs: lavaan, Graphviz and dagitty. Every name stays text."""

import json
import re
from collections.abc import Iterable

from jaxcd.errors import DataError
from jaxcd.graphs import lavaan
from jaxcd.graphs.constraints import Parameter
from jaxcd.graphs.equivalence import CPDAG
from jaxcd.graphs.lavaan import Model, Term

_RESERVED = frozenset(
    "NA NULL NaN Inf TRUE FALSE if else for in while repeat function next break efa".split()  # noqa: SIM905
)


def to_lavaan(model: Model) -> str:
    """Syntax for the same model. A name that R cannot read gets a stand-in, in a comment."""
    edges, covariances, latents, measured, constraints = model
    given = {one.key: one for one in constraints.parameters}
    terms = []

    def add(operator: str, first: str, second: str, **modifiers: float) -> None:
        one = Parameter(operator != "~~", first, second)
        one = given.get(one.key, one)
        own = {"value": one.value, "label": one.label or None, "start": one.start}
        ends = (second, first) if operator == "~" else (first, second)
        terms.append(
            Term(
                ends[0],
                operator,
                ends[1],
                {k: v for k, v in own.items() if v is not None} | modifiers,
            )
        )

    anchors, loadings = constraints.anchors(latents), set()
    for latent in latents:
        own = [effect for cause, effect in edges if cause == latent]
        if not own:
            raise DataError(f"lavaan cannot express the latent {latent!r}, which has no effects.")
        indicators = [name for name in own if (latent, name) not in constraints.outcomes] or own
        items = [name for name in indicators if name not in latents] or indicators
        anchor = anchors.get(latent)
        if anchor and anchor.automatic:
            items = [anchor.second, *(name for name in items if name != anchor.second)]
        for item in items:
            add("=~", latent, item)
            loadings.add((latent, item))
        marker = terms[-len(items)].modifiers
        if anchor and anchor.automatic:
            del marker["value"]
        elif constraints.parameters:
            marker.setdefault("value", float("nan"))
    for edge in edges:
        if edge not in loadings:
            add("~", *edge)
    for pair in covariances:
        add("~~", *pair)
    # Naming its variance frees a single indicator, and keeps a causeless variable in the model.
    effects, single = {effect for _, effect in edges}, lavaan.single_indicators(terms)
    for name in (*measured, *latents):
        variance = given.get((False, name, name))
        if not (variance and variance.automatic and name in single) and (
            variance or name in single or (name not in effects and name not in latents)
        ):
            add("~~", name, name)
    wanted = set(map(frozenset, covariances))
    for pair in list(lavaan.default_covariances(terms)):
        if frozenset(pair) not in wanted:
            add("~~", *pair, value=0.0)

    safe = _safe_names([*measured, *latents])
    lines = [f"# {new} stands for {json.dumps(old)}" for old, new in safe.items() if new != old]
    statements: dict[tuple, list[str]] = {}
    for index, (left, operator, right, modifiers) in enumerate(terms):
        # lavaan takes one modifier a term, so a name is repeated for each.
        words = [_modifier(*entry) + safe[right] for entry in modifiers.items()] or [safe[right]]
        statements.setdefault((safe[left], operator, index * (operator == "~~")), []).extend(words)
    lines += [f"{left} {sign} {' + '.join(words)}" for (left, sign, _), words in statements.items()]
    lines += [f"{name} := {expression}" for name, expression in constraints.definitions]
    return "\n".join(lines) + "\n"


def to_dot(model: Model, marks: CPDAG) -> str:
    """Graphviz source, with these arrows and lines for the edges."""
    present = set(map(frozenset, model.edges))
    body = [f"{_quote(name)} [shape=box]" for name in model.measured]
    body += [f"{_quote(name)} [shape=ellipse]" for name in model.latents]
    for pairs, style in zip(marks, ("", " [dir=none]"), strict=True):
        # A mark that stands for a covariance is not drawn twice.
        shown = (pair for pair in pairs if {*pair} in present or not model.covariances)
        body += [f"{_quote(first)} -> {_quote(second)}{style}" for first, second in shown]
    body += [f"{_quote(a)} -> {_quote(b)} [dir=both]" for a, b in model.covariances]
    return _block("digraph", body)


def to_dagitty(model: Model) -> str:
    """The graph in dagitty's syntax."""
    body = [_quote(name) for name in model.measured]
    body += [f"{_quote(name)} [latent]" for name in model.latents]
    for pairs, mark in ((model.edges, "->"), (model.covariances, "<->")):
        body += [f"{_quote(first)} {mark} {_quote(second)}" for first, second in pairs]
    return _block("dag", body)


def _modifier(kind: str, value: float | str) -> str:
    text = value if isinstance(value, str) else repr(value).removesuffix(".0").replace("nan", "NA")
    text = text if isinstance(value, str) else text.replace("e+", "e")
    return f"start({text})*" if kind == "start" else f"{text}*"


def _safe_names(names: Iterable[str]) -> dict[str, str]:
    safe = {name: name for name in names}
    for name in safe:
        if re.fullmatch(r"[A-Za-z][A-Za-z0-9_.]*", name) and name not in _RESERVED:
            continue
        candidate = "v_" + re.sub(r"[^A-Za-z0-9_.]", "_", name)
        while candidate in safe.values():
            candidate += "_"
        safe[name] = candidate
    return safe


def _quote(name: str) -> str:
    escaped = name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def _block(keyword: str, lines: Iterable[str]) -> str:
    return keyword + " {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
