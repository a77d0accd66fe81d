import csv
import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcd import Covariance, DataError
from jaxcd.data.columns import numbers
from jaxcd.data.screening import label_columns
from jaxcd.io import tables
from jaxcd.io.delimited import Dialect

CLEAN = "alpha,beta,gamma\n1.5,2,3\n-4,,6.25\n7,8,9\n1,0,1\n"
VALUES = [[1.5, 2, 3], [-4, np.nan, 6.25], [7, 8, 9], [1, 0, 1]]


def read(tmp_path, content, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return tables.read_table(path, Dialect(**options))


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


@pytest.mark.parametrize(
    "row", ["3;5;2,1,4,3", "3\t5\t2,1,4,3,8,7,6,5", "01.05.2020;01.06.2020;0,13"]
)
def test_rankings_and_dates_do_not_hide_the_separator(tmp_path, row):
    head = "a;b;c" if ";" in row else "a\tb\tc"
    frame = read(tmp_path, "\n".join([head, *[row] * 20]))
    assert list(frame) == ["a", "b", "c"] and len(frame) == 20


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
    assert label_columns(frame) == [""] and frame["b"].tolist() == [6, 8]


def test_a_score_with_a_name_like_a_label_is_kept(tmp_path):
    frame = read(tmp_path, "case,NO,Index\n17,1,0.5\n5,2,0.7\n9,1,0.1\n")
    assert label_columns(frame) == ["case"]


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


@pytest.mark.parametrize("scale", ["continuous", "rating"])
@pytest.mark.parametrize(
    "names",
    [range(2011, 2020), range(400, 445, 5), [f"{a}.{b}" for a in "123" for b in "123"]],
)
def test_numbers_as_names_are_no_row(holzinger, tmp_path, names, scale):
    table = holzinger.round() if scale == "rating" else holzinger
    content = table.set_axis(names, axis=1).to_csv(index=False)
    try:
        frame = read(tmp_path, content)
    except DataError as error:
        assert "--header 1" in str(error) and scale == "continuous" and "1.1" in names
        frame = read(tmp_path, content, header=1)
    assert list(frame) == list(map(str, names))
    np.testing.assert_allclose(frame, table)


def test_any_real_row_may_come_first_without_a_header(holzinger, tmp_path):
    for first in range(0, 280, 7):
        for table in (holzinger[first:], holzinger[first:].round()):
            assert len(read(tmp_path, table.to_csv(index=False, header=False))) == len(table)


def test_the_header_and_the_separator_can_be_given(tmp_path):
    counting = "1:2:3\n" + "3:1:2\n1:3:3\n" * 10
    with pytest.raises(DataError, match="--header none"):
        read(tmp_path, counting, separator=":")
    assert read(tmp_path, counting, separator=":", header=0).shape == (21, 3)
    assert list(read(tmp_path, "9:9:9\n\n" + counting, separator=":", header=3)) == list("123")


def test_further_header_rows_are_skipped_and_named(tmp_path):
    names, rows = 'alpha,"Age\nyears",gamma', CLEAN.partition("\n")[2]
    wording = 'Progress,"How old,\nin years?",Agree?\n' + '"{""ImportId"":""a""}",' * 2 + "c\n"
    frame = read(tmp_path, f"{names}\n" + wording + rows)
    assert list(frame) == ["alpha", "Age years", "gamma"] and "row 6" in frame.attrs["note"]
    np.testing.assert_array_equal(numbers(frame), VALUES)


@pytest.mark.parametrize("skipped", [0, 1])
def test_a_list_in_a_cell_is_no_separator(tmp_path, skipped):
    lines = [f"{line},phone;laptop" for line in CLEAN.splitlines()[1:]]
    frame = read(tmp_path, "\n".join(["a,b,c,devices", *lines][skipped:]))
    np.testing.assert_array_equal(numbers(frame.iloc[:, :3]), VALUES)


def test_labels_for_answers_are_explained(tmp_path):
    rows = ["Agree,Disagree,Neutral", "Disagree,Neutral,Agree", "Neutral,Agree,Agree"]
    with pytest.raises(DataError, match=r"answers are labels.*Export numeric values"):
        Covariance.from_data(read(tmp_path, "\n".join(["a,b,c", *rows * 5])))


@settings(max_examples=250)
@given(st.data())
def test_any_dialect_gives_the_numbers_or_an_error(tmp_path_factory, data):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    generator = np.random.default_rng(data.draw(st.integers(0, 10**6)))
    shape = pick(3, 12, 40), pick(2, 3, 8)
    values = (generator.normal(size=shape) * pick(1, 3000)).round(pick(0, 1, 3))
    values[1:][generator.random(values[1:].shape) < pick(0, 0.1)] = np.nan
    values = values[~np.isnan(values).all(1)]
    decimal, gap, text = pick(".", ","), pick("NA", "n/a", "."), io.StringIO()
    note = pick([], ["phone;laptop"], ["yes, I\nthink so"], ['5" disk'], ["a|b\tc"])
    rows = [[f"{x:.10g}".replace(".", decimal).replace("nan", gap) for x in row] for row in values]
    names = [f"item {number}" for number in range(shape[1])] + ["note"] * len(note)
    top = [*pick([], [["Results"], []], [["Wave 2, spring"]]), names] if pick(1, 0) else []
    quoting, end = pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL), pick("\n", "\r\n")
    writer = csv.writer(text, delimiter=pick(*",;\t| "), quoting=quoting, lineterminator=end)
    writer.writerows(top + [row + note for row in rows])
    with suppress(DataError):
        frame = read(tmp_path_factory.getbasetemp(), text.getvalue())
        np.testing.assert_allclose(numbers(frame.iloc[:, : shape[1]]), values)
        assert not top or list(frame) == names


@settings(max_examples=250)
@given(
    st.lists(st.sampled_from([*',;\t "\n\r.-\0\ufeffe', "1", "25", "a", "NA", "inf"])),
    st.booleans(),
)
def test_any_text_gives_a_table_or_an_error(tmp_path_factory, pieces, triangle):
    with suppress(DataError):
        frame = read(tmp_path_factory.getbasetemp(), "".join(pieces), triangle=triangle)
        assert numbers(frame).shape == frame.shape


def test_row_names_shift_no_column_when_the_first_row_has_a_gap(tmp_path):
    frame = read(tmp_path, '"a"\t"b"\n"1"\t5\t\n"2"\t7\t8\n"3"\t2\t1\n')
    assert frame["a"].tolist() == [5, 7, 2]


@pytest.mark.parametrize(
    ("top", "names"),
    [
        ("# alpha,beta,gamma", ["alpha", "beta", "gamma"]),
        ("# of visits,beta,gamma", ["# of visits", "beta", "gamma"]),
        ("alpha,beta,gamma\nmg,kg,cm", ["alpha", "beta", "gamma"]),
        ("Age,Sex,Do you agree?\nResponse,Response,Taxes", ["Age", "Sex", "Do you agree?"]),
        ("Age,Do you agree?,\nResponse,Taxes,Fees", ["Response", "Taxes", "Fees"]),
        ("when,6,12", ["when", "6", "12"]),
    ],
)
def test_headers_of_other_programs(tmp_path, top, names):
    frame = read(tmp_path, top + CLEAN[CLEAN.index("\n") :])
    assert list(frame) == names
    np.testing.assert_array_equal(numbers(frame), VALUES)


def test_a_word_in_a_first_row_of_values_makes_no_header(tmp_path):
    assert len(read(tmp_path, "3,refused,2,4,2\n" + "1,2,3,4,5\n2,2,1,5,4\n" * 6)) == 13


def test_four_years_over_values_like_them_need_a_choice(tmp_path, generator):
    rows = generator.lognormal(7.5, 1, (100, 4)).round().astype(str)
    with pytest.raises(DataError, match="--header 1"):
        read(tmp_path, "\n".join(["2001,2002,2003,2004", *map(",".join, rows)]))


def test_words_and_lists_are_neither_gaps_nor_numbers(tmp_path):
    frame = read(tmp_path, 'a,pain,uses\n1.5,None,"1,2,3"\n2,Mild,"1,2"\n3,NA,2\n4,Average,1\n')
    assert frame["pain"].fillna("").tolist() == ["None", "Mild", "", "Average"]
    assert frame["uses"].iloc[1] == "1,2" and frame["a"].iloc[0] == 1.5


@pytest.mark.parametrize(
    "content",
    [
        '"",a,b,c\na,1,NA,NA\nb,.3,1,NA\nc,.2,.4,1',
        "a 1\nb .3 1\nc .2 .4 1",
        "a b c\n1\n.3 1\n.2 .4 1",
    ],
)
def test_triangles(tmp_path, content):
    matrix = Covariance(tables.as_matrix(read(tmp_path, content, triangle=True)), 50)
    assert matrix.names == ("a", "b", "c") and matrix.matrix[1].tolist() == [0.3, 1, 0.4]
