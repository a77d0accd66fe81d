"""lavaan's model syntax, read and written under the defaults of ``sem()``."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

from jaxcd.equivalence import Edge
from jaxcd.errors import DataError, listing

_NAME = r"(?:[^\W\d_]|\.)[\w.]*"
_STATEMENT = re.compile(rf"({_NAME}(?:\s*\+\s*{_NAME})*)\s*(=~|~~|~)(.+)")
_TERM = re.compile(rf"(?:(NA|[01](?:\.0*)?)\s*\*\s*)?({_NAME})")
_ALIAS = re.compile(
    rf'^# ({_NAME}) stands for ("(?:[^"\\\0-\37]|\\["\\/bfnrt]|\\u[0-9a-f]{{4}})*")\s*$',
    re.MULTILINE,
)
_RESERVED = frozenset(
    "NA NULL NaN Inf TRUE FALSE if else for in while repeat function next break efa".split()  # noqa: SIM905
)


class _Term(NamedTuple):
    left: str
    operator: str
    right: str
    modifier: str
    line: str

    def refuse(self, reason: str) -> DataError:
        return DataError(f"Cannot represent {self.line}: {reason}")


def parse(syntax: str) -> tuple[list[Edge], list[Edge], list[str], list[str]]:
    """The edges, those that stand for covariances, the latents and the measured variables.

    Variables that all covary become a complete DAG, which has the same likelihood provided
    that their sets of parents are nested. Anything else that a DAG cannot hold is refused.
    """
    terms = list(_terms(syntax))
    if not terms:
        raise DataError("The model is empty. Write lines such as 'f =~ x1 + x2 + x3' or 'y ~ x'.")
    names = list(dict.fromkeys(name for term in terms for name in (term.left, term.right)))
    markers = {term.left: term for term in reversed(terms) if term.operator == "=~"}
    for term in terms:
        _check_modifier(term, markers)

    free = [term for term in terms if term.modifier != "0"]
    edges = [(term.left, term.right) for term in free if term.operator == "=~"]
    edges += [(term.right, term.left) for term in free if term.operator == "~"]
    covariances = {frozenset(pair): "sem()'s default" for pair in _default_covariances(terms)}
    for term in terms:
        if term.operator == "~~" and term.left != term.right:
            covariances[pair := frozenset((term.left, term.right))] = term.line
            if term.modifier == "0":
                del covariances[pair]
    standing = list(_as_edges(covariances, edges, names))

    alias = {safe: json.loads(text) for safe, text in _ALIAS.findall(syntax)}
    named = [(alias.get(a, a), alias.get(b, b)) for a, b in edges + standing]
    return (
        named,
        named[len(edges) :],
        [alias.get(name, name) for name in names if name in markers],
        [alias.get(name, name) for name in names if name not in markers],
    )


def write(
    edges: Sequence[Edge],
    covariances: Sequence[Edge],
    latents: Sequence[str],
    measured: Sequence[str],
) -> str:
    """Syntax for a DAG. A name that R cannot read gets a stand-in, declared in a comment."""
    safe = _safe_names([*measured, *latents])
    lines = [f"# {new} stands for {json.dumps(old)}" for old, new in safe.items() if new != old]
    edges = [edge for edge in edges if edge not in covariances]
    loadings: list[Edge] = []
    for latent in latents:
        own = [edge for edge in edges if edge[0] == latent]
        if not own:
            raise DataError(f"lavaan cannot express the latent {latent!r}, which has no effects.")
        loadings += [edge for edge in own if edge[1] not in latents] or own
    paths = [(effect, cause) for cause, effect in edges if (cause, effect) not in loadings]
    for operator, pairs in (("=~", loadings), ("~", paths)):
        for left in dict.fromkeys(left for left, _ in pairs):
            right = " + ".join(safe[right] for name, right in pairs if name == left)
            lines.append(f"{safe[left]} {operator} {right}")

    defaults = _default_covariances(list(_terms("\n".join(lines))))
    wanted = [(safe[first], safe[second]) for first, second in covariances]
    lines += [f"{first} ~~ {second}" for first, second in wanted]
    lines += [f"{a} ~~ 0*{b}" for a, b in defaults if (a, b) not in wanted and (b, a) not in wanted]
    # Naming its variance makes lavaan count a causeless variable in the likelihood.
    effects = {effect for _, effect in edges}
    lines += [f"{safe[name]} ~~ {safe[name]}" for name in measured if name not in effects]
    return "\n".join(lines) + "\n"


def _statements(syntax: str) -> Iterator[tuple[int, str]]:
    """Each statement with its line number, without comments, continued lines joined."""
    start, pending = 0, ""
    for number, line in enumerate(syntax.splitlines(), 1):
        for part in filter(None, map(str.strip, re.split("[#!]", line)[0].split(";"))):
            if pending.endswith(("+", "~")) or (pending and part.startswith("+")):
                pending += " " + part
                continue
            if pending:
                yield start, pending
            start, pending = number, part
    if pending:
        yield start, pending


def _terms(syntax: str) -> Iterator[_Term]:
    for number, text in _statements(syntax):
        line = f"line {number} ({text[:60]!r})"
        statement = _STATEMENT.fullmatch(text)
        if not statement:
            raise DataError(f"Cannot read {line}: expected names joined by =~, ~ or ~~.")
        for part in map(str.strip, statement[3].split("+")):
            term = _TERM.fullmatch(part)
            if not term:
                raise DataError(
                    f"Cannot represent {line}: {part!r} is not a plain name. Labels, fixed "
                    "values and intercepts are not supported."
                )
            modifier = (term[1] or "").partition(".")[0]
            for left in statement[1].split("+"):
                yield _Term(left.strip(), statement[2], term[2], modifier, line)


def _check_modifier(term: _Term, markers: dict[str, _Term]) -> None:
    """Allow a fixed value only where it sets a latent's scale or removes an edge."""
    marker = markers.get(term.left)
    scale_is_free = marker is not None and marker.modifier == "NA"
    variance = term.operator == "~~" and term.left == term.right
    if term.modifier == "1" and not (term is marker or (variance and scale_is_free)):
        raise term.refuse("a value may be fixed at 1 only once for each latent, to set its scale.")
    if term.modifier == "0" and variance:
        raise term.refuse("a variance cannot be fixed.")


def _default_covariances(terms: Sequence[_Term]) -> Iterator[tuple[str, str]]:
    """``sem()`` correlates the causeless latents, the causeless predictors, and the outcomes."""
    latents = dict.fromkeys(term.left for term in terms if term.operator == "=~")
    indicators = {term.right for term in terms if term.operator == "=~"}
    outcomes = dict.fromkeys(term.left for term in terms if term.operator == "~")
    predictors = dict.fromkeys(term.right for term in terms if term.operator == "~")
    for group in (
        [name for name in latents if name not in outcomes],
        [name for name in predictors if name not in outcomes and name not in latents],
        [name for name in outcomes if name not in predictors],
    ):
        yield from combinations([name for name in group if name not in indicators], 2)


def _as_edges(
    covariances: dict[frozenset[str], str], edges: Sequence[Edge], names: Sequence[str]
) -> Iterator[Edge]:
    parents: dict[str, set[str]] = {name: set() for name in names}
    for cause, effect in edges:
        parents[effect].add(cause)
    groups = {name: {name} for name in names}
    for first, second in covariances:
        groups[first].add(second)
        groups[second].add(first)
    for pair, source in covariances.items():
        first, second = sorted(pair, key=names.index)
        group = sorted(groups[first], key=lambda name: (len(parents[name]), names.index(name)))
        nested = all(parents[early] <= parents[late] for early, late in pairwise(group))
        inside = any(parents[name] & groups[first] for name in group)
        if groups[first] != groups[second] or inside or not nested:
            raise DataError(
                f"Cannot represent the covariance of {listing([first, second])}, from {source}, "
                f"in a DAG. Remove it with '{first} ~~ 0*{second}', or write a regression or a "
                "common latent in its place."
            )
        yield (first, second) if group.index(first) < group.index(second) else (second, first)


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
