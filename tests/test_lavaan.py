import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import candidates
from jaxcd import DataError, Graph


def edges(syntax):
    return {cause + effect for cause, effect in Graph.from_lavaan(syntax).edges}


def test_default_covariances():
    assert edges("f =~ a + b\ng =~ c") == {"fa", "fb", "gc", "fg"}
    assert edges("f =~ a + b\ng =~ c\ng ~~ 0*f") == {"fa", "fb", "gc"}
    assert edges("y ~ a + b") == {"ay", "by", "ab"}
    assert edges("y + z ~ a") == {"ay", "az", "yz"}
    assert edges("f =~ a + b + c; a ~~ b") == {"fa", "fb", "fc", "ab"}


def test_comments_continued_lines_and_scale_constraints():
    assert edges("# note\nf =~ NA*a + # one\n\n b\n + c ! two\nf ~~ 1*f") == {"fa", "fb", "fc"}
    assert edges("f =~ 1*a + b + 0*c") == {"fa", "fb"}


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
        ("f =~ a + b\nf =~ 0.5*c", "line 2"),
        ("f =~ a + k*b + k*c", "line 1"),
        ("f =~ a + 1*b", "only once"),
        ("f =~ a + b; f ~~ 1*f", "only once"),
        ("f =~ a + b\n\na ~~ 0*a", "line 3"),
        ("y ~ 1", "intercepts"),
        ("d := a*b", "Cannot read line 1"),
        ("f =~ a + b; g =~ c + d\nb ~~ c", "'b', 'c', from line 2"),
        ("y ~ a; z ~ b", "'y', 'z', from sem..'s default"),
        ("# nothing", "empty"),
    ],
)
def test_what_a_dag_cannot_hold_is_refused(syntax, message):
    with pytest.raises(DataError, match=message):
        Graph.from_lavaan(syntax)


def test_a_backslash_in_a_comment_is_no_name():
    assert Graph.from_lavaan('# a stands for "C:\\data"\na ~ b').edges == (("b", "a"),)
