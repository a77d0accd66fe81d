"""Exported models, refitted by lavaan itself. These are skipped without R and lavaan."""

import shutil
import subprocess

import pytest

import jaxcd
from jaxcd import simulate
from testbed.hierarchies import HIERARCHIES

SCRIPT = """
fit <- lavaan::sem(readLines("model.lav"), read.csv("data.csv"), fixed.x = FALSE, se = "none")
cat(lavaan::lavInspect(fit, "converged"), format(lavaan::logLik(fit)[1], digits = 12))
"""


@pytest.fixture(scope="module")
def rscript():
    path = shutil.which("Rscript")
    if not path or subprocess.run([path, "-e", "library(lavaan)"], capture_output=True).returncode:
        pytest.skip("R with lavaan is absent")
    return path


@pytest.mark.parametrize("case", ["one_factor", "observed", "cover8", "diamond8", "collider"])
def test_lavaan_reaches_the_same_likelihood(rscript, holzinger, tmp_path, case):
    data, model = holzinger, case
    if case in HIERARCHIES:
        data, model = simulate.data(HIERARCHIES[case], 1000), "hierarchical"
    elif case == "collider":
        syntax = "a =~ p + q + r; b =~ s + t + u; c =~ v + w + x; c ~ a + b; a ~~ 0*b"
        data, model = simulate.data(jaxcd.Graph.from_lavaan(syntax), 1000), "one_factor"
    result = jaxcd.search(data, model=model)
    data.to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "model.lav").write_text(result.graph.to_lavaan())
    output = subprocess.check_output([rscript, "-e", SCRIPT], cwd=tmp_path, text=True)
    converged, likelihood = output.split()
    assert converged == "TRUE"
    assert float(likelihood) == pytest.approx(result.fit.log_likelihood, abs=2e-3)


WRITTEN = [
    "f =~ x1 + k*x2 + k*x3; g =~ x4 + x5 + x6; x3 ~~ x5; x9 ~ f + 0.1*g",
    "m =~ x5; m ~ x4; x6 ~ m",
    "f =~ NA*x1 + x2 + x3; f ~~ 1*f; x1 ~~ v*x1; x2 ~~ v*x2",
    "x4 ~ x1 + x2 + x3; x1 ~~ x2",
]
ONE_ITEM = jaxcd.Graph(
    [("g", "x1"), ("g", "a"), ("g", "b"), *(("ab"[n > 6], f"x{n}") for n in range(4, 10))],
    latents=["g", "a", "b"],
    measured=["x1", *(f"x{n}" for n in range(4, 10))],
)


@pytest.mark.parametrize("graph", [*map(jaxcd.Graph.from_lavaan, WRITTEN), ONE_ITEM])
def test_lavaan_refits_an_exported_model(rscript, holzinger, tmp_path, graph):
    holzinger.to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "model.lav").write_text(graph.to_lavaan())
    output = subprocess.check_output([rscript, "-e", SCRIPT], cwd=tmp_path, text=True)
    assert float(output.split()[1]) == pytest.approx(
        jaxcd.fit(holzinger, graph).log_likelihood, abs=2e-3
    )
