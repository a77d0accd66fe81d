"""causal-learn's searches behind one interface, with a limit on their time."""

import io
import pickle
import random
import signal
import subprocess
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measure import clock
from jaxcd import Graph, metrics
from jaxcd.data.columns import normal_scores
from jaxcd.graphs.equivalence import CPDAG, as_marks, differences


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


_FLOP = """
import pickle, sys, time, flopsearch
values, penalty = pickle.load(sys.stdin.buffer)
start = time.perf_counter()
marks = flopsearch.flop(values, penalty, restarts=20)
pickle.dump((time.perf_counter() - start, marks), sys.stdout.buffer)
"""


def flop(data: pd.DataFrame, penalty: float, python: str) -> tuple[float, np.ndarray]:
    """The seconds of FLOP with 20 restarts, in an interpreter that has it, and a DAG it found."""
    given = pickle.dumps((data.to_numpy(), penalty))
    done = subprocess.run([python, "-c", _FLOP], input=given, stdout=subprocess.PIPE, check=True)
    seconds, found = pickle.loads(done.stdout)
    return seconds, extension((found != 0) | (found == 2).T)


def gies(data: pd.DataFrame) -> np.ndarray:
    """The ``marks`` that GIES finds in normal scores, given the last column's targets."""
    from gies import fit_bic

    names, targets = list(data.columns[:-1]), data.iloc[:, -1]
    scores = on_normal_scores(data[names]).to_numpy()
    parts = [scores[targets == target] for target in targets.unique()]
    sets = [[names.index(target)] if target else [] for target in targets.unique()]
    return fit_bic(parts, sets)[0] != 0


def marks(answer: Any, names: list[str]) -> np.ndarray:
    """An equivalence class over the names, as a matrix with an undirected edge both ways."""
    if isinstance(answer, np.ndarray):
        answer = Graph.from_adjacency(answer, names)
    if not isinstance(answer, Graph | CPDAG):
        return (answer.graph != 0) & ~((answer.graph == 1) & (answer.graph.T == -1))
    return as_marks(*(answer.cpdag() if isinstance(answer, Graph) else answer), names)


def skeleton_errors(first: np.ndarray, second: np.ndarray) -> int:
    """The pairs that just one of two matrices joins."""
    return int(differences(first | first.T, second | second.T))


def on_normal_scores(data: pd.DataFrame) -> pd.DataFrame:
    """The table that a Gaussian method needs."""
    return pd.DataFrame(normal_scores(data.to_numpy()), columns=data.columns)


def errors(truth: Graph, answer: Any) -> dict[str, float]:
    """The SHD between equivalence classes, and the errors, MCC and FDR of the skeleton."""
    names = list(truth.measured)
    true, found = marks(truth, names), marks(answer, names)
    skeleton = Graph.from_adjacency(np.triu(found | found.T), names)
    return {
        "SHD": int(differences(true, found)),
        "skeleton": skeleton_errors(true, found),
        "MCC": metrics.mcc(truth, skeleton),
        "FDR": metrics.fdr(truth, skeleton),
    }


def latent_graph(answer: Any, columns: list[str]) -> Graph:
    """A DAG on the skeleton of an answer that has latents, with its arrows as far as can be."""
    known = {f"X{number}": name for number, name in enumerate(columns, 1)}
    names = [known.get(name, f"hidden {name}") for name in answer.get_node_names()]
    edges = [(names[a], names[b]) for a, b in np.argwhere(extension(marks(answer, names)))]
    return Graph(edges, latents=[name for name in names if name not in columns])


def extension(ends: np.ndarray) -> np.ndarray:
    """Dor and Tarsi's DAG for some ``marks``, which keeps their arrows as far as can be."""
    arrows, linked, left = ends & ~ends.T, ends | ends.T, np.ones(len(ends), bool)
    dag = np.zeros_like(ends)

    def objections(node: int) -> tuple[bool, bool]:
        near = np.flatnonzero(linked[node] & left)
        loose = (other for other in near if not arrows[other, node])
        collider = any(not linked[a, b] for a in loose for b in near if a != b)
        return bool(arrows[node, left].any()), collider

    while left.any():
        left[sink := min(np.flatnonzero(left).tolist(), key=objections)] = False
        dag[:, sink] = linked[sink] & left
    return dag
