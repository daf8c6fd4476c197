"""The cells of a text table or a workbook, as text."""

import csv
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from io import StringIO
from itertools import product
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

from uq_lightning.core.errors import InputError

MOST_ROWS = 5_000_000
MOST_BYTES = 1_000_000_000
MOST_COPIES = 5_000_000  # cells that a sheet fills by merging or repeating others, which takes no room in its file

UNCALCULATED = "#UNCALCULATED!"  # stands for a formula whose value the file does not store

Rows = Iterator[tuple[int, list[str]]]


@dataclass
class Sheet:
    """A worksheet's non-empty cells, by row and then column, both counted from 0."""

    name: str
    hidden: bool
    cells: dict[int, dict[int, str]] = field(default_factory=dict)
    copies: int = 0

    def put(self, text: str, row: int, column: int, height: int = 1, width: int = 1) -> None:
        if not text.strip():
            return
        self.copies += height * width - 1
        if self.copies > MOST_COPIES:
            raise ValueError(f"it is past the limit of {MOST_COPIES:,} merged or repeated cells")
        for down, across in product(range(row, row + height), range(column, column + width)):
            self.cells.setdefault(down, {})[across] = text

    def merge(self, row: int, column: int, height: int) -> None:
        """Copy a cell that is merged downwards into each of its rows. One merged sideways is a title or a remark."""
        self.put(self.cells.get(row, {}).get(column, ""), row, column, height)

    def texts(self) -> Iterator[str]:
        return (text.strip() for cells in self.cells.values() for text in cells.values())

    def rows(self) -> Rows:
        """The non-empty rows, each with the number that a spreadsheet shows."""
        for row, cells in sorted(self.cells.items()):
            yield row + 1, [cells.get(column, "") for column in range(max(cells) + 1)]


def text_rows(path: Path, encoding: str) -> list[Rows]:
    """Three readings of a text file's numbered rows: split at commas, at semicolons and at tabs."""
    _require_within_limits(path, size=path.stat().st_size)
    text = path.read_text(encoding=encoding).removeprefix("\ufeff")
    _require_within_limits(path, rows=text.count("\n"))

    def split(separator: str) -> Rows:
        yield from enumerate(csv.reader(StringIO(text), delimiter=separator, skipinitialspace=True), 1)

    return [split(separator) for separator in ",;\t"]


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in _READERS


def read_sheets(path: Path) -> list[Sheet]:
    """Read a workbook. pandas and calamine would pad each row to the widest, and read a failed formula as empty."""
    _require_within_limits(path, size=path.stat().st_size)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            _require_within_limits(path, size=sum(part.file_size for part in archive.infolist()))
    try:
        return list(_READERS[path.suffix.lower()](path))
    except Exception as error:  # a damaged file can fail in any part of a library
        raise InputError(f"{path} cannot be read as a table: {error}") from error


def _require_within_limits(path: Path, size: int = 0, rows: int = 0) -> None:
    if size > MOST_BYTES or rows > MOST_ROWS:
        raise InputError(
            f"{path} is past a label file's limits: {MOST_ROWS:,} rows, and {MOST_BYTES:,} bytes unpacked."
        )


def _xlsx(path: Path) -> Iterator[Sheet]:
    from openpyxl import load_workbook

    with zipfile.ZipFile(path) as archive:
        books = (archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml"))
        stale = any(b'fullCalcOnLoad="1"' in book for book in books)
    with warnings.catch_warnings(action="ignore"), closing(load_workbook(path, read_only=True, data_only=True)) as book:
        for source in book.worksheets:
            sheet = Sheet(source.title, source.sheet_state != "visible")
            source.reset_dimensions()  # some programs state too few rows
            for row, values in enumerate(source.values):
                _require_within_limits(path, rows=row)
                for column, value in enumerate(values):
                    if value is not None:
                        sheet.put(str(value), row, column)
            with source._get_source() as xml:
                _add_what_streaming_omits(sheet, xml, stale=stale)
            yield sheet


def _add_what_streaming_omits(sheet: Sheet, xml: IO[bytes], *, stale: bool) -> None:
    """Add merged cells, and mark formulas without a value. A `stale` file asks to be calculated on opening."""
    from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

    formulas, merged = {}, []
    for _, element in ElementTree.iterparse(xml):
        tag = element.tag.rpartition("}")[2]
        if tag == "c" and element.find("{*}f") is not None:
            # Text may be calculated and still be empty.
            formulas[element.attrib["r"]] = "text" if element.get("t") == "str" else element.findtext("{*}v", "")
        elif tag == "mergeCell":
            merged.append(range_boundaries(element.attrib["ref"]))
        elif tag == "row":
            element.clear()
    invented = stale and set(formulas.values()) == {"0"}  # XlsxWriter, and so pandas, stores 0 for every formula
    for coordinate, value in formulas.items():
        if invented or not value:
            row, column = coordinate_to_tuple(coordinate)
            sheet.put(UNCALCULATED, row - 1, column - 1)
    for left, top, _, bottom in merged:
        if top and left:  # and not whole rows or columns
            sheet.merge(top - 1, left - 1, bottom - top + 1)


def _xls(path: Path) -> Iterator[Sheet]:
    import xlrd

    book = xlrd.open_workbook(path, logfile=StringIO(), formatting_info=True, ragged_rows=True)
    spellings = {
        xlrd.XL_CELL_NUMBER: lambda value: str(value).removesuffix(".0"),
        xlrd.XL_CELL_BOOLEAN: lambda value: str(bool(value)),
        xlrd.XL_CELL_ERROR: xlrd.error_text_from_code.__getitem__,
        xlrd.XL_CELL_DATE: lambda value: str(xlrd.xldate_as_datetime(value, book.datemode)),
    }
    for source in book.sheets():
        sheet = Sheet(source.name, bool(source.visibility))
        for row, cells in enumerate(source.get_rows()):
            for column, cell in enumerate(cells):
                sheet.put(spellings.get(cell.ctype, str)(cell.value), row, column)
        for top, end, left, _ in source.merged_cells:
            sheet.merge(top, left, end - top)
        yield sheet


def _ods(path: Path) -> Iterator[Sheet]:
    """Parse the XML itself: the libraries lose merged cells, or unroll the million empty rows of a styled sheet."""
    table, style = (f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("table", "style"))
    with zipfile.ZipFile(path) as archive:
        content = ElementTree.fromstring(archive.read("content.xml"))
    hidden = {each.get(f"{style}name") for each in content.iterfind(f".//*[@{table}display='false']/..")}
    for source in content.iterfind(f".//{{*}}spreadsheet/{table}table"):
        sheet, row = Sheet(source.get(f"{table}name", ""), source.get(f"{table}style-name", "") in hidden), 0
        for cells in source.iter(f"{table}table-row"):
            column, height = 0, int(cells.get(f"{table}number-rows-repeated", 1))
            for cell in cells:
                width = int(cell.get(f"{table}number-columns-repeated", 1))
                if cell.tag != f"{table}covered-table-cell":
                    spanned = int(cell.get(f"{table}number-rows-spanned", 1))
                    sheet.put(_ods_text(cell), row, column, max(height, spanned), width)
                column += width
            row += height
        yield sheet


def _ods_text(cell: ElementTree.Element) -> str:
    # Without namespaces, LibreOffice's own `value-type`, which marks an error, replaces the standard one.
    given = {name.rpartition("}")[2]: value for name, value in cell.attrib.items()}
    if given.get("value-type") in ("float", "percentage", "currency"):
        return given["value"].removesuffix(".0")  # what is shown may be rounded
    if given.get("value-type") == "boolean":
        return given["boolean-value"].capitalize()
    paragraphs = cell.findall("{*}p")
    if "formula" in given and not paragraphs:
        return given.get("string-value", UNCALCULATED)
    for spaces in cell.iterfind(".//{*}s"):
        spaces.text = " " * min(int(next(iter(spaces.attrib.values()), 1)), 255)
    return "\n".join("".join(paragraph.itertext()) for paragraph in paragraphs)


_READERS = {".xlsx": _xlsx, ".xlsm": _xlsx, ".xls": _xls, ".ods": _ods}
