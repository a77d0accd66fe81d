import numpy as np
import pytest

from jaxcd import Covariance, DataError, tables
from jaxcd.columns import numbers

CLEAN = "alpha,beta,gamma\n1.5,2,3\n-4,,6.25\n7,8,9\n1,0,1\n"
VALUES = [[1.5, 2, 3], [-4, np.nan, 6.25], [7, 8, 9], [1, 0, 1]]


def read(tmp_path, content, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return tables.read_table(path, **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",2,", ",2.000,"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",,", ",NA,").replace(",", "   "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace("1.5", '"1,5"').replace("6.25", '"6,25"'),
        CLEAN.replace(",,", ",n/a,").replace("-", "\u2212"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        "Survey, spring wave\n\n" + CLEAN,
        "Survey,,\n2024,,\n,,\n" + CLEAN,
        "Exported by one, two, three, four, five\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.encode("utf-8-sig"),
    ],
)
def test_usual_forms_read_alike(tmp_path, content):
    frame = read(tmp_path, content)
    assert list(frame) == ["alpha", "beta", "gamma"]
    np.testing.assert_array_equal(numbers(frame), VALUES)


def test_a_file_without_a_header_loses_no_row(tmp_path):
    frame = read(tmp_path, CLEAN.partition("\n")[2])
    assert list(frame) == ["x1", "x2", "x3"]
    np.testing.assert_array_equal(numbers(frame), VALUES)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_must_be_named(tmp_path, encoding):
    content = CLEAN.replace("beta", "bêta").encode(encoding)
    with pytest.raises(DataError, match="--encoding"):
        read(tmp_path, content)
    assert list(read(tmp_path, content, encoding=encoding))[1] == "bêta"


def test_row_names_without_a_heading(tmp_path):
    frame = read(tmp_path, '"a" "b"\n"1" 5 6\n"2" 7 8\n')
    assert tables.label_columns(frame) == [""] and frame["b"].tolist() == [6, 8]


def test_a_score_with_a_name_like_a_label_is_kept(tmp_path):
    frame = read(tmp_path, "case,NO,Index\n17,1,0.5\n5,2,0.7\n9,1,0.1\n")
    assert tables.label_columns(frame) == ["case"]


def test_thousands_separators_go(tmp_path):
    content = "a;b\n1.234.567;1\n1.234,5;2\n2,5E3;3\n+,5;4\n"
    assert numbers(read(tmp_path, content))[:, 0].tolist() == [1234567, 1234.5, 2500, 0.5]
    english = content.translate(str.maketrans(".,", ",."))
    assert numbers(read(tmp_path, english))[:, 0].tolist() == [1234567, 1234.5, 2500, 0.5]


def test_an_ambiguous_comma_needs_an_option(tmp_path):
    content = "a\tb\n1,234\t1\n950\t2\n"
    with pytest.raises(DataError, match=r"'1,234'.*--decimal"):
        read(tmp_path, content)
    assert numbers(read(tmp_path, content, decimal="."))[0, 0] == 1234
    assert numbers(read(tmp_path, content, decimal=","))[0, 0] == 1.234


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n\n", "empty"),
        ("a,b\n", "no rows"),
        ("a;b\n1,5;1.234\n2,5;2.345\n", "points in column 'b'"),
        ("a;b\n1,5;1.234\n2,5;12,5\n", "points in column 'b'"),
        ("a;b\n1.000;2,5\n;3,5\n15.000;1,1\n", "points in column 'a'"),
        (CLEAN + "1,2\n" + "1,2,4\n", "Line 6"),
        (CLEAN + "1,2,3,4\n" + "1,2,4\n", "Line 6"),
        (CLEAN + "Total,2,3\n", "summary row .Total"),
        ("id,a,b\n" + "7,1,2\n" * 12 + ",12,24\n", "summary row .column sums"),
        (CLEAN + "about 3,2,3\n", "'alpha' holds 'about 3'"),
        (CLEAN.replace("beta", "alpha"), "Duplicate name 'alpha'"),
    ],
)
def test_doubtful_files_are_refused(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        Covariance.from_data(read(tmp_path, content))
