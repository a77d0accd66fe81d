import io
import json
import os
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import jaxcd
from jaxcd.cli import main
from testbed import candidates

MODEL = "a =~ x1 + x2 + x3; b =~ x4 + x5 + x6; c =~ x7 + x8 + x9"


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return run


def test_search_reads_well_and_writes_its_files(run, tmp_path, holzinger):
    text = run("search", "--example", "holzinger", "--out", tmp_path)
    for part in ("BIC 7590.637, proven best of 3,501", "L3  x7 (0.57), x8", "L1 -- L2", "+4.74"):
        assert part in text
    stored = json.loads((tmp_path / "result.json").read_text())
    assert (
        stored["exact"] and stored["latents"] == ["L1", "L2", "L3"] and len(stored["edges"]) == 11
    )
    refit = run("fit", "--example", "holzinger", "--graph", tmp_path / "model.lav", "--json")
    assert json.loads(refit)["bic"] == pytest.approx(stored["bic"])
    assert "--force" in run("search", "--example", "holzinger", "--out", tmp_path, status=2)


def test_columns_labels_and_text(run, tmp_path, holzinger):
    path = tmp_path / "pupils.csv"
    holzinger.assign(school="Pasteur", ID=np.arange(301) * 3).to_csv(path)
    assert "Text in column 'school'" in run("search", path, status=2)
    assert "Did you mean 'x1'" in run("search", path, "--columns", "X1", status=2)
    assert "BIC 7595.339" in run("fit", path, "--graph", MODEL)
    for choice in (["--columns", "x1:x3,x4", "x[5-9]"], ["--exclude", "school"]):
        text = run("search", path, *choice)
        assert "BIC 7590.637" in text
    assert "Left out as row labels: 'the first column', 'ID'" in text


def test_a_matrix_needs_its_sample_size(run, tmp_path, holzinger):
    path = tmp_path / "matrix.csv"
    holzinger.cov().where(np.tri(9, dtype=bool)).to_csv(path)
    assert "--num-samples" in run("search", path, status=2)
    assert "BIC 7595.339" in run("fit", path, "--num-samples", 301, "--graph", MODEL)


def test_score_takes_models_edge_lists_and_arrays(run, tmp_path, holzinger):
    (tmp_path / "edges.csv").write_text("Cause,Effect\nx1,x2\n")
    adjacency = candidates.one_factor(5, 9, 3, 0)
    np.save(tmp_path / "graphs.npy", adjacency)
    common = ("score", "--example", "holzinger", "--graphs")
    found = json.loads(run(*common, MODEL, tmp_path / "edges.csv", "--json"))["bic"]
    assert found == pytest.approx([7595.339, jaxcd.fit(holzinger, jaxcd.Graph([("x1", "x2")])).bic])
    table = pd.read_csv(io.StringIO(run(*common, tmp_path / "graphs.npy")))
    np.testing.assert_allclose(table["bic"], jaxcd.score(holzinger, adjacency).bic)


def test_simulated_data_lead_back_to_their_graph(run, tmp_path):
    run("simulate", "--measured", 9, "--num-samples", 20_000, "--out", tmp_path / "true")
    run("search", tmp_path / "true" / "data.csv", "--out", tmp_path / "found")
    files = (tmp_path / "true" / "truth.lav", tmp_path / "found" / "model.lav")
    assert jaxcd.metrics.shd(*(jaxcd.Graph.from_lavaan(path.read_text()) for path in files)) == 0


def test_a_name_cannot_become_a_formula(run, tmp_path, holzinger):
    holzinger.rename(columns={"x1": "=1+1"}).to_csv(tmp_path / "data.csv", index=False)
    run("search", tmp_path / "data.csv", "--out", tmp_path)
    assert "loading,L1,'=1+1," in (tmp_path / "parameters.csv").read_text()


def test_bad_input_gets_one_short_message(run, tmp_path):
    assert "No such file" in run("search", tmp_path / "absent.csv", status=2)
    error = run("fit", "--example", "holzinger", "--graph", "x1 ~ x2; x2 ~ x1", status=2)
    assert error.startswith("jaxcd: The graph has a cycle") and error.count("\n") == 1


def test_a_slip_in_the_syntax_is_not_taken_for_a_file(run):
    assert "=~" in run("fit", "--example", "holzinger", "--graph", "f = x1 + x2", status=2)


def test_knowledge_codes_and_resamples(run, tmp_path, holzinger):
    holzinger.mask(holzinger > 8, -99).to_csv(path := tmp_path / "coded.csv", index=False)
    (facts := tmp_path / "facts.toml").write_text('Together = [["x1", "x9"]]')
    assert "--missing-codes -99" in run("search", path, status=2)
    options = ("--missing-codes", -99, "--knowledge", facts, "--bootstrap", 3, "--json")
    found = json.loads(run("search", path, *options))
    assert f"{(holzinger > 8).sum().sum()} cells are missing" in found["note"]
    assert found["stability"]["together"][0][8] == pytest.approx(1)


def test_sample_reads_what_simulate_writes(run, tmp_path):
    shape = ("--measured", 4, "--topology", "hub", "--marginal", "t3", "--num-samples", 60)
    run("simulate", *shape, "--out", tmp_path)
    found = json.loads(run("sample", tmp_path / "data.csv", "--edge-beta", 2, "--json"))
    data, prior = pd.read_csv(tmp_path / "data.csv"), jaxcd.bayes.Prior(edge_beta=2)
    assert found == jaxcd.sample(data, prior=prior).to_dict() and found["converged"]


def test_a_folder_that_cannot_be_written_is_refused_before_the_work(run, tmp_path):
    (tmp_path / "file").touch()
    error = run("search", "--example", "holzinger", "--out", tmp_path / "file" / "out", status=2)
    assert "not a folder" in error


def test_real_files(run, shared):
    text = run("search", shared / "data" / "sachs_interventional.csv", status=2)
    assert "'target'" in text and "--columns" in text
    burt = shared / "data" / "harman_burt_cor_n172.csv"
    assert "not positive definite" in run("search", burt, "--num-samples", 172, status=2)


def test_too_many_columns_are_refused_before_their_gaps_are_filled(run, tmp_path, generator):
    table = pd.DataFrame(generator.normal(size=(20, 300))).add_prefix("v")
    table.mask(table > 2).to_csv(tmp_path / "wide.csv", index=False)
    assert "a search takes 200 at most" in run("search", tmp_path / "wide.csv", status=2)


def test_a_checkpoint_may_lie_in_a_new_out_folder_but_not_in_a_missing_one(run, tmp_path):
    run("simulate", "--measured", 4, "--latents", 0, "--num-samples", 60, "--out", tmp_path)
    words = ["sample", tmp_path / "data.csv", "--draws", 50, "--checkpoint"]
    assert "not a folder" in run(*words, tmp_path / "nowhere" / "run.jaxcd", status=2)
    run(*words, tmp_path / "out" / "run.jaxcd", "--out", tmp_path / "out")
    assert {"run.jaxcd", "report.html"} <= {path.name for path in (tmp_path / "out").iterdir()}


def test_an_unproven_answer_is_written(run, monkeypatch):
    monkeypatch.setattr("jaxcd.searches.one_factor._SMALL_CLASS", 0)
    monkeypatch.setattr(
        "jaxcd.searches.one_factor.branch_and_bound._resolve",
        lambda ranking, _: ranking.monitor.charge(1e9),
    )
    assert json.loads(run("search", "--example", "holzinger", "--json"))["exact"] is False


def test_exact_fits_are_not_resampled(run):
    words = ["--example", "holzinger", "--criterion", "dimension", "--bootstrap", 2]
    assert "no resample" in run("search", *words, status=2)


def test_force_removes_an_earlier_runs_files_but_not_the_input(run, tmp_path, holzinger):
    holzinger.to_csv(tmp_path / "pairs.csv", index=False)
    for name in ("stability.png", "stable_edges.csv", "notes.txt"):
        (tmp_path / name).touch()
    run("fit", tmp_path / "pairs.csv", "--graph", MODEL, "--out", tmp_path, "--force")
    left = {path.name for path in tmp_path.iterdir()}
    assert {"pairs.csv", "notes.txt"} <= left and not {"stability.png", "stable_edges.csv"} & left


def test_a_full_device_gives_a_message(run, monkeypatch):
    def launch(*arguments, **options):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.")

    monkeypatch.setattr("jaxcd.runtime.dispatch.launch", launch)
    assert "Out of memory" in run("search", "--example", "holzinger", status=2)


def test_the_cache_of_programs_is_bounded(run, tmp_path, monkeypatch):
    for age in range(5):
        (path := tmp_path / f"{age}-cache").write_bytes(bytes(100))
        os.utime(path, (1000 - age, 0))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setattr("jax.config.update", lambda *arguments: None)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr("jaxcd.runtime.dispatch._CACHE_BYTES", 250)
    run("simulate", "--num-samples", 5)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0-cache", "1-cache"]


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.slow
def test_ctrl_c_during_the_first_compilation_is_no_crash(tmp_path):
    code = (
        "import os, signal, sys, threading, jax.monitoring, jaxcd.cli\n"
        "press = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))\n"
        "def heard(event, seconds, fun_name='', **rest):\n"
        "    if 'mlir' in event and 'optimised' in fun_name and not press.ident: press.start()\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "jax.monitoring.register_event_duration_secs_listener(heard)\n"
        "sys.exit(jaxcd.cli.main(['search', '--example', 'holzinger', '--quiet']))"
    )
    fresh = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", code], env=fresh, capture_output=True)
    assert done.returncode == 130 and not done.stderr


def test_keeping_all_codes_keeps_the_answer_none(run, tmp_path, holzinger):
    dose = np.resize(["none", "low", "high"], len(holzinger))
    holzinger[["x1", "x2"]].assign(dose=dose).to_csv(path := tmp_path / "doses.csv", index=False)
    search = ("search", path, "--model", "observed", "--kinds", "dose=nominal")
    assert run(*search, "--missing-codes", "none") == run(*search)
