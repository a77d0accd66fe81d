"""Lay out plain text."""

from collections.abc import Iterable, Iterator
from textwrap import fill

from jaxcd.graphs.identification import Link

_WIDTH = 88


def listed(lead: str, items: Iterable[str]) -> Iterator[str]:
    """Items after a lead, wrapped between items only."""
    line = lead
    for item in items:
        if len(line) > len(lead) and len(line) + len(item) > _WIDTH:
            yield line.rstrip()
            line = " " * len(lead)
        line += f"{item}, "
    yield line.removesuffix(", ")


def wrapped(text: str, indent: str = "") -> list[str]:
    """A paragraph, or nothing for empty text."""
    return fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent).splitlines()


def aligned(rows: Iterable[tuple[object, str]]) -> Iterator[str]:
    """Indented pairs, with the second parts in one column."""
    pairs = [(str(first), second) for first, second in rows]
    width = max((len(first) for first, _ in pairs), default=0)
    return (f"  {first:<{width}}  {second}".rstrip() for first, second in pairs)


def legend(links: Iterable[Link]) -> Iterator[str]:
    """What an undirected link means, if there is one."""
    if any(link.mark == "--" for link in links):
        yield "  (-- is a direct link whose direction these data cannot tell)"


def joined(*sections: Iterable[str]) -> str:
    """The sections that are not empty, with blank lines between."""
    return "\n\n".join(filter(None, ("\n".join(lines) for lines in sections)))
