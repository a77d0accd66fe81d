import numpy as np
import pandas as pd
import pyreadstat
import pytest

from jaxcd import DataError, delimited, tables
from jaxcd.columns import numbers

WRITERS = {
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "sav": pyreadstat.write_sav,
    "dta": lambda frame, path: frame.to_stata(path, write_index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_gives_the_same_numbers(holzinger, tmp_path, suffix):
    table, path = holzinger.mask(holzinger > 8), tmp_path / f"data.{suffix}"
    WRITERS[suffix](table, path)
    found = tables.read_table(path)
    assert list(found) == list(table)
    np.testing.assert_allclose(numbers(found), table, rtol=1e-13)
    path.write_text("not that format")
    with pytest.raises(DataError, match=f"cannot be read as a .{suffix}"):
        tables.read_table(path)


def test_spss_labels_stay_numbers_and_its_missing_values_are_missing(tmp_path):
    path, answers = tmp_path / "survey.sav", pd.DataFrame({"q": [1.0, 2, -9, 3]})
    labels = {"q": {1: "never", 2: "at times", 3: "always"}}
    pyreadstat.write_sav(answers, path, variable_value_labels=labels, missing_ranges={"q": [-9]})
    np.testing.assert_array_equal(tables.read_table(path)["q"], [1, 2, np.nan, 3])


def test_ordered_categories_and_booleans_survive_parquet(tmp_path):
    level = pd.Categorical(["low", "high", "mid"], ["low", "mid", "high"], ordered=True)
    pd.DataFrame({"a": level, "b": [True, False, True]}).to_parquet(tmp_path / "t.parquet")
    found = tables.without_codes(tables.read_table(tmp_path / "t.parquet"), [])
    assert numbers(found).tolist() == [[0, 1], [2, 0], [1, 1]]


def test_several_sheets_need_a_choice(holzinger, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "waves.xlsx") as book:
        holzinger[:20].to_excel(book, sheet_name="2023", index=False)
        holzinger[:30].to_excel(book, sheet_name="2024", index=False)
    with pytest.raises(DataError, match=r"'2023', '2024'.*--sheet"):
        tables.read_table(path)
    assert len(tables.read_table(path, sheet="2024")) == 30


def test_blocks_of_a_long_file_join_up(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 1)
    rows = [f'{n};"two\nlines";{n % 5}' for n in range(1500)] + ["1500;x;n/a", "1501;x;2,5"]
    (path := tmp_path / "long.csv").write_text("\n".join(["a;note;b", *rows]))
    expected = [*([n, n % 5] for n in range(1500)), [1500, np.nan], [1501, 2.5]]
    np.testing.assert_array_equal(numbers(tables.read_table(path)[["a", "b"]]), expected)
    path.write_text("\n".join(["a;note;b", *rows, '1;"open;2']))
    with pytest.raises(DataError, match="Line 3004 opens a quote"):
        tables.read_table(path)


@pytest.mark.parametrize("code", [-99, -9, 999])
def test_a_missing_code_must_be_declared(code):
    frame = pd.DataFrame({"a": [1, 5, 3, code, 2], "age": [20, 45, 99, 70, 60]})
    with pytest.raises(DataError, match=f"'a' holds {code}.*--missing-codes {code}"):
        tables.without_codes(frame, [])
    with pytest.raises(DataError, match=f"'a' holds {code}"):
        tables.without_codes(frame, ["-77"])
    assert np.isnan(numbers(tables.without_codes(frame, [str(code)]))).sum() == 1
    assert numbers(tables.without_codes(frame, ["none"]))[3, 0] == code


@pytest.mark.parametrize(("top", "code"), [(5, 9), (7, 9), (4, 8)])
def test_a_code_just_past_a_rating_scale_must_be_declared(top, code, generator):
    ratings = pd.DataFrame(generator.integers(1, top + 1, (99, 3)), columns=list("abc"))
    coded = ratings.mask(generator.random(ratings.shape) < 0.1, code)
    with pytest.raises(DataError, match=f"up to {top}.*--missing-codes {code}"):
        tables.without_codes(coded, [])
    assert tables.without_codes(coded, [str(code)]).max().tolist() == [top] * 3
    assert tables.without_codes(ratings + 9 - top, []).notna().all(axis=None)
