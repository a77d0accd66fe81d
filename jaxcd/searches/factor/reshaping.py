"""Models with other latents than the present one's, from which a new climb can start."""

from collections.abc import Iterator

import numpy as np

from jaxcd.searches.factor import rotations
from jaxcd.searches.factor.candidates import Fitter
from jaxcd.sem.path_model import PathModel

type Start = PathModel | None

_CLEAR_LOADING = 0.2
_HEIRS = 2


def of_pattern(fitter: Fitter, pattern: np.ndarray, among: np.ndarray) -> Start:
    """The model with the loadings of a pattern that are not zero, and freely related factors."""
    members, size, sample = fitter.members, fitter.size, fitter.problem.correlation
    kept = (pattern != 0).sum(0) > 1
    loadings, among = np.zeros((kept.sum(), size)), among[np.ix_(kept, kept)]
    loadings[:, members.items] = pattern[:, kept].T
    count, common = size + len(among), (loadings * (among @ loadings)).sum(0)
    weights, noise = np.zeros((2, count, count))
    weights[size:, :size], noise[size:, size:] = loadings, 0.98 * among + 0.02 * np.eye(len(among))
    noise[:size, :size] = np.diag(np.maximum(1 - common, 0.2 / np.diag(np.linalg.inv(sample))))
    paths, core = weights != 0, members.core(count)
    tiers = members.tiers(paths)
    rank = np.argsort(np.argsort(np.nan_to_num(tiers), kind="stable"))
    rank[:size] = -1
    linked = np.outer(core, core) & (rank[:, None] < rank) & ~(tiers[:, None] > tiers)
    model = PathModel(paths, np.triu(noise != 0, 1), weights, noise)
    return fitter.rewired(model, paths | linked, np.zeros_like(paths))


def from_rotations(fitter: Fitter, count: int) -> Iterator[Start]:
    """The clear loadings of two rotations of so many factors."""
    items, sample = fitter.members.items, fitter.problem.correlation
    loadings = rotations.extracted(sample[np.ix_(items, items)], count)
    for criteria in ([rotations.quartimin], [rotations.quartimin, rotations.geomin]):
        pattern, among = rotations.rotated(loadings, *criteria)
        size = np.abs(pattern)
        clear = (size > _CLEAR_LOADING) | (size == size.max(1, keepdims=True))
        yield of_pattern(fitter, pattern * clear, among)


def extras(model: PathModel, num_measured: int) -> np.ndarray:
    """The paths into each column other than its strongest."""
    size = np.abs(model.weights)
    return model.paths & (size < size.max(0)) & (np.arange(len(size)) < num_measured)


def thinned(fitter: Fitter, model: PathModel, generator: np.random.Generator) -> Start:
    """The model without most of the cross-loadings and covariances of some latents' items.

    Those make up for each other, so that no single move leads to another set of them.
    """
    main = np.abs(model.weights).argmax(0)
    chosen = (generator.random(len(main)) < generator.uniform(0.3, 1))[main]
    dropped = (chosen[:, None] | chosen) & (generator.random(model.paths.shape) < 0.9)
    paths = model.paths & ~(dropped & extras(model, fitter.size))
    return fitter.rewired(model, paths, model.covarying & ~dropped)


def with_fewer_latents(fitter: Fitter, model: PathModel) -> Iterator[Start]:
    """Each latent merged into a node like it, or replaced by covariances among its children."""
    joint, count, size = model.joint()[0], len(model.paths), fitter.size
    for latent in range(size, count):
        rest, likeness = np.delete(np.arange(count), latent), np.abs(joint[latent])
        others = sorted(rest[size:], key=lambda node: -likeness[node])[:_HEIRS]
        linked = np.flatnonzero((model.paths | model.paths.T)[latent, :size])
        measured = sorted(linked, key=lambda node: -likeness[node])[
            : _HEIRS * fitter.members.general
        ]
        causes, effects = model.paths[:, latent], model.paths[latent]
        for heir in (*others, *measured, None):
            paths, pairs = model.paths.copy(), model.covarying.copy()
            if heir is not None:
                paths[heir] |= effects & ~paths[:, heir]
                paths[:, heir] |= causes & ~paths[heir]
            else:
                paths |= np.outer(causes, effects)
                strongest = np.argsort(-np.abs(model.weights[latent, :size]))[:3]
                pairs[np.ix_(strongest, strongest)] |= np.outer(*[effects[strongest]] * 2)
            yield _without(fitter, model, rest, paths, pairs)


def _without(
    fitter: Fitter, model: PathModel, rest: np.ndarray, paths: np.ndarray, pairs: np.ndarray
) -> Start:
    cells = np.ix_(rest, rest)
    return fitter.rewired(PathModel.saturated(model.joint()[0][cells]), paths[cells], pairs[cells])


def with_more_latents(fitter: Fitter, model: PathModel) -> Iterator[Start]:
    """A latent behind linked items, behind the largest misfit, or for half of a factor."""
    size, sample, count = fitter.size, fitter.problem.correlation, len(model.paths)
    if count - size >= fitter.members.max_latents:
        return
    items = np.outer(*[fitter.members.items] * 2)
    links = (model.paths | model.covarying)[:size, :size] & items
    links |= links.T
    pairs = list(zip(*np.nonzero(np.triu(links)), strict=True))
    groups = [np.flatnonzero(row | (np.arange(size) == node)) for node, row in enumerate(links)]
    groups = [group for group in groups if len(group) > 2] + list(map(np.array, pairs))
    # What the items share that no latent explains.
    latent = model.weights.copy()
    latent[:size, :size] = 0
    plain = model._replace(weights=latent, noise=np.diag(np.diag(model.noise)))
    residual = (sample - plain.implied(size)) * (items & ~np.eye(size, dtype=bool))
    for vector in np.linalg.eigh(residual)[1].T[:-3:-1]:
        groups.append(np.flatnonzero(np.abs(vector) > 0.4 * np.abs(vector).max()))
    for group in dict.fromkeys(map(tuple, groups)):
        yield from _behind(fitter, model, np.array(group), residual)
    for parent in range(size, count):
        if len(own := np.flatnonzero(model.paths[parent, :size])) > 3:
            signs = np.sign(model.weights[parent, own])
            within = residual[np.ix_(own, own)] * np.outer(signs, signs)
            side = np.linalg.eigh(within)[1][:, -1] > 0
            yield _split(fitter, model, parent, own[side if side.mean() <= 0.5 else ~side])
    for node in np.flatnonzero(fitter.members.items).tolist() if fitter.members.general else ():
        if model.paths[node].any() and model.paths[node].sum() + model.paths[:, node].sum() > 1:
            yield _measured_with_error(fitter, model, node)


def _widened(model: PathModel) -> PathModel:
    """The model with one more latent, which has no links."""
    wider = PathModel(*(np.pad(part, (0, 1)) for part in model))
    wider.noise[-1, -1] = 1
    return wider


def _behind(
    fitter: Fitter, model: PathModel, group: np.ndarray, residual: np.ndarray
) -> Iterator[Start]:
    """A common cause in place of a group's links: beside their latents, or under them."""
    if len(group) < 2:
        return
    wider, cells, size = _widened(model), np.ix_(group, group), fitter.size
    roots, vectors = np.linalg.eigh(residual[cells])
    room = 0.8 * np.sqrt(model.noise[group, group])
    loadings = np.clip(vectors[:, -1] * np.sqrt(1.5 * abs(roots[-1])), -room, room)
    own = wider.noise[group, group] - loadings**2
    wider.paths[cells] = wider.covarying[cells] = wider.weights[cells] = wider.noise[cells] = 0
    wider.paths[-1, group], wider.weights[-1, group] = True, loadings
    wider.noise[group, group] = own
    if len(group) > 2:
        yield fitter.rewired(wider, wider.paths, wider.covarying)
    shared = model.paths[:, group].sum(1) > len(group) / 2
    shared[:size] &= fitter.members.general
    if shared.any():
        strength = np.abs(model.weights[:, group]).sum(1) * shared
        yield _split(fitter, model, int(strength.argmax()), group)


def _split(fitter: Fitter, model: PathModel, parent: int, moved: np.ndarray) -> Start:
    """Some children of a node go to a new latent under it."""
    wider, cells = _widened(model), np.ix_(moved, moved)
    wider.weights[-1, moved], wider.paths[-1, moved] = 1.1 * model.weights[parent, moved], True
    wider.weights[parent, moved] = wider.paths[parent, moved] = 0
    wider.weights[parent, -1], wider.paths[parent, -1], wider.noise[-1, -1] = 0.85, True, 0.28
    paths, pairs = wider.paths.copy(), wider.covarying.copy()
    paths[cells] = pairs[cells] = False
    return fitter.rewired(wider, paths, pairs)


def _measured_with_error(fitter: Fitter, model: PathModel, node: int) -> Start:
    """A latent takes a column's place, and has that column as an item."""
    order = np.arange(len(model.paths) + 1)
    order[[node, -1]] = order[[-1, node]]
    wider = _widened(model).select(order)
    wider.paths[-1, node], wider.weights[-1, node], wider.noise[node, node] = True, 0.95, 0.1
    return fitter.rewired(wider, wider.paths, wider.covarying)
