"""Predict every image in a folder, or one image. MODEL_CARD.md says what the columns mean."""

import argparse
import csv
import io
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from uq_lightning.data.image_files import find_images
from uq_lightning.errors import InputError
from uq_lightning.export.exported import Exported, Rows
from uq_lightning.export.people import from_names, from_table
from uq_lightning.files import FORMULA, write_text


def cell(value: Any) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if isinstance(value, str):
        return re.sub(FORMULA, "'", value)
    return "" if value is None else f"{value:.9g}" if isinstance(value, float | np.floating) else str(int(value))


def write(rows: Rows, path: Path) -> None:
    fullest = max(rows, key=len)  # an unreadable image has few columns
    names, text = list(fullest), io.StringIO()
    csv.writer(text).writerows(map(cell, line) for line in (names, *(map(row.get, names) for row in rows)))
    write_text(path, text.getvalue())
    print(f"Wrote {path}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder, or one image")
    parser.add_argument("output", type=Path, help="OUT.csv; decisions by patient go to OUT_patients.csv")
    parser.add_argument("--table", type=Path, help="a CSV file with the columns image, patient and any eye")
    given = parser.parse_args()
    of_patients = given.output.with_name(f"{given.output.stem}_patients.csv")
    if given.output.suffix.lower() != ".csv":
        raise InputError(f"The output must be a .csv file, not {given.output}.")
    if given.table and given.table.resolve() in (given.output.resolve(), of_patients.resolve()):
        raise InputError(f"{given.table} would be replaced by the results. Choose another output.")

    model = Exported(Path(__file__).parent)
    found = {given.images.name: str(given.images)} if given.images.is_file() else find_images(given.images)
    ids, paths = list(found), list(found.values())
    people = from_table(given.table, ids, model.model["eye_column"]) if given.table else from_names(ids)
    rows, patients = model.predict(ids, lambda position: model.read(paths[position]), people)
    write(rows, given.output)
    if patients:
        write(patients, of_patients)


if __name__ == "__main__":
    try:
        main()
    except (InputError, OSError, csv.Error) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
