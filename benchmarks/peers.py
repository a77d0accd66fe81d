"""causal-learn's searches behind one interface, with a limit on their time."""

import io
import random
import signal
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measure import clock
from jaxcd import Graph


def _find(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"causallearn.search.{module}"), name)


def _boss(values: np.ndarray) -> Any:
    random.seed(0)
    return _find("PermutationBased.BOSS.boss")(
        values, parameters={"lambda_value": 1}, verbose=False
    )


def _lingam(values: np.ndarray) -> np.ndarray:
    return _find("FCMBased.lingam.DirectLiNGAM")().fit(values).adjacency_matrix_.T != 0


#: Each gives a causal-learn graph, or the adjacency matrix of a DAG.
METHODS: dict[str, Callable[[np.ndarray], Any]] = {
    "BOSS": _boss,
    "PC": lambda values: _find("ConstraintBased.PC.pc")(values, show_progress=False).G,
    "GES": lambda values: _find("ScoreBased.GES.ges")(values)["G"],
    "LiNGAM": _lingam,
    "RLCD": lambda values: _find("HiddenCausal.RLCD.RLCD")(values).G,
    "GIN": lambda values: _find("HiddenCausal.GIN.GIN.GIN")(values, "hsic")[0],
}


class _Late(BaseException):
    """Not an ``Exception``, which the peers catch."""


def attempt(name: str, data: pd.DataFrame, limit: float) -> tuple[float, Any]:
    """The seconds that a peer takes on standardised data, and its answer, if it gives one."""

    def stop(*_: object) -> None:
        raise _Late

    def answer() -> Any:
        signal.signal(signal.SIGALRM, stop)
        signal.setitimer(signal.ITIMER_REAL, limit)
        try:
            return METHODS[name](((data - data.mean()) / data.std()).fillna(0).to_numpy())
        except ImportError:
            raise
        except (_Late, Exception):
            return None
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    _find("ConstraintBased.PC.pc")
    sink = io.StringIO()
    with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
        return clock(answer)


def marks(answer: Any, names: list[str]) -> np.ndarray:
    """An equivalence class over the names, as a matrix with an undirected edge both ways."""
    if isinstance(answer, np.ndarray):
        answer = Graph.from_adjacency(answer, names)
    if not isinstance(answer, Graph):
        return (answer.graph != 0) & ~((answer.graph == 1) & (answer.graph.T == -1))
    table = pd.DataFrame(False, names, names)
    directed, undirected = answer.cpdag()
    for first, second in (*directed, *undirected, *(edge[::-1] for edge in undirected)):
        table.at[first, second] = True
    return table.to_numpy()


def latent_graph(answer: Any, columns: list[str]) -> Graph:
    """A DAG on the skeleton of an answer that has latents, with its arrows as far as can be."""
    known = {f"X{number}": name for number, name in enumerate(columns, 1)}
    names = [known.get(name, f"hidden {name}") for name in answer.get_node_names()]
    ends, left, edges = marks(answer, names), list(range(len(names))), []
    arrows, linked = ends & ~ends.T, ends | ends.T

    def objections(node: int) -> tuple[bool, bool]:
        """To making it a sink, as in Dor and Tarsi's extension."""
        near = [other for other in left if linked[node, other]]
        loose = (other for other in near if not arrows[other, node])
        collider = any(not linked[a, b] for a in loose for b in near if a != b)
        return bool(arrows[node, left].any()), collider

    while left:
        left.remove(sink := min(left, key=objections))
        edges += [(names[other], names[sink]) for other in left if linked[other, sink]]
    return Graph(edges, latents=[name for name in names if name not in columns])
