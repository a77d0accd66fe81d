"""What a result says is no more than is known."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import jaxcd
from jaxcd import Graph, Knowledge
from jaxcd.graphs.resemblance import named_after
from jaxcd.reports import folder
from jaxcd.searches.monitor import Monitor


def labels(result):
    return [text.get_text() for text in jaxcd.plot.path_diagram(result).axes[0].texts]


def exact(weights, count):
    """The covariance of a, b, c, ... under these weights and unit noises."""
    effects = np.linalg.inv(np.eye(len(weights)) - weights)
    return jaxcd.Covariance(effects.T @ effects, count, names="abcdef"[: len(weights)])


def test_an_arrow_carries_its_path_and_a_written_one_is_drawn():
    data = exact(np.array([[0, 1, -0.5], [0, 0, 1], [0, 0, 0]]), 500)
    fit = jaxcd.fit(data, Graph.from_lavaan("b ~ a; c ~ a + b"))
    path = -0.5 / np.sqrt(data.matrix[2, 2])
    assert data.correlation[0, 2] > 0.3 and f"a -> c  path {path:.2f}" in str(fit)
    assert f"{path:.2f}" in labels(fit) and "--" not in str(fit)
    assert "dir=none" not in dict(folder.contents(fit))["graph.dot"]
    assert "->" not in str(jaxcd.search(data, model="observed").fit)


@pytest.mark.parametrize("top", [0, 10])
def test_an_arrow_is_drawn_only_if_its_near_ties_agree(top):
    weights = np.array([[0, 0, 0.35], [0, 0, 0.35], [0, 0, 0]])
    weak, strong = (jaxcd.search(exact(weights, n), model="observed", top=top) for n in (120, 2000))
    assert weak.cpdag() == strong.cpdag() == ((("a", "c"), ("b", "c")), ())
    assert "a -> c" in str(strong) and "Caution" not in str(strong) and not strong.doubtful_arrows
    assert "a -- c" in str(weak) and "near tie" in str(weak).splitlines()[1]
    assert weak.doubtful_arrows == weak.cpdag().directed


def test_resamples_give_directions():
    data = exact(np.array([[0, 0, 0.6], [0, 0, 0.6], [0, 0, 0]]), 2000)
    result = jaxcd.search(data, model="observed", bootstrap=5)
    row = result.stability.edges.set_index(["first", "second"]).loc["a", "c"]
    assert row["first_causes_second"] == 1 and not row["second_causes_first"]
    assert "a -> c 100%" in str(result)


@pytest.mark.slow
def test_the_first_lines_carry_the_verdict(holzinger, generator):
    noise = jaxcd.search(generator.normal(size=(301, 9)))
    assert noise.exact and "may be noise" in str(noise).splitlines()[1]
    assert "fit is poor" in str(jaxcd.search(holzinger, max_latents=1)).splitlines()[1]
    heywood = jaxcd.Covariance([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]], 200)
    assert "boundary" in str(jaxcd.search(heywood)).splitlines()[1]
    good = str(jaxcd.search(holzinger))
    assert good.startswith("Best simple structure") and "Caution" not in good


@pytest.mark.slow
def test_what_knowledge_gave_is_marked(holzinger):
    chain = exact(np.eye(3, k=1), 1000)
    text = str(jaxcd.search(chain, model="observed", knowledge=Knowledge(required=[("a", "b")])))
    assert "a -> b  path  0.71  required by the knowledge" in text
    assert "b -> c  path  0.82  direction from the knowledge" in text
    tiers = Knowledge(tiers=[["c"], ["b"]])
    assert jaxcd.search(chain, model="observed", knowledge=tiers).cpdag().undirected == ()
    together = jaxcd.search(holzinger, knowledge=Knowledge(together=[["x1", "x9"]]))
    assert "Given by the knowledge: x1, x9 together." in str(together)


def test_a_posterior_labels_an_arrow_with_its_own_probability(generator):
    rows = generator.normal(size=(60, 4))
    rows[:, 2] += rows[:, 0] + rows[:, 1]
    posterior = jaxcd.sample(rows)
    links, arrow = posterior.shown().links, posterior.edge_probability
    assert any(mark == "->" for _, mark, _ in links)
    for a, mark, b in links:
        chance = arrow.at[a, b] + arrow.at[b, a] * (mark == "--")
        assert f"{chance:.2f}" in labels(posterior) and chance > 2.7 * arrow.at[b, a] * (
            mark == "->"
        )


@pytest.mark.slow
def test_a_covariate_doubles_no_loading_and_no_labels_overlap(holzinger, unoptimised):
    graph = Graph.from_lavaan("f =~ x4 + x5 + x6; g =~ x7 + x8 + x9; f + g ~ x1 + x2 + x3")
    fit = jaxcd.fit(holzinger, graph)
    assert "f -- x4" not in str(fit) and "f -> x4" not in str(fit) and "x1 -> f" in str(fit)
    texts = jaxcd.plot.path_diagram(fit).axes[0].texts
    assert len(texts) == 11 + 6 + 6 + 4
    assert not any(
        a.get_window_extent().overlaps(b.get_window_extent()) for a, b in combinations(texts, 2)
    )


def test_a_factor_points_with_most_of_its_items(holzinger, unoptimised):
    fit = jaxcd.fit(holzinger.assign(x5=-holzinger.x5), Graph.from_lavaan("f =~ x5 + x4 + x1 + x3"))
    loadings = fit.parameters.query("kind == 'loading'").set_index("effect")["standardised"]
    assert loadings.abs().idxmax() in ("x4", "x5") and (loadings > 0).sum() == 3
    fit = jaxcd.fit(holzinger.assign(x1=-holzinger.x1), Graph.from_lavaan("f =~ x1 + x2 + x9 + x4"))
    assert fit.parameters.query("kind == 'loading'")["estimate"].gt(0).tolist() == [0, 1, 1, 1]


def test_a_rival_keeps_the_names_of_the_latents():
    best = Graph.from_lavaan("L1 =~ a + b + c + d; L2 =~ e + f + g + h + i")
    rival = Graph.from_lavaan("L1 =~ a + e + f + g; L2 =~ b + c + d; L3 =~ h + i")
    renamed = named_after(rival, best)
    assert [renamed.children(name)[:2] for name in renamed.latents] == [
        tuple("bc"),
        tuple("ae"),
        tuple("hi"),
    ]


@pytest.mark.parametrize("state", ["proven", "unproven", "timed out", "interrupted"])
@pytest.mark.parametrize("model", ["one_factor", "hierarchical", "observed", "continuous"])
def test_every_output_of_a_search_in_every_state(holzinger, tmp_path, monkeypatch, model, state):
    method = "greedy" if state == "unproven" else "exact"
    options = {"model": model, "method": method, "time_limit": 0 if state == "timed out" else None}
    if model == "continuous":
        options |= {"model": "one_factor", "method": model, "restarts": 70, "steps": 20}
    if state == "interrupted":
        charge = Monitor.charge

        def pressed(monitor, *arguments):
            if monitor.best < np.inf and not monitor.is_late():
                raise KeyboardInterrupt
            charge(monitor, *arguments)

        monkeypatch.setattr(Monitor, "charge", pressed)
    monkeypatch.setattr("jaxcd.plot.canvas.Figure.render", lambda *arguments: b"")
    result = jaxcd.search(holzinger.iloc[:, :6], **options)
    assert result.exact is (state == "proven" and model != "continuous")
    files = dict(folder.contents(result))
    (tmp_path / "result.jaxcd").write_bytes(files["result.jaxcd"])
    assert jaxcd.load(tmp_path / "result.jaxcd").to_dict() == json.loads(files["result.json"])


def test_a_late_search_of_incomplete_rows_says_what_it_skipped(holzinger, monkeypatch):
    monkeypatch.setattr("jaxcd.searches.finalists._full_information_cost", lambda *_: 100)
    gappy = pd.DataFrame(holzinger).mask(holzinger > 8)
    late = jaxcd.search(gappy, time_limit=0)
    assert not late.fit.full_information and "Time ran out" in str(late)
    assert jaxcd.search(gappy).fit.full_information


@pytest.mark.slow
def test_an_item_is_drawn_beside_its_main_factor(holzinger):
    for first, second in (("a", "b"), ("b", "a")):
        lines = {"a": "a =~ x1 + x2 + x3 + x5", "b": "b =~ x4 + x5 + x6"}
        syntax = f"{lines[first]}; {lines[second]}; c =~ x7 + x8 + x9"
        texts = (
            jaxcd.plot.path_diagram(jaxcd.fit(holzinger, Graph.from_lavaan(syntax))).axes[0].texts
        )
        height = {text.get_text(): text.get_position()[1] for text in texts}
        assert min(height["x4"], height["x6"]) < height["x5"] < max(height["x4"], height["x6"])
