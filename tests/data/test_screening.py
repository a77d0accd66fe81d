import numpy as np
import pandas as pd
import pytest

import jaxcd
from jaxcd import Covariance, DataError
from jaxcd.data.screening import label_columns


@pytest.fixture
def ratings(holzinger):
    return (holzinger.rank(pct=True) * 4.999).astype(int) + 1


@pytest.mark.parametrize("call", [Covariance.from_data, jaxcd.search, jaxcd.sample])
@pytest.mark.parametrize(
    ("codes", "rows"),
    [([99, 98], 5), ([-99], 200), ([-1], 30), ([77], 3), ([50], 8), ([9], 6), ([-8, -9], 1)],
)
def test_codes_are_refused_by_value(ratings, call, codes, rows):
    ratings.iloc[: rows * len(codes), 2] = codes * rows
    with pytest.raises(DataError, match=f"'x3' holds {min(codes)}.*--missing-codes {min(codes)}"):
        call(ratings)
    assert Covariance.from_data(ratings, screen=False).num_samples == 301


@pytest.mark.parametrize(("top", "code"), [(5, 9), (7, 9), (4, 8)])
def test_a_rare_code_just_past_several_scales(top, code, generator):
    table = pd.DataFrame(generator.integers(1, top + 1, (99, 3)), columns=list("abc"))
    with pytest.raises(DataError, match=f"end at {top}.*--missing-codes {code}"):
        Covariance.from_data(table.mask(np.eye(99, 3, dtype=bool), code))
    assert Covariance.from_data(table + 9 - top).num_samples == 99


def test_a_code_among_ages(holzinger, generator):
    age = generator.integers(18, 81, 301)
    assert Covariance.from_data(holzinger.assign(age=np.append(age[1:], 99))).num_samples == 301
    with pytest.raises(DataError, match="'age' holds 99"):
        Covariance.from_data(holzinger.assign(age=np.append(age[9:], [99] * 9)))


@pytest.mark.parametrize("value", [55, 45, 583.3, -40.5])
def test_a_slip_is_refused_by_row_and_value(holzinger, ratings, value):
    for table in (holzinger.copy(), ratings.astype(float)):
        table.loc[17, "x4"] = value
        with pytest.raises(DataError, match=rf"(?i)(?=.*row 17\b)(?=.*'x4').* {value}"):
            jaxcd.fit(table, jaxcd.Graph([]))


def test_a_wild_row_is_refused_but_is_harmless_to_ranks(holzinger):
    wild = holzinger.copy()
    wild.loc[7] = 21.5
    with pytest.raises(DataError, match=r"Row 7 lies far.*21\.5"):
        jaxcd.search(wild)
    assert jaxcd.search(wild, ranks=True).graph.children("L2")[:3] == ("x4", "x5", "x6")


@pytest.mark.parametrize("rows", [100, 300, 3000])
def test_long_tails_counts_and_doses_pass(rows, generator):
    for _ in range(15):
        shape = (rows, 4)
        columns = [
            generator.standard_t(5, shape),
            generator.lognormal(size=shape),
            generator.poisson(2, shape),
            generator.choice([0, 1, 10, 100, 1000], shape),
            generator.choice([0, 1, 2, 4, 8], shape),
            generator.choice([0, 1, 2, 7], (rows, 1)),
            generator.choice([0, 0.5, 1, 2, 24], shape),
            generator.choice([-2, -1, 1, 2], shape),
            generator.integers(0, 2, shape) * generator.normal(5000, 500, shape).round(),
        ]
        assert Covariance.from_data(np.hstack(columns)).num_samples == rows
    assert Covariance.from_data(jaxcd.datasets.load("sachs")).num_samples == 853


@pytest.mark.parametrize("name", ["PID", "ResponseId", "subject_id", "ID_code", "Kennung"])
def test_shuffled_ids_are_labels(holzinger, generator, name):
    ids = generator.permutation(301) + 1001 if name == "Kennung" else generator.choice(10**7, 301)
    table = holzinger.assign(**{name: ids})
    assert label_columns(table) == [name]
    with pytest.raises(DataError, match=f"'{name}' labels or counts the rows"):
        jaxcd.search(table)
    assert name in Covariance.from_data(table, kinds={name: "continuous"}).names
    assert jaxcd.fit(table, jaxcd.Graph.from_lavaan("x1 ~ x2")).num_samples == 301


def test_ranks_and_measurements_are_no_labels(holzinger, generator):
    ranks = holzinger.rank(method="first")
    assert not label_columns(ranks) and not label_columns(holzinger.assign(x4=ranks["x4"]))
    assert not label_columns(holzinger.assign(amount_paid=generator.choice(10**7, 301)))
    whole = generator.normal(200, 40, 301).round()
    assert not label_columns(holzinger.assign(lipid=whole, THYROID=whole, PID=holzinger["x1"]))


def test_a_column_declared_by_name_may_hold_a_far_value(holzinger, generator):
    table = holzinger.assign(age=np.append(generator.integers(18, 23, 300), 45))
    with pytest.raises(DataError, match="'age' holds 45"):
        Covariance.from_data(table, kinds="continuous")
    assert Covariance.from_data(table, kinds={"age": "continuous"}).num_samples == 301
