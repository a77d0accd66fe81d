import numpy as np
import pandas as pd
import pyreadstat
import pytest

from jaxcd import DataError
from jaxcd.data.columns import numbers
from jaxcd.io import delimited, files, tables

WRITERS = {
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "sav": pyreadstat.write_sav,
    "dta": lambda frame, path: frame.to_stata(path, write_index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


def read(path, **options):
    return tables.read_table(path, delimited.Dialect(**options))


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_gives_the_same_numbers(holzinger, tmp_path, suffix):
    table, path = holzinger.mask(holzinger > 8), tmp_path / f"data.{suffix}"
    WRITERS[suffix](table, path)
    found = read(path)
    assert list(found) == list(table)
    np.testing.assert_allclose(numbers(found), table, rtol=1e-13)
    path.write_text("not that format")
    with pytest.raises(DataError, match=f"cannot be read as a .{suffix}"):
        read(path)


def test_spss_labels_stay_numbers_and_its_missing_values_are_missing(tmp_path):
    path, answers = tmp_path / "survey.sav", pd.DataFrame({"q": [1.0, 2, -9, 3]})
    labels = {"q": {1: "never", 2: "at times", 3: "always"}}
    pyreadstat.write_sav(answers, path, variable_value_labels=labels, missing_ranges={"q": [-9]})
    np.testing.assert_array_equal(read(path)["q"], [1, 2, np.nan, 3])


def test_ordered_categories_and_booleans_survive_parquet(tmp_path):
    level = pd.Categorical(["low", "high", "mid"], ["low", "mid", "high"], ordered=True)
    pd.DataFrame({"a": level, "b": [True, False, True]}).to_parquet(tmp_path / "t.parquet")
    found = tables.without_codes(read(tmp_path / "t.parquet"), [])
    assert numbers(found).tolist() == [[0, 1], [2, 0], [1, 1]]


def test_several_sheets_need_a_choice(holzinger, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "waves.xlsx") as book:
        holzinger[:20].to_excel(book, sheet_name="2023", index=False)
        holzinger[:30].to_excel(book, sheet_name="2024", index=False)
    with pytest.raises(DataError, match=r"'2023', '2024'.*--sheet"):
        read(path)
    assert len(read(path, sheet="2024")) == 30


def test_blocks_of_a_long_file_join_up(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 1)
    rows = [f'{n};"two\nlines";{n % 5}' for n in range(1500)] + ["1500;x;n/a", "1501;x;2,5"]
    (path := tmp_path / "long.csv").write_text("\n".join(["a;note;b", *rows]))
    expected = [*([n, n % 5] for n in range(1500)), [1500, np.nan], [1501, 2.5]]
    np.testing.assert_array_equal(numbers(read(path)[["a", "b"]]), expected)
    path.write_text("\n".join(["a;note;b", *rows, '1;"open;2']))
    with pytest.raises(DataError, match="Line 3004 opens a quote"):
        read(path)


def test_a_hidden_sheet_is_not_in_the_way(holzinger, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        holzinger[:5].to_excel(book, sheet_name="lists", index=False)
        holzinger.rename(columns={"x1": "Age\nyears"}).to_excel(
            book, sheet_name="data", index=False
        )
        book.sheets["lists"].sheet_state, book.book.active = "hidden", 1
    assert read(path).shape == (301, 9) and read(path).columns[0] == "Age years"
    assert len(read(path, sheet="lists")) == 5


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_text(holzinger, tmp_path, suffix, monkeypatch):
    holzinger.to_csv(path := tmp_path / f"table.csv.{suffix}", index=False)
    np.testing.assert_allclose(read(path), holzinger)
    with monkeypatch.context() as patch:
        patch.setattr(files, "MAX_BYTES", path.stat().st_size + 100)
        with pytest.raises(DataError, match="limit for a file"):
            read(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(DataError, match="cannot be unpacked"):
        read(path)
