"""What the user knows beforehand, by name, and the masks that the searches read."""

import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from itertools import chain, combinations, compress, pairwise, product
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxcd.errors import DataError, check_choice, check_known, listing
from jaxcd.graphs.bitsets import ancestry
from jaxcd.graphs.equivalence import Edge
from jaxcd.graphs.graph import Graph, as_edge, as_names
from jaxcd_kernels.dag.rules import EdgeRules


class Grouping(NamedTuple):
    """Knowledge about which columns share a latent."""

    together: tuple[tuple[int, ...], ...]
    apart: tuple[tuple[int, int], ...]
    text: str

    def __bool__(self) -> bool:
        return bool(self.together or self.apart)

    def breaches(self, loadings: Bool[np.ndarray, "*batch measured latents"]) -> np.ndarray:
        """How many columns stray from their set's latent, and how many parted pairs share one."""
        count = np.zeros(loadings.shape[:-2], int)
        for items in self.together:
            count += len(items) - loadings[..., items, :].sum(-2).max(-1)
        for pair in self.apart:
            count += loadings[..., pair, :].all(-2).any(-1)
        return count


@dataclass(frozen=True, init=False)
class Knowledge:
    """Facts that every answer must respect.

    For graphs without latents: ``required`` and ``forbidden`` are ``(cause, effect)`` pairs, and
    ``tiers`` are lists of variables, earliest first; nothing causes a variable of an earlier
    tier, even indirectly. For latent structures: each set in ``together`` shares a latent, and no
    two columns of a set in ``apart`` do. A column that is not mentioned is free.

    >>> Knowledge(tiers=[["age"], ["income", "health"]]).tiers
    (('age',), ('income', 'health'))
    """

    required: tuple[Edge, ...]
    forbidden: tuple[Edge, ...]
    tiers: tuple[tuple[str, ...], ...]
    together: tuple[tuple[str, ...], ...]
    apart: tuple[tuple[str, ...], ...]

    def __init__(
        self,
        *,
        required: Iterable[Sequence[Any]] = (),
        forbidden: Iterable[Sequence[Any]] = (),
        tiers: Iterable[Iterable[Any]] = (),
        together: Iterable[Iterable[Any]] = (),
        apart: Iterable[Iterable[Any]] = (),
    ) -> None:
        vars(self).update(
            required=tuple(map(as_edge, required)),
            forbidden=tuple(map(as_edge, forbidden)),
            tiers=tuple(map(_name_set, tiers)),
            together=tuple(map(_name_set, together)),
            apart=tuple(map(_name_set, apart)),
        )
        for kind in ("together", "apart"):
            if lone := [names for names in getattr(self, kind) if len(names) < 2]:
                raise DataError(
                    f"{kind} holds {listing(lone[0]) or 'an empty set'} alone; give a list of "
                    f"sets of two names or more, such as {kind}=[['x1', 'x2']]."
                )
        self._refuse_contradictions()

    @classmethod
    def from_toml(cls, text: str) -> "Knowledge":
        """Read the same five lists from TOML.

        >>> Knowledge.from_toml('forbidden = [["income", "age"]]').forbidden
        (('income', 'age'),)
        """
        try:
            entries = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise DataError(
                f'The knowledge is not TOML: {error}. Write lines like together = [["x1", "x2"]].'
            ) from None
        except (RecursionError, ValueError):
            raise DataError("The knowledge is nested too deeply, or holds a huge number.") from None
        lists: dict[str, Any] = {}
        for key, items in entries.items():
            check_choice("A key of the knowledge", key.lower(), [f.name for f in fields(cls)])
            if not isinstance(items, list) or not all(map(_is_of_names, items)):
                raise DataError(f'{key} must be a list of lists of names, such as [["x1", "x2"]].')
            lists.setdefault(key.lower(), []).extend(items)
        return cls(**lists)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def directs(self, cause: str, effect: str) -> bool:
        """Whether it leaves a link between the two only this direction."""
        earlier = bool(self.tiers and np.less(*self.tier_numbers((cause, effect))))
        return earlier or (cause, effect) in self.required or (effect, cause) in self.forbidden

    def of_edges(self) -> "Knowledge":
        """The part that speaks of edges and tiers."""
        return Knowledge(required=self.required, forbidden=self.forbidden, tiers=self.tiers)

    def of_latents(self, columns: Sequence[str] | None = None) -> "Knowledge":
        """The part that speaks of shared latents, for all columns or some."""
        apart = ([n for n in names if columns is None or n in columns] for names in self.apart)
        return Knowledge(together=self.together, apart=[names for names in apart if names[1:]])

    def tier_numbers(self, columns: Sequence[str]) -> Float[np.ndarray, " columns"]:
        """The number of each column's tier, or NaN."""
        tier = {name: index for index, names in enumerate(self.tiers) for name in names}
        return np.array([tier.get(name, np.nan) for name in columns], float)

    def with_latents(self, graph: Graph) -> "Knowledge":
        """The same facts, with a graph's latents in their tiers."""
        if not (self.tiers and graph.latents):
            return self
        size, latents = len(graph.measured), graph.latents
        own = latent_tiers(self.tier_numbers(graph.measured), graph.to_arrays()[0][size:, :size])
        tiers = [(*tier, *compress(latents, own == at)) for at, tier in enumerate(self.tiers)]
        return Knowledge(**(vars(self) | {"tiers": tiers}))

    def edge_rules(self, columns: Sequence[str], roots: Sequence[str] = ()) -> EdgeRules:
        """The masks for a search or a posterior over DAGs without latents.

        Nothing causes the ``roots``, which are nominal columns.
        """
        self._refuse(("together", "apart"), "a graph without latents", "search for latents")
        position = self._positions(columns)
        required, forbidden, before = np.zeros((3, len(columns), len(columns)), bool)
        for mask, edges in ((required, self.required), (forbidden, self.forbidden)):
            for cause, effect in edges:
                mask[position[cause], position[effect]] = True
        for early, late in combinations(self.tiers, 2):
            before[np.ix_([position[n] for n in early], [position[n] for n in late])] = True
        if caused := [effect for _, effect in self.required if effect in roots]:
            raise DataError(f"The knowledge gives {caused[0]!r} a cause, but it is nominal.")
        forbidden[:, [position[name] for name in roots]] = True
        before = ancestry(before | required)
        return EdgeRules(
            required, ~(forbidden | before.T | np.eye(len(columns), dtype=bool)), before
        )

    def grouping(self, columns: Sequence[str]) -> Grouping:
        """The sets for a search of latent structures, where no column causes another."""
        self._refuse(
            ("required", "tiers"),
            "a latent structure, in which columns have no effects",
            "use sample or the model 'observed'",
        )
        position = self._positions(columns)
        pairs = (pair for names in self.apart for pair in combinations(names, 2))
        parts = [
            f"{listing(names)} {kind}"
            for kind in ("together", "apart")
            for names in vars(self)[kind]
        ]
        return Grouping(
            tuple(tuple(position[name] for name in names) for names in self._joined()),
            tuple((position[first], position[second]) for first, second in pairs),
            " and ".join(parts),
        )

    def _positions(self, columns: Sequence[str]) -> dict[str, int]:
        mentioned = dict.fromkeys(chain.from_iterable(chain.from_iterable(vars(self).values())))
        check_known(mentioned, columns, " It is named in the knowledge.")
        return {name: index for index, name in enumerate(columns)}

    def _refuse(self, kinds: Sequence[str], model: str, remedy: str) -> None:
        for kind in kinds:
            if items := getattr(self, kind):
                raise DataError(
                    f"The knowledge has {kind} ({listing(items[0])}), which cannot be expressed "
                    f"in {model}. Remove it, or {remedy}."
                )

    def _joined(self) -> list[list[str]]:
        """The sets in ``together``, with those that overlap made one."""
        names = list(dict.fromkeys(chain.from_iterable(self.together)))
        member = np.array([[name in group for group in self.together] for name in names], bool)
        mates = ancestry(member @ member.T) if names else member
        return [list(compress(names, row)) for row in dict.fromkeys(map(tuple, mates))]

    def _refuse_contradictions(self) -> None:
        if both := set(self.required) & set(self.forbidden):
            raise DataError(
                "The edge {!r} -> {!r} is both required and forbidden.".format(*min(both))
            )
        placed = list(chain.from_iterable(self.tiers))
        if twice := [name for name in dict.fromkeys(placed) if placed.count(name) > 1]:
            raise DataError(f"{listing(twice)} is in two tiers. Give each variable one.")
        tiers = [tier for tier in self.tiers if tier]
        steps = (edge for pair in pairwise(tiers) for edge in product(*pair))
        try:
            Graph([*self.required, *steps])
        except DataError as error:
            raise DataError(
                f"The required edges and the tiers contradict each other. {error}"
            ) from None
        for group, names in product(self._joined(), self.apart):
            if len(shared := [name for name in names if name in group]) > 1:
                raise DataError(f"{listing(shared)} are both together and apart.")


def latent_tiers(
    tiers: Float[np.ndarray, " measured"], loadings: Bool[np.ndarray, "latents measured"]
) -> Float[np.ndarray, " latents"]:
    """A latent is in the tier of its earliest item, or in none, which is NaN."""
    return np.fmin.reduce(np.where(loadings, tiers, np.nan), 1)


def as_knowledge(knowledge: Knowledge | None) -> Knowledge:
    """An option's value, checked."""
    if not isinstance(knowledge, Knowledge | None):
        raise DataError(f"knowledge is a {type(knowledge).__name__}; give a jaxcd.Knowledge.")
    return knowledge or Knowledge()


def _is_of_names(item: object) -> bool:
    names = item if isinstance(item, list) else [item] if isinstance(item, str) else [None]
    return all(isinstance(name, str | int | float) for name in names)


def _name_set(names: Iterable[Any]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(as_names(names)))
