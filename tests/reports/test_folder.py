import io
import json
import re
import zipfile
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import jaxcd
from jaxcd import DataError, Graph, plot
from jaxcd.reports import folder

NAMES = ["a b", 'say "hi"', "crème", "p44/42", "<b>", "=1+1", "L1", "$x^$", "back\\"]


@pytest.fixture(scope="module")
def odd(holzinger):
    return holzinger.set_axis(NAMES, axis=1)


@pytest.fixture(scope="module")
def searched(odd):
    return jaxcd.search(odd, bootstrap=4)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text, self.sources = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


def test_odd_names_stay_text_in_every_file(searched):
    files = dict(folder.contents(searched))
    assert files.keys() <= set(folder.NAMES) and not set(searched.graph.latents) & set(NAMES)
    page = Page(files["report.html"])
    assert set(NAMES) <= set(page.text) and not page.tags & {"b", "script", "link"}
    assert len(page.sources) == 4 and all(s.startswith("data:image/svg") for s in page.sources)
    assert "b" not in Page(searched._repr_html_()).tags
    assert Graph.from_lavaan(files["model.lav"]) == searched.graph
    assert Graph.from_networkx(searched.graph.to_networkx()) == searched.graph
    assert json.loads(files["result.json"])["measured"] == NAMES
    for text in (files["graph.dot"], searched.graph.to_dagitty()):
        assert set(map(json.loads, re.findall(r'"(?:[^"\\]|\\.)*"', text))) >= set(NAMES)
    for name in (name for name in files if name.endswith(".csv")):
        cells = pd.read_csv(io.StringIO(files[name]), dtype=str).stack().dropna()
        assert not cells.str.startswith("=").any()


def test_the_diagram_shows_each_loading_and_no_unidentified_arrow(searched):
    (axes,) = plot.path_diagram(searched).axes
    texts = [text.get_text() for text in axes.texts]
    assert {"0.77", "0.42", "0.47", "p44/42"} <= set(texts)
    assert sorted(p.get_arrowstyle().arrow for p in axes.patches[12:]) == ["-"] * 2 + ["-|>"] * 9
    boxes = [text.get_window_extent() for text in axes.texts[:12]]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


@pytest.mark.slow
def test_a_posterior_has_its_own_exhibits(odd):
    table = odd.iloc[:60, 3:7]
    posterior = jaxcd.sample(table, draws=200)
    files = dict(folder.contents(posterior, table))
    assert files.keys() <= set(folder.NAMES) and len(Page(files["report.html"]).sources) == 5
    assert len(pd.read_csv(io.StringIO(files["pairs.csv"]))) == 6
    shown = plot.edge_probabilities(posterior).axes[0].images[0].get_array()
    np.testing.assert_allclose(shown.filled(0), posterior.adjacency_probability)


def test_results_load_whole(searched, tmp_path, odd):
    continuous = jaxcd.search(odd, method="continuous", restarts=16)
    for result in (searched, searched.fit, continuous, jaxcd.search(odd, model="observed")):
        result.save(path := tmp_path / "result.jaxcd")
        loaded = jaxcd.load(path)
        assert loaded.to_dict() == result.to_dict() and str(loaded) == str(result)
    assert [path.name for path in tmp_path.iterdir()] == ["result.jaxcd"]


def test_a_failed_save_keeps_the_old_file(searched, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "result.jaxcd").write_text("old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match=r"result\.jaxcd"):
        searched.save(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_foreign_damaged_and_newer_files_are_refused(searched, tmp_path, monkeypatch):
    searched.save(path := tmp_path / "result.jaxcd")
    assert zipfile.is_zipfile(path)
    monkeypatch.setattr("jaxcd.io.storage.VERSION", 0)
    with pytest.raises(DataError, match="Upgrade jaxcd"):
        jaxcd.load(path)
    path.write_bytes(path.read_bytes()[:500])
    np.savez(tmp_path / "pickled.npz", document=np.array([{}], object))
    for name in (path, tmp_path / "pickled.npz"):
        with pytest.raises(DataError, match="not a result saved by jaxcd"):
            jaxcd.load(name)
