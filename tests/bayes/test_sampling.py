import itertools
import json
import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.special import betaln, logsumexp

import jaxcd
from jaxcd import DataError, Graph, Knowledge, metrics, simulate
from jaxcd.bayes import convergence, draws, initial_states, runs
from jaxcd.bayes.target import Target
from jaxcd.graphs.identification import identified
from testbed.experiments import perturbed

# One shape serves most tests, since each must compile.
ROWS = 60
TRUTH = Graph([("x1", "x3"), ("x2", "x3"), ("x3", "x4")], measured=["x1", "x2", "x3", "x4"])
SHORT = {"warmup": 50, "draws": 100}


@pytest.fixture(scope="module")
def table():
    return simulate.copula_data(TRUTH, ROWS, seed=3)


@pytest.fixture(scope="module")
def messy(table):
    return table.assign(x1=table["x1"] > 0, x2=table["x2"].round().mask(table.index % 7 == 0))


def same_draws(first, second):
    return first.draws.orders.shape == second.draws.orders.shape and not (
        (first.draws.effects != second.draws.effects).nnz
    )


def enumerated(values, generator, hubs, set_cells=None):
    """Each DAG's posterior probability, with the horseshoe integrated out by simulation."""
    size = values.shape[1]
    scales = (generator.standard_cauchy((40_000, 1)) * generator.standard_cauchy((40_000, 3))) ** 2
    local = {}
    for node, count in itertools.product(range(size), range(size)):
        rows, freedom = values, len(values)
        if set_cells is not None:
            # Each node then has an intercept.
            rows = values[~set_cells[:, node]]
            rows, freedom = rows - rows.mean(0), len(rows) - 1
        gram = rows.T @ rows
        for parents in itertools.combinations(set(range(size)) - {node}, count):
            index, prior = list(parents), scales[:, :count]
            system = gram[np.ix_(index, index)] + np.eye(count) / prior[:, None]
            rest = gram[node, node] - gram[node, index] @ np.linalg.inv(system) @ gram[index, node]
            volume = np.log(prior).sum(1) + np.linalg.slogdet(system)[1]
            score = -volume / 2 - (1 + freedom / 2) * np.log(0.5 + rest / 2)
            local[node, frozenset(parents)] = logsumexp(score)
    weights, hub = Counter(), np.array(list(itertools.product([False, True], repeat=size)))
    for order in itertools.permutations(range(size)):
        pairs = list(itertools.combinations(order, 2))
        for chosen in itertools.product([0, 1], repeat=len(pairs)):
            edges = frozenset(itertools.compress(pairs, chosen))
            present = np.array([sum(b == node for _, b in edges) for node in order])
            absent = np.arange(size) - present
            score = logsumexp(
                np.where(
                    hub,
                    np.log(hubs / size) + betaln(1 + present, 1 + absent),
                    np.log1p(-hubs / size),
                ).sum(1)
                + betaln(1 + ~hub @ present, size + ~hub @ absent)
            )
            score += sum(local[n, frozenset(a for a, b in edges if b == n)] for n in order)
            weights[edges] += np.exp(score + 300)
    return {edges: weight / weights.total() for edges, weight in weights.items()}


@pytest.mark.slow
@pytest.mark.parametrize("experiment", [False, True])
def test_graph_probabilities_match_enumeration(table, generator, experiment):
    cells = None
    if experiment:
        cells = np.arange(ROWS)[:, None] // 10 == [0, -1, 1, -1]
        table = table.mask(cells, 1 + generator.normal(size=cells.shape))
    values = ((table - table.mean()) / table.std(ddof=0)).to_numpy()
    exact, prior = enumerated(values, generator, 1.5, cells), jaxcd.bayes.Prior(hubs=1.5)
    posterior = jaxcd.sample(
        table, likelihood="gaussian", draws=10_000, prior=prior, interventions=cells
    )
    dags = posterior.draws.effects.toarray().reshape(-1, 4, 4) != 0
    seen = Counter(frozenset(map(tuple, np.argwhere(dag).tolist())) for dag in dags)
    assert len(exact) == 543 and seen.keys() <= exact.keys()
    errors = [abs(seen[edges] / len(dags) - chance) for edges, chance in exact.items()]
    assert max(errors) < 0.012 and sum(errors) / 2 < 0.04
    classes = Counter()
    for edges, chance in exact.items():
        graph = Graph((f"x{a + 1}", f"x{b + 1}") for a, b in edges)
        classes[identified(graph, posterior.assumed)] += chance
    assert identified(posterior.map_graph(), posterior.assumed) == classes.most_common(1)[0][0]


@pytest.mark.slow
def test_without_evidence_edges_have_their_prior_probability(table):
    # No row has two values, so the ranks say nothing about any pair.
    apart = table.where(np.arange(ROWS)[:, None] == np.arange(4) * 2).fillna(
        table.where(np.arange(ROWS)[:, None] == np.arange(4) * 2 + 1)
    )
    chance = jaxcd.sample(apart, draws=30_000).adjacency_probability.to_numpy()
    assert chance.sum() / 12 == pytest.approx(1 / 5, abs=0.015)


def test_an_increasing_transform_changes_no_draw(messy):
    bent = messy.assign(x2=messy["x2"] ** 3, x3=np.exp(messy["x3"]), x4=1e6 * messy["x4"] - 5)
    assert same_draws(jaxcd.sample(messy, **SHORT), jaxcd.sample(bent, **SHORT))
    assert not same_draws(jaxcd.sample(messy, **SHORT), jaxcd.sample(messy, seed=1, **SHORT))


def test_column_order_and_reverse_keying_leave_the_posterior(messy):
    first = jaxcd.sample(messy, draws=4000).adjacency_probability
    second = jaxcd.sample(messy.assign(x3=-messy["x3"]).iloc[:, ::-1], draws=4000)
    assert (first - second.adjacency_probability).abs().max().max() < 0.05


def test_the_default_run_converges_and_a_short_one_says_that_it_has_not(table):
    posterior = jaxcd.sample(table)
    assert posterior.converged and "Converged" in str(posterior)
    assert metrics.skeleton_f1(TRUTH, posterior.median_graph()) == 1
    assert posterior.diagnostics()["ess"].min() > 400
    assert "NOT CONVERGED" in str(jaxcd.sample(table, warmup=0, draws=4))


def test_every_draw_honours_knowledge(messy):
    facts = Knowledge(required=[("x1", "x2")], forbidden=[("x3", "x4")], tiers=[["x3"], ["x2"]])
    posterior = jaxcd.sample(messy, knowledge=facts, draws=500)
    chance = posterior.edge_probability
    assert chance.at["x1", "x2"] == 1 and chance.at["x3", "x4"] == chance.at["x2", "x3"] == 0
    assert not posterior.total_effect("x2", "x3").any() and chance.at["x4", "x3"] > 0.5
    for graph in (posterior.median_graph(), posterior.map_graph()):
        assert ("x1", "x2") in graph.edges and ("x3", "x4") not in graph.edges


def test_total_effects_sum_the_paths_of_each_draw(messy):
    posterior = jaxcd.sample(messy, **SHORT)
    tree = posterior.to_datatree()
    weights = tree["posterior"]["weight"].to_numpy().astype(float)
    assert weights.shape == (4, 100, 4, 4) and tree["sample_stats"]["lp"].shape == (4, 100)
    expected = np.linalg.inv(np.eye(4) - weights)[..., 1, 3].ravel()
    np.testing.assert_allclose(posterior.total_effect("x2", "x4"), expected, atol=1e-9)
    row = posterior.total_effects(0.9).loc["x2", "x4"]
    np.testing.assert_allclose(row[["lower", "upper"]], np.quantile(expected, [0.05, 0.95]))
    np.testing.assert_allclose(row["mean_given_path"], expected[np.abs(expected) > 1e-12].mean())
    large = (np.abs(weights + weights.swapaxes(2, 3)) > 0.3).mean((0, 1))
    np.testing.assert_allclose(posterior.effect_probability(0.3), large)


def test_a_hub_is_where_chains_start_and_noise_is_not():
    for truth in (
        simulate.random_dag(30, topology="hub"),
        simulate.random_dag(30, edge_probability=0),
    ):
        data, edges = simulate.copula_data(truth, 100), truth.to_adjacency()
        target = Target.of(data, None, True, jaxcd.bayes.Prior(), Knowledge(), None)
        states = initial_states.start(target, 1, 0, np.inf)
        assert (states.adjacency[0] >= edges).all()
        assert ((states.hub_probability[0] > 0) == edges.any(0)).all()


@pytest.mark.slow
def test_a_hidden_cause_is_reported_in_place_of_edges(tmp_path):
    items = [f"x{number}" for number in range(1, 6)]
    truth = Graph([*(("h", item) for item in items), ("x6", "x7")], latents=["h"])
    data = simulate.data(truth, 400)
    jaxcd.sample(data, max_latents=2, warmup=100, draws=200).save(tmp_path / "run")
    posterior = jaxcd.load(tmp_path / "run")
    assert posterior.median_graph().cpdag().undirected == (("x6", "x7"),)
    shared = posterior.shared_cause_probability
    assert (shared.loc[items, items] + np.eye(5) > 0.5).all(axis=None)
    assert (shared.loc[items, ["x6", "x7"]] < 0.5).all(axis=None)
    assert "x1, x2, x3, x4, x5" in str(posterior)


@pytest.mark.slow
def test_a_large_shift_of_a_skewed_cause_directs_its_edges_and_joins_no_effects(tmp_path):
    truth = Graph([("a", "b"), ("a", "c"), ("c", "d")])
    data = perturbed(truth, ["a"], 150, 0, shift=4, skewed=True)
    jaxcd.sample(data, interventions="target", draws=600).save(tmp_path / "run")
    posterior = jaxcd.load(tmp_path / "run")
    assert set(posterior.shown().marks.directed) == set(truth.edges)
    assert "direction from the experiments" in str(posterior)


def test_an_interrupted_run_resumes_with_the_same_draws(messy, tmp_path, monkeypatch):
    path, advanced = tmp_path / "run.jaxcd", runs.Run.advanced

    def interrupted(run, target):
        if run.sweeps == 100:
            raise KeyboardInterrupt
        return advanced(run, target)

    with monkeypatch.context() as patch:
        patch.setattr(runs.Run, "advanced", interrupted)
        assert jaxcd.sample(messy, checkpoint=path).run.sweeps == 100
    with pytest.raises(DataError, match="other data or options"):
        jaxcd.sample(messy, checkpoint=path, seed=1)
    whole = jaxcd.sample(messy)
    assert same_draws(jaxcd.sample(messy, checkpoint=path), whole)
    assert same_draws(jaxcd.load(path), whole) and str(jaxcd.load(path)) == str(whole)


def test_diagnostics_of_an_autoregression(generator):
    noise = generator.normal(size=(5000, 4, 1))
    values = pd.DataFrame(noise[..., 0]).ewm(alpha=0.2, adjust=False).mean().to_numpy()[..., None]
    r_hat, ess = convergence.of_values(values[..., 0].T)
    assert ess == pytest.approx(20_000 * 0.2 / 1.8, rel=0.15) and r_hat < 1.01
    # One chain is shifted, or only wider, which the plain statistic cannot see.
    for odd in (noise[..., 0] + [0, 0, 0, 2], noise[..., 0] * [1, 1, 1, 5]):
        assert convergence.of_values(odd.T)[0] > 1.2


def two_nodes(forward, generator):
    """Draws in which x1 and x2 are always joined, in these directions by draw and chain."""
    effects = np.zeros((*forward.shape, 2, 2))
    effects[..., 0, 1], effects[..., 1, 0] = forward, ~forward
    orders = np.stack([~forward, forward], -1)
    return draws.from_sweeps(effects, orders, generator.normal(size=forward.shape))


def test_chains_must_agree_on_directions_with_enough_draws(generator):
    stuck = convergence.assess(two_nodes(np.tile([True, False], (500, 1)), generator), 2)
    assert not stuck.reached and stuck.directed and sorted(stuck.pair) == [0, 1]
    assert convergence.assess(two_nodes(generator.random((500, 2)) < 0.5, generator), 2).reached
    few = convergence.assess(two_nodes(np.arange(24).reshape(12, 2) % 4 < 2, generator), 2)
    assert few.ess < 100 and not few.reached


@pytest.mark.slow
def test_a_tie_for_the_map_graph_is_broken_alike_in_every_process():
    code = (
        "import numpy as np; from jaxcd.bayes import draws, summaries\n"
        "e = np.zeros((180, 1, 4, 4)); i, j = np.triu_indices(4, 1)\n"
        "e[np.arange(180), 0, np.tile(i, 30), np.tile(j, 30)] = 1\n"
        "d = draws.from_sweeps(e, np.tile(np.arange(4), (180, 1, 1)), np.zeros(180))\n"
        "print(np.argwhere(summaries.map_graph(d, False)))"
    )
    found = {
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in "123"
    }
    assert len(found) == 1


@pytest.mark.slow
def test_shorter_slices_of_sweeps_give_the_same_draws(messy, monkeypatch):
    whole = jaxcd.sample(messy, **SHORT)
    monkeypatch.setattr("jaxcd.runtime.costs.SWEEPS_SLICE", 0)
    assert same_draws(jaxcd.sample(messy, **SHORT), whole)
    one = jaxcd.sample(messy, time_limit=0)
    assert one.run.sweeps == 1 and "NOT CONVERGED" in one.to_html()
    assert json.dumps(one.to_dict(), allow_nan=False)


def test_a_limit_that_cannot_be_kept_is_refused_at_once():
    with pytest.raises(DataError, match="first draw from this table takes about"):
        jaxcd.sample(np.zeros((100_000, 200)), time_limit=1, chains=512)


def test_the_datatree_reads_only_what_is_asked_for(messy):
    posterior = jaxcd.sample(messy, **SHORT)
    dense = posterior.draws.effects.toarray().reshape(100, 4, 4, 4).swapaxes(0, 1)
    tree = posterior.to_datatree()["posterior"]
    part = tree["weight"].sel(cause="x3", effect=["x4", "x1"]).isel(draw=slice(5, 50, 2))
    np.testing.assert_array_equal(part, dense[:, 5:50:2, 2][..., [3, 0]])
    np.testing.assert_array_equal(tree["edge"].mean(("chain", "draw")), posterior.edge_probability)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (jaxcd.Covariance.from_data, {}, "needs rows"),
        (lambda t: t.assign(x2=1), {}, "Constant column 'x2'"),
        (lambda t: t.assign(x2=np.exp(t["x1"])), {}, "rank the rows alike"),
        (lambda t: t.assign(x2="a"), {}, "Text in column 'x2'"),
        (lambda t: np.ones((5, 201)), {}, "2 to 200 columns"),
        (lambda t: t, {"draws": 10**9}, "would not fit"),
        (lambda t: t, {"knowledge": Knowledge(apart=[["x1", "x2"]])}, "cannot be expressed"),
        (lambda t: t, {"prior": jaxcd.bayes.Prior(global_scale=0)}, "positive"),
    ],
)
def test_bad_input_is_refused(table, change, options, message):
    with pytest.raises(DataError, match=message):
        jaxcd.sample(change(table), **options)
