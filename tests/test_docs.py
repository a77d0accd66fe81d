import re
import shlex
from itertools import product
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxcd
from jaxcd.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PRINTED = {"guide.md": ["(('L1', 'L2'), ('L1', 'L3'))\n4.74", "(('L1',), ('L2', 'L3'))"]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_python_examples_run(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # numpyro's distributions rely on JAX's default.
    with jax.numpy_rank_promotion("allow"):
        exec("\n".join(blocks(page, "python")), {})
    output = capsys.readouterr().out
    assert all(text in output for text in PRINTED.get(page.name, ()))


@pytest.mark.slow
def test_the_chains_over_dags_match_enumeration(holzinger):
    data = holzinger[["x1", "x4", "x5", "x6"]]
    scorer = jaxcd.Scorer(data, model="observed", criterion="bge")
    graphs = np.zeros((2**12, 4, 4), bool)
    graphs[:, ~np.eye(4, dtype=bool)] = list(product([False, True], repeat=12))
    expected = np.tensordot(jax.nn.softmax(-scorer(graphs) / 2), graphs, 1)
    names = {"jax": jax, "jnp": jax.numpy, "scorer": scorer, "size": 4}
    exec(blocks(ROOT / "docs" / "jax.md", "python")[1].partition("assert")[0], names)
    np.testing.assert_allclose(names["edges"], expected, atol=0.03)


@pytest.mark.slow
def test_the_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in blocks(ROOT / "docs" / "files.md", "sh")[0].splitlines():
        assert main(shlex.split(line)[1:]) == 0
    assert (tmp_path / "results" / "report.html").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w./]+)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        headings = re.findall(r"^#+ (.*)", (page.parent / name).read_text("utf-8"), re.MULTILINE)
        slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
        assert anchor in ("", *slugs), f"{name}#{anchor}"
