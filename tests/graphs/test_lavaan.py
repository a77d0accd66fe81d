import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcd import DataError, Graph
from testbed import candidates


def links(syntax):
    graph = Graph.from_lavaan(syntax)
    return {a + b for a, b in graph.edges} | {"~".join(sorted(pair)) for pair in graph.covariances}


def fixed(syntax):
    given = Graph.from_lavaan(syntax).constraints.parameters
    return {one.first + one.second: one.value for one in given if one.value is not None}


def test_default_covariances():
    assert links("f =~ a + b\ng =~ c") == {"fa", "fb", "gc", "f~g"}
    assert links("f =~ a + b\ng =~ c\ng ~~ 0*f") == {"fa", "fb", "gc"}
    assert links("y ~ a + b") == {"ay", "by", "a~b"}
    assert links("y + z ~ a") == {"ay", "az", "y~z"}
    assert links("y ~ a + b + c; a ~~ a") == {"ay", "by", "cy", "b~c"}
    assert links("y ~ a + b + c; a ~~ b") == {"ay", "by", "cy", "a~b"}


def test_comments_continued_lines_and_modifiers():
    assert links("# note\nf =~ NA*a + # one\n\n b\n + c ! two\nf ~~ 1*f") == {"fa", "fb", "fc"}
    assert links("f =~ 1*a + b + 0*c") == {"fa", "fb"}
    assert fixed("f =~ k*a + k*b + -1e+1*c + 0.5?d") == {"fa": 1, "fb": 1, "fc": -10}
    assert fixed("f =~ a + p*b + q*c; p == q; q == 2") == {"fa": 1, "fb": 2, "fc": 2}
    assert fixed("f =~ a; g =~ f") == {"fa": 1, "gf": 1, "aa": 0, "ff": 0}
    assert fixed("f =~ a; a ~~ a") == {"fa": 1} and "aa" not in fixed("f =~ a; g =~ a + b")


def test_graphs_that_differ_in_meaning_are_unequal():
    base = "f =~ a + b + c + d"
    texts = ["", "a ~~ b", "b ~ a", "f =~ k*b + k*c", "f ~~ 1*f", "a ~~ 0.3*a", "a ~~ 0.4*a"]
    assert len({Graph.from_lavaan(f"{base}; {text}") for text in texts}) == len(texts)
    assert Graph.from_lavaan(base) == Graph.from_lavaan("f =~ NA*d + start(2)*c + b + a; f ~~ 1*f")
    assert Graph([("a", "b")]) != Graph([("a", "b")], measured=["a", "b"])
    assert Graph([], covariances=[("a", "b")]) == Graph([], covariances=[("b", "a")])


WORDS = [
    *"fg",
    *"abcd",
    "=~",
    "~",
    "~~",
    ":=",
    "==",
    *"+++**;;\n()?#^\\",
    "NA",
    "1",
    "0",
    ".5",
    "start",
]
TERM = st.tuples(
    st.sampled_from(["", "", "NA*", "0*", "1*", "-2.5*", "k*", "m*", "start(2)*"]),
    st.sampled_from("abcdfg"),
)
LINE = st.tuples(
    st.sampled_from("abfg"),
    st.sampled_from(["=~", "~", "~~"]),
    st.lists(TERM, min_size=1, max_size=3),
)


@settings(max_examples=400)
@given(st.lists(st.sampled_from(WORDS), max_size=12), st.lists(LINE, max_size=4))
def test_any_syntax_is_refused_or_survives_a_round_trip(words, lines):
    whole = "\n".join(f"{a} {sign} {' + '.join(map(''.join, terms))}" for a, sign, terms in lines)
    for syntax in (whole, f"{whole}\n{' '.join(words)}"):
        try:
            text = (graph := Graph.from_lavaan(syntax)).to_lavaan()
        except DataError:
            continue
        assert Graph.from_lavaan(text) == graph == Graph.from_networkx(graph.to_networkx())


@given(
    seed=st.integers(0, 999),
    names=st.lists(
        st.text(max_size=4) | st.sampled_from(["p44/42", "NA", "=1", "v__1", "L1", "a\n~b"]),
        min_size=9,
        max_size=9,
        unique=True,
    ),
)
def test_any_graph_and_any_names_round_trip(seed, names):
    for adjacency in candidates.general(3, 9, 3, seed)[1:], candidates.observed(2, 9, seed):
        for graph in (Graph.from_adjacency(one, names) for one in adjacency):
            assert Graph.from_lavaan(graph.to_lavaan()) == graph


@pytest.mark.parametrize(
    ("syntax", "message"),
    [
        ("f =~ a + b\na ~ 1", "line 2.*mean structure"),
        ("f =~ a + c(p, q)*b", "several groups"),
        ("level: 1\nf =~ a + b", "multilevel"),
        ("i =~ 1*a + 1*b + 1*c; s =~ 0*a + 1*b + 2*c", "growth curve"),
        ("a | t1", "thresholds"),
        ("f <~ a + b", "composite"),
        ("y ~ a + a:b", "interaction"),
        ("y ~ p*a; p > 0", "inequality"),
        ("y ~ p*a + q*b; p == 2*q", "a label == a label"),
        ("y ~ p*a; d := p*q", "'q' in 'p.q' is no label"),
        ("y ~ p*a; d := p[0]", "Write labels and numbers"),
        ("y ~ p*a; d := " + "(" * 500 + "p" + ")" * 500, "Write labels and numbers"),
        ("y ~ a; y ~~ -1*y", "below zero"),
        ("f =~ a + my item", 'write my_item, and add the line: # my_item stands for "my item"'),
        ("# nothing", "empty"),
    ],
)
def test_what_is_not_read_is_refused_by_name(syntax, message):
    with pytest.raises(DataError, match=message):
        Graph.from_lavaan(syntax)


def test_a_backslash_in_a_comment_is_no_name():
    assert Graph.from_lavaan('# a stands for "C:\\data"\na ~ b').edges == (("b", "a"),)
