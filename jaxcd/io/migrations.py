"""From the records of earlier format versions to those of ``schema``.

A record's parts have been upgraded and built before it.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jaxcd.data.covariance import Covariance
from jaxcd.graphs.constraints import Constraints
from jaxcd.graphs.identification import NEAR_TIE, Assumptions, contested
from jaxcd.graphs.resemblance import named_after
from jaxcd.searches.search_result import Stability
from jaxcd.sem.parameters import Parameters
from jaxcd.sem.path_model import PathModel

Parts = dict[str, Any]

# Up to version 2, a record had the name of its class.
_NAMES = {
    **{name: name.lower() for name in "Graph Knowledge Covariance Alternative Series".split()},  # noqa: SIM905
    **{name: name.lower() for name in "Draws Plan Run Posterior".split()},  # noqa: SIM905
    **{"FitResult": "fit", "SearchResult": "search", "State": "chains", "csr_array": "sparse"},
    # These are kept as they are, until the record around them is upgraded.
    **dict.fromkeys(("dict", "DataFrame", "Stability"), "mapping"),
}


def upgraded(name: str, parts: Parts, version: int) -> tuple[str, Parts]:
    """A record's present name and parts."""
    if version < 3:
        name = _NAMES[name]
        parts = parts | (_to_2(name, parts) if version < 2 else {})
        parts |= _to_3(name, parts)
    if version < 4:
        parts = parts | _to_4(name, parts)
    return name, parts | (_to_5(name, parts) if version < 5 else {})


def _to_2(name: str, parts: Parts) -> Parts:
    """In version 1 every score was a BIC, and every fit that of a complete Gaussian sample."""
    match name:
        case "alternative":
            lags = {"delta_score": parts["delta_bic"], "delta_full_information": None}
            return {"score": parts["bic"], **lags}
        case "search":
            bic = parts["fit"].bic
            return {"score": bic, "bic": bic, "statistics": "", "with_pairs": None}
        case "fit":
            plain = {"estimator": "ml", "full_information": False, "test_scaling": 1.0}
            empty = {"undetermined": 0, "kinds": {}, "statistics": ""}
            return {"num_samples": parts["covariance"].num_samples, **plain, **empty}
        case "covariance":
            return {"columns": parts["names"], "indicators": {}}
    return {"kinds": {}} if name == "posterior" else {}


def _to_3(name: str, parts: Parts) -> Parts:
    """Up to version 2, covariances stood among the edges, and results held tables."""
    match name:
        case "graph":
            pairs = parts.get("covariances", ())
            edges = [edge for edge in parts["edges"] if edge not in pairs]
            free = {"constraints": Constraints(), "uses_every_column": parts["measured"] is None}
            return {"edges": edges, "covariances": pairs, **free}
        case "covariance":
            unknown = np.full(len(parts["names"]), np.nan)
            return {"means": unknown, "own_spread": None, "words": {}, "margins": {}}
        case "sparse":
            return dict(zip(("data", "indices", "indptr"), parts["parts"], strict=True))
        case "fit":
            data, latents = parts["covariance"], parts["graph"].latents
            return {
                "parameters": _parameters(pd.DataFrame(parts["parameters"]), data, latents),
                "assumed": Assumptions(roots=tuple(data.indicators), written=True),
            }
        case "search":
            fit, graph, traces = parts["fit"], parts["fit"].graph, parts["traces"]
            others = [
                one._replace(graph=named_after(one.graph, graph)) for one in parts["alternatives"]
            ]
            ties = [other.graph for other in others if other.delta_score < NEAR_TIE]
            assumed = Assumptions(parts["model"] == "hierarchical", fit.assumed.roots)
            return {
                "fit": replace(fit, assumed=contested(graph, ties, assumed)),
                "alternatives": tuple(others),
                "num_near_ties": len(ties),
                "traces": None if traces is None else pd.DataFrame(traces),
                "stability": parts["stability"] and _stability(graph, **parts["stability"]),
            }
    return {}


def _to_4(name: str, parts: Parts) -> Parts:
    """Up to version 3 there were no measured causes of latents, hubs or hidden causes."""
    match name:
        case "assumptions":
            return {"measured_causes": False, "disputed": ()}
        case "alternative":
            return {"indices": None}
        case "search":
            return {"sizes": ()}
        case "plan":
            return {"max_latents": 0}
        case "chains":
            return {"hub_probability": np.zeros_like(parts["noise_variance"])}
        case "draws":
            return {"shared": sparse.csr_array(parts["effects"].shape, dtype=np.float32)}
    return {}


def _to_5(name: str, parts: Parts) -> Parts:
    """Up to version 4 there were no experiments, and a chain held its values by column."""
    if name == "chains":
        return {"latent": parts["latent"].swapaxes(1, 2)}
    return (
        {"targets": (), "tables": None}
        if name in ("assumptions", "covariance", "posterior")
        else {}
    )


def _parameters(table: pd.DataFrame, data: Covariance, latents: tuple[str, ...]) -> Parameters:
    names, is_path = pd.Index(data.names + latents), table["kind"].isin(("loading", "regression"))
    ends = np.array([names.get_indexer(table[end]) for end in ("cause", "effect")])
    first, second = np.where(is_path, ends, np.sort(ends, axis=0))
    kind = np.select([is_path, first != second], [0, 1], 2)
    present = np.zeros((3, len(names), len(names)), bool)
    present[kind, first, second] = True
    columns = ["estimate", "std_error", "standardised", "standardised_error"]
    figures = table[columns].to_numpy(float)[np.lexsort((second, first, kind))].T
    units, none = np.append(data.spread, np.ones(len(latents))), np.zeros(present.shape[1:])
    model = PathModel(present[0], present[1], none, none).with_values(figures[0])
    return Parameters(model.rescaled(1 / units), units, data.means, figures, ("",) * len(table))


def _stability(
    graph: Any, num_resamples: int, groups: Parts, edges: Parts, together: Any
) -> Stability:
    names = pd.Index(graph.measured + graph.latents)
    grouped, joined = np.full(len(graph.latents), np.nan), np.zeros((len(names),) * 2)
    grouped[names.get_indexer(groups["latent"]) - len(graph.measured)] = groups["share"]
    joined[names.get_indexer(edges["first"]), names.get_indexer(edges["second"])] = edges["share"]
    return Stability(num_resamples, graph, grouped, joined + joined.T, joined * np.nan, together)
