import pytest
import xlsxwriter

from qe_ray import UserError
from qe_ray.tables.columns import Wanted
from tests.tables.files import pairs, read

TABLE = [["Doc ID", "src", "mt", "score"], [7, "007", "=A1", 67.5], [], [8, 1.5, None, None, "remark"]]


def workbook(path, corner=(0, 0), **sheets):
    with xlsxwriter.Workbook(path, {"strings_to_formulas": False}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(corner[0] + number, corner[1], row)
    return path


def test_the_table_is_found_below_a_title_and_beside_other_sheets(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Notes=[["Read me"]], Empty=[], Strings=[["Final ratings"], *TABLE])
    assert read(path) == [
        {"doc_id": "7", "src_text": "007", "tgt_text": "=A1", "score": 67.5, "column_5": ""},
        {"doc_id": "8", "src_text": "1.5", "tgt_text": "", "score": None, "column_5": "remark"},
    ]


def test_rows_and_columns_are_counted_as_the_spreadsheet_shows_them(tmp_path):
    path = workbook(tmp_path / "a.xlsx", corner=(2, 1), Strings=[["one", "eins", 1], ["two", "zwei", "good"]])
    assert pairs(path, columns={"src_text": "2", "tgt_text": "3"}) == [("one", "eins"), ("two", "zwei")]
    with pytest.raises(UserError, match="row 4: score is 'good'"):
        read(path, Wanted(numbers=("score",)), columns={"score": "4"})


def test_one_of_several_tables_must_be_chosen(tmp_path):
    path = workbook(tmp_path / "a.xlsx", German=TABLE, French=[["src", "mt"], ["one", "un"]])
    with pytest.raises(UserError, match="--column 'sheet=German'"):
        read(path)
    assert pairs(path, columns={"sheet": "French"}) == [("one", "un")]


def test_a_stray_cell_in_the_far_corner_is_refused_before_it_fills_the_memory(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", TABLE[0])
        sheet.write("XFD1048576", "x")
    with pytest.raises(UserError, match="reaches to cell XFD1048576"):
        read(path)
