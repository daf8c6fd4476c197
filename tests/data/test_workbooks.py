"""Label files as spreadsheets save them."""

import re
import zipfile

import openpyxl
import pytest
import xlwt

from uq_lightning import InputError
from uq_lightning.data import Table

HEADER = ["image", "grade", "patient"]


def xlsx(path, sheets, merged, hidden):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    for row, column in merged:
        book.worksheets[0].merge_cells(None, row + 1, column + 1, row + 2, column + 1)
    book.save(path)


def xls(path, sheets, merged, hidden):
    book = xlwt.Workbook()
    for name, rows in sheets.items():
        sheet = book.add_sheet(name, cell_overwrite_ok=True)
        sheet.visibility = int(name in hidden)
        for row, cells in enumerate(rows):
            for column, cell in enumerate(cells):
                sheet.write(row, column, cell)
    for row, column in merged:
        book.get_sheet(0).merge(row, row + 1, column, column)
    book.save(path)


def ods(path, sheets, merged, hidden):
    def cell(value, row, column):
        if (row - 1, column) in merged:
            return "<table:covered-table-cell/>"
        span = 'table:number-rows-spanned="2"' if (row, column) in merged else ""
        if isinstance(value, int):
            return f'<table:table-cell {span} office:value-type="float" office:value="{value}"/>'
        return f"<table:table-cell {span}><text:p>{value or ''}</text:p></table:table-cell>"

    body = ""
    for name, rows in sheets.items():
        body += f'<table:table table:name="{name}" table:style-name="{"off" if name in hidden else "on"}">'
        for row, cells in enumerate(rows):
            written = "".join(cell(value, row, column) for column, value in enumerate(cells))
            body += f"<table:table-row>{written}</table:table-row>"
        body += '<table:table-row table:number-rows-repeated="1048000">'
        body += '<table:table-cell table:number-columns-repeated="16384"/></table:table-row></table:table>'
    write_ods(path, body)


def write_ods(path, body):
    spaces = (
        f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text", "style")
    )
    style = '<style:style style:name="off"><style:table-properties table:display="false"/></style:style>'
    with zipfile.ZipFile(path, "w") as archive:
        content = f"{style}<office:body><office:spreadsheet>{body}</office:spreadsheet></office:body>"
        archive.writestr(
            "content.xml", f"<office:document-content {' '.join(spaces)}>{content}</office:document-content>"
        )


@pytest.fixture
def read(tmp_path):
    for name in ("a", "b", "c", "0007"):
        (tmp_path / f"{name}.png").touch()

    def read(sheets, write=xlsx, merged=(), hidden=(), **settings):
        write(tmp_path / f"labels.{write.__name__}", sheets, merged, hidden)
        return Table(tmp_path, tmp_path / f"labels.{write.__name__}", **settings).read()

    return read


def values(catalogue):
    return catalogue.rows[["id", "label", "patient"]].to_numpy().tolist()


@pytest.mark.parametrize("write", [xlsx, xls, ods])
def test_merged_cells_count_for_each_row(read, write):
    rows = [[*HEADER, "eye"], [None, None, None, "side"], ["a", 2, "P", "L"], [7, None, None, "R"], ["b", 0, "Q", "L"]]
    catalogue = read({"Grades": rows}, write, merged=[(0, 0), (0, 1), (0, 2), (2, 1), (2, 2)])
    assert values(catalogue) == [["a", "2", "P"], ["7", "2", "P"], ["b", "0", "Q"]]


@pytest.mark.parametrize("write", [xlsx, xls, ods])
@pytest.mark.parametrize("header", [[], [HEADER]])
def test_a_continuation_is_joined_and_a_legend_or_a_hidden_sheet_is_not(read, write, header):
    sheets = {
        "Legend": [["name", "grade", "class"], ["mild", 1, "early"]],
        "First": [HEADER, ["a", 1, "P"]],
        "Old": [HEADER, ["a", 4, "P"]],
        "Second": [*header, ["b", 1, "Q"], ["c", 0, "R"]],
    }
    catalogue = read(sheets, write, hidden=["Old"])
    assert values(catalogue) == [["a", "1", "P"], ["b", "1", "Q"], ["c", "0", "R"]]
    assert not catalogue.warnings
    assert values(read(sheets, write, hidden=["Old"], sheet="Old")) == [["a", "4", "P"]]


def test_a_list_of_rejected_images_is_no_continuation(read):
    sheets = {"Grades": [HEADER, ["a", 1, "P"]], "Rejected": [["b", "blurred", "Q"]]}
    with pytest.raises(InputError, match=r"left out: Rejected.*data.sheet=\['Grades'\]"):
        read(sheets)
    catalogue = read(sheets, sheet="Grades")
    assert values(catalogue) == [["a", "1", "P"]]
    assert "Sheets of labels.xlsx: 1 of 2 used; left out are 1 by data.sheet." in catalogue.notes


@pytest.mark.parametrize("write", [xlsx, xls, ods])
@pytest.mark.parametrize("header", [[], [HEADER]])
def test_a_hidden_sheet_with_more_images_needs_a_choice(read, write, header):
    sheets = {"Shown": [HEADER, ["a", 1, "P"]], "More": [*header, ["b", 0, "Q"]]}
    with pytest.raises(InputError, match=r"1 of 2 would be left out: More.*data.sheet"):
        read(sheets, write, hidden=["More"])
    assert values(read(sheets, write, hidden=["More"], sheet=("Shown", "More"))) == [["a", "1", "P"], ["b", "0", "Q"]]


def test_a_sheet_whose_images_are_all_missing_is_no_legend(read):
    with pytest.raises(InputError, match=r"sheet Two: images that are not in .*'x' \(row 2\)"):
        read({"One": [HEADER, ["a", 1, "P"]], "Two": [HEADER, ["x", 0, "Q"]]})


def test_rows_above_the_header_are_not_lost(read):
    assert values(read({"A": [["Grades", 2024, "final"], HEADER, ["a", 1, "P"]]})) == [["a", "1", "P"]]
    with pytest.raises(InputError, match=r"Rows above the header .* left out: 1. .*sorted"):
        read({"A": [["a", 1, "P"], HEADER, ["b", 0, "Q"]]})


def test_different_tables_need_a_choice(read):
    sheets = {"One": [HEADER, ["a", 1, "P"]], "Two": [["image", "level"], ["b", 0]]}
    with pytest.raises(InputError, match=r"left out: Two.*data.sheet"):
        read(sheets)
    with pytest.raises(InputError, match=r"no sheet 'Three'. It has: One, Two"):
        read(sheets, sheet="Three")


def test_a_formula_without_a_value(read):
    assert values(read({"A": [[*HEADER, "age"], ["a", 1, "P", "=1+1"]]})) == [["a", "1", "P"]]
    with pytest.raises(InputError, match="sheet A, row 3: a formula has no stored value"):
        read({"A": [HEADER, ["a", 1, "P"], ["b", "=1+1", "Q"]]})


def test_a_formulas_stored_value_is_read_unless_the_writer_made_it_up(read, tmp_path):
    def stored(value):
        xlsx(tmp_path / "bare.xlsx", {"A": [HEADER, ["a", "=1+1", "P"]]}, (), ())
        with zipfile.ZipFile(tmp_path / "bare.xlsx") as old, zipfile.ZipFile(tmp_path / "new.xlsx", "w") as new:
            for name in old.namelist():
                new.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>%d</v>" % value, old.read(name)))
        return Table(tmp_path, tmp_path / "new.xlsx").read()

    assert values(stored(2)) == [["a", "2", "P"]]
    with pytest.raises(InputError, match="no stored value"):
        stored(0)


def test_a_small_file_that_repeats_a_cell_without_end_is_refused(tmp_path):
    cell = '<table:table-cell table:number-columns-repeated="16384"><text:p>x</text:p></table:table-cell>'
    row = f'<table:table-row table:number-rows-repeated="1000000">{cell}</table:table-row>'
    write_ods(tmp_path / "a.ods", f"<table:table>{row}</table:table>")
    with pytest.raises(InputError, match="5,000,000 merged or repeated cells"):
        Table(tmp_path, tmp_path / "a.ods").read()
