"""Predict every image in a folder, or one image. MODEL_CARD.md says what the columns mean."""

import argparse
import csv
import io
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from uq_lightning.core.errors import InputError
from uq_lightning.core.files import FORMULA, Outputs, stamp, write_text
from uq_lightning.export.exported import Exported, Rows
from uq_lightning.io.images.masks import picture_size
from uq_lightning.patients.grouping import Grouping
from uq_lightning.patients.unlabelled import read_unlabelled


def cell(value: Any) -> str:
    """A value as CSV text. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if isinstance(value, str):
        return re.sub(FORMULA, "'", value)
    if value is None or np.isnan(value):
        return ""
    return f"{value:.9g}" if isinstance(value, float | np.floating) else str(int(value))


def write(rows: Rows, path: Path) -> None:
    fullest = max(rows, key=len)  # an unreadable image has few columns
    names, text = list(fullest), io.StringIO()
    csv.writer(text).writerows(map(cell, line) for line in (names, *(map(row.get, names) for row in rows)))
    write_text(path, text.getvalue())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder, or one image")
    parser.add_argument("output", type=Path, help="OUT.csv; decisions by patient go to OUT_patients.csv")
    parser.add_argument("--table", type=Path, help="a CSV file with the columns image, patient and any eye")
    parser.add_argument("--image-column", help="the table's header for the image, if it is no usual one")
    parser.add_argument("--patient-column", help="likewise for the patient")
    parser.add_argument("--patient-pattern", help="a regular expression that finds the patient in an image's path")
    parser.add_argument("--patient-case", choices=("matters", "ignored"), help="for ids such as aXb9 and AxB9")
    parser.add_argument("--independent", action="store_true", help="each image stands alone, whatever its path")
    parser.add_argument("--encoding", default="utf-8", help="of the table")
    parser.add_argument("--sheet", action="append", default=[], help="one to read, if the table is a workbook")
    given = parser.parse_args()
    of_patients, of_sites = (f"{given.output.stem}_{name}.csv" for name in ("patients", "site_features"))
    if given.output.suffix.lower() != ".csv":
        raise InputError(f"The output must be a .csv file, not {given.output}.")
    here = Path(__file__).parent
    model = Exported(here)
    grouping = Grouping(
        given.patient_column, given.patient_pattern, given.independent, model.model["grouping"], given.patient_case
    )
    data = read_unlabelled(given.images, given.table, grouping, given.image_column, given.encoding, tuple(given.sheet))
    files = data.rows["item"]
    outputs = Outputs(
        given.output.parent,
        [of_patients] * bool(model.screens)
        + [of_sites] * ("familiarity" in model.model["rules"])
        + [given.output.name],
        "Choose another output.",
        model=[here / "model.onnx", here / "model.json"],
        images=dict(zip(data.rows["id"], map(Path, files), strict=True)),
        table=given.table,
        settings=[grouping.given, given.image_column, *filter(None, [given.patient_case, *given.sheet])],
    )
    for text in (*data.notes, *(f"Warning: {warning}" for warning in data.warnings)):
        print(text, file=sys.stderr)
    pictures = outputs.staging(data.rows["id"], model.model["pictures"], f"{given.output.stem}_")
    tables = model.predict(
        data.rows.columns,
        lambda position: model.read(files[position]),
        lambda position: picture_size(Path(files[position]), model.model["preprocessing"]["bits"]),
        pictures,
    )
    made = stamp(model.model["model"])
    written = {
        given.output.name: [row | made for row in tables.images],
        of_patients: [row | made for row in tables.patients],
        of_sites: tables.site_features,
    }
    with outputs.writing() as draft:
        for name in filter(written.get, written):
            write(written[name], draft / name)
        pictures.copy_into(draft)
    pictures.discard()
    names = [*filter(written.get, written), *(pictures.prefix + kind for kind in pictures.kinds)]
    print("Wrote " + ", ".join(str(given.output.with_name(name)) for name in names))


if __name__ == "__main__":
    try:
        main()
    except (InputError, OSError, csv.Error) as error:
        # The package's own messages name its settings, which here are options.
        message = re.sub(r"\b(image|patient)_(column|pattern|case)\b", r"--\1-\2", str(error))
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(2)
