"""Listing the images to predict, with their patients. `uq-predict` and an export both read their input here."""

from pathlib import Path
from typing import NamedTuple

from uq_lightning.core.accounting import account_for
from uq_lightning.core.errors import InputError
from uq_lightning.io.images.listing import find_images
from uq_lightning.io.tables.cells import Cells
from uq_lightning.io.tables.label_file import LabelFile
from uq_lightning.io.tables.matching import ImageIndex
from uq_lightning.patients.grouping import Grouping, Setting, group
from uq_lightning.patients.identifiers import cased_key

# Pictures and scans that are not read. Unlike a text or a sidecar, each may be all that there is of a patient.
_UNREAD = (".cr2", ".cr3", ".nef", ".arw", ".dng", ".jxl", ".exr", ".pnm", ".tga", ".svs", ".ndpi", ".nii", ".nii.gz")


class UnlabelledImages(NamedTuple):
    """The images to predict. `rows` has the relative path as `id`, the file as `item`, and any table's columns."""

    rows: Cells
    notes: list[str]
    warnings: list[str]
    grouping: Setting


def read_unlabelled(
    images: Path,
    table: Path | None,
    grouping: Grouping,
    image_column: str | None = None,
    encoding: str = "utf-8",
    sheet: str | tuple[str, ...] | None = None,
) -> UnlabelledImages:
    """List every image under a folder, or one image. A `table` must have a row for each, and for no other."""
    if table is None and (image_column or grouping.patient_column or sheet or encoding != "utf-8"):
        raise InputError("image_column, patient_column, encoding and sheet describe a table, and none is given.")
    if not images.exists():
        raise InputError(f"{images} does not exist.")
    notes: list[str] = []
    warnings: list[str] = []
    if images.is_file():
        found = {images.name: str(images)}
    else:
        found = find_images(images, warnings) if table else whole_folder(images, "table=FILE", notes, warnings)
    rows = Cells({"id": list(found), "item": list(found.values())})
    if table is not None:
        index = ImageIndex(images if images.is_dir() else images.parent, lambda: found)
        named = {"image": image_column, **grouping.roles}
        listed = LabelFile(table, named, index.matches, encoding, sheet, notes, prefix="").read()
        rows = _one_row_per_image(index.with_files(listed), found, table, notes)
    grouped = group(rows, rows["id"], rows["item"], grouping, prefix="")
    if "patient" in grouped.rows.columns:
        notes += filter(None, [grouped.note])
    return UnlabelledImages(grouped.rows, notes, warnings, grouped.setting)


def whole_folder(folder: Path, setting: str, notes: list[str], warnings: list[str]) -> dict[str, str]:
    """List a folder's images, and refuse pictures of an unread format. The refusal advises the table's `setting`."""
    others: list[str] = []
    found = find_images(folder, warnings, others)
    stems = {name.rpartition(".")[0] for name in found}
    left_out = {
        "that are no images": [name for name in others if not name.lower().endswith(_UNREAD)],
        "that have a copy in another format": [name for name in others if name.rpartition(".")[0] in stems],
    }
    remedy = f"Their format is not read. Convert them to PNG, or list the images to use, with {setting}."
    notes.append(account_for("Files in the folder", [*found, *others], found, left_out, remedy))
    return found


def _one_row_per_image(listed: Cells, found: dict[str, str], table: Path, notes: list[str]) -> Cells:
    """The table's rows in the order of the images. An image without a row, or with rows that differ, is refused."""
    said = (
        map(cased_key, cells) if name == "patient" else cells for name, cells in listed.columns.items() if name != "id"
    )
    rows = listed.one_per_image(zip(*said, strict=True), "images listed in rows that differ")
    positions = {item: row for row, item in enumerate(rows["item"])}
    named = [name for name, path in found.items() if path in positions]
    account_for("Images", found, named, remedy=f"{table} has no row for these images. Add theirs, or move them away.")
    repeats = {"repeating an earlier row": listed.places}
    notes.append(account_for(f"Rows of {table.name}", listed.places, rows.places, repeats))
    return rows.take([positions[path] for path in found.values()]).assign(id=found)
