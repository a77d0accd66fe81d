import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

from jaxcd import Covariance, DataError


def test_complete_and_listwise_data_match_pandas(holzinger):
    np.testing.assert_allclose(Covariance.from_data(holzinger).matrix, holzinger.cov())
    holed = holzinger.mask(np.eye(301, 9, dtype=bool))
    result = Covariance.from_data(holed, missing="listwise")
    np.testing.assert_allclose(result.matrix, holed.dropna().cov())
    assert result.num_samples == 292 and "9 incomplete rows" in result.note


def test_em_maximises_the_likelihood_of_the_incomplete_rows(holzinger, generator):
    values = holzinger.to_numpy()[:, 3:6].copy()
    values[values[:, 0] > 3.5, 1] = np.nan
    values[generator.random(301) < 0.3, 2] = np.nan
    patterns = np.unique(~np.isnan(values), axis=0)

    def covariance(vector):
        root = np.zeros((3, 3))
        root[np.tril_indices(3)] = vector[3:]
        return root @ root.T

    def loss(vector):
        return -sum(
            multivariate_normal(vector[:3][seen], covariance(vector)[np.ix_(seen, seen)])
            .logpdf(values[(~np.isnan(values) == seen).all(1)][:, seen])
            .sum()
            for seen in patterns
        )

    expected = covariance(minimize(loss, [3, 4, 2, 1, 0, 1, 0, 0, 1]).x)
    result = Covariance.from_data(values)
    np.testing.assert_allclose(result.matrix * (1 - 1 / result.num_samples), expected, atol=1e-4)
    shared = [(~np.isnan(values[:, pair])).all(1).sum() for pair in ([0, 1], [0, 2], [1, 2])]
    assert result.num_samples == pytest.approx(3 / np.sum(1 / np.array(shared)))


def test_ranks_ignore_increasing_transforms(holzinger):
    expected = Covariance.from_data(holzinger, ranks=True).matrix
    np.testing.assert_allclose(Covariance.from_data(np.exp(holzinger), ranks=True).matrix, expected)


def test_booleans_ordered_categories_and_nullable_numbers(holzinger):
    level = pd.cut(holzinger.x2, 3, labels=["low", "mid", "high"])
    mixed = pd.DataFrame({"a": holzinger.x1 > 5, "b": level, "c": holzinger.x3.astype("Float64")})
    plain = np.column_stack([holzinger.x1 > 5, level.cat.codes, holzinger.x3])
    np.testing.assert_allclose(Covariance.from_data(mixed).matrix, np.cov(plain.T))


def test_a_labelled_matrix_is_aligned_by_name(holzinger):
    np.testing.assert_allclose(Covariance(holzinger.cov()[::-1], 301).matrix, holzinger.cov())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.assign(x2=0.1), "Constant column 'x2'"),
        (lambda d: d.assign(total=d.x1 + d.x4), "columns 'x1', 'x4', 'total' are linearly dep"),
        (lambda d: d.assign(a=d.x1, b=d.x2), "columns ('x1', 'a'|'x2', 'b') are linearly dep"),
        (
            lambda d: d.assign(total=d.x1 + d.x4).mask(np.eye(301, 10, dtype=bool)),
            "columns 'x1', 'x4', 'total' are linearly dep",
        ),
        (lambda d: d[:9], "Too few rows: 9 for the 9 columns 'x1'"),
        (lambda d: d[:0], "Too few rows: 0"),
        (lambda d: d.assign(school="Pasteur"), "Text in column 'school'"),
        (lambda d: d.assign(day=pd.Timestamp("2020-01-01")), "Text in column 'day'"),
        (lambda d: d.assign(x3=np.nan), "No values in column 'x3'"),
        (lambda d: d.assign(x3=d.x3.where(d.index > 0, np.inf)), "Infinite values in column 'x3'"),
        (lambda d: d.assign(x1=d.x1[:150], x2=d.x2[150:]), "only 0 have values for 'x1', 'x2'"),
        (lambda d: d.rename(columns={"x2": "x1"}), "Duplicate name 'x1'"),
        (lambda d: d.corr(), "correlation matrix, not rows"),
        (lambda d: d.x1, "2-D array"),
        (lambda d: np.zeros((3, 1001)), "1,001 columns"),
    ],
)
def test_bad_data_name_the_cause(holzinger, change, message):
    with pytest.raises(DataError, match=message):
        Covariance.from_data(change(holzinger))


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (
            [[1, 0.9, 0.1, 0.9], [0.9, 1, 0, -0.9], [0.1, 0, 1, 0], [0.9, -0.9, 0, 1]],
            "not positive definite.*'x1', 'x2', 'x4'",
        ),
        ([[1, 0.5], [0.4, 1]], "not symmetric: 'x1' with 'x2'"),
        ([[1, 0.5], [np.nan, 1]], "no value for 'x2' with 'x1'"),
        ([[1, 0], [0, -1]], "'x2' has a negative variance"),
        ([[1, 0, 0], [0, 1, 0]], "square"),
    ],
)
def test_bad_matrices_name_the_cause(matrix, message):
    with pytest.raises(DataError, match=message):
        Covariance(matrix, 100)
