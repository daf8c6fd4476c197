"""The patient, the study and the laterality that DICOM files name."""

from collections.abc import Sequence
from pathlib import Path

from uq_lightning.io.images.dicom import read_dataset
from uq_lightning.io.images.pictures import SUFFIXES

_OTHER_FORMATS = tuple(suffix for suffix in SUFFIXES if suffix not in (".dcm", ".dicom"))
_ATTRIBUTES = ("PatientID", "StudyInstanceUID", "StudyDate", "ImageLaterality")


def dicom_columns(files: Sequence[str]) -> dict[str, list[str]]:
    """A column for each attribute that any of the files has. No pixel is read."""
    rows = [{} if file.lower().endswith(_OTHER_FORMATS) else _attributes(Path(file)) for file in files]
    columns = {name: [row.get(name, "") for row in rows] for name in _ATTRIBUTES if any(row.get(name) for row in rows)}
    if "ImageLaterality" in columns:
        columns["ImageLaterality"] = [side or "unknown" for side in columns["ImageLaterality"]]
    return columns


def _attributes(path: Path) -> dict[str, str]:
    try:
        data = read_dataset(path)
        values = {name: str(data.get(name) or "").strip() for name in (*_ATTRIBUTES, "Laterality")}
    except Exception:  # a damaged file can fail in any part of the parser, and is reported when its pixels are read
        return {}
    return values | {"ImageLaterality": values["ImageLaterality"] or values["Laterality"]}
