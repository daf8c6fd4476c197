"""Points in place of images, for a flow: the rows of a table or of a NumPy file."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from PIL import Image

from uq_lightning.core.accounting import account_for
from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.settings import Count, settings, storable
from uq_lightning.data.catalogue import Catalogue, Source, as_frame, with_named_splits
from uq_lightning.data.numbers import parse_numbers
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.io.tables.cells import Cells
from uq_lightning.io.tables.headers import Header
from uq_lightning.io.tables.names import HEADERS, NUMBER, bare, name_key
from uq_lightning.io.tables.table_file import TableFile

MOST_BYTES = 2**28  # of a table, whose cells take some twenty times that as Python's strings
_ROLES = {"image": {"id"}, "patient": set().union(*HEADERS["patient"]), "split": {"split"}}
_MISSING = ("", "na", "n/a", "nan", "null")


@storable
@settings
class Vectors(Preprocessing):
    """For a model of points, which are used as they are.

    Attributes:
        size: The number of coordinates. By default, that of the data.
        names: Of the table's columns, which a model keeps.
    """

    size: Count | None = None  # type: ignore[assignment]
    names: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size or 0,)

    @property
    def headers(self) -> tuple[str, ...]:
        return self.names or tuple(f"x{number}" for number in range(self.shape[0]))

    def for_data(self, catalogue: Catalogue) -> "Vectors":
        if catalogue.pixels is None or catalogue.pixels.ndim != 2:
            raise InputError("preprocessing=vectors is for points, and this data holds images.")
        return Vectors(self.size or catalogue.pixels.shape[1], catalogue.coordinates)

    def _square(self, image: Image.Image) -> np.ndarray:
        raise InputError(f"this model takes vectors of {self.size} numbers, not images")


@storable
@settings
class Points(Source):
    """A table with a row for each point and a header, or a `.npy` file of an array `[N, D]`.

    A column called `id`, `patient` or `split` is that, and no coordinate.

    Attributes:
        columns: The coordinates' headers, or their positions in an array. By default all.
        skip_incomplete: Leave out the rows that lack a coordinate.
        decimal: The table's decimal mark. It must be given where `1,234` could be read in both ways.
    """

    file: Path
    columns: tuple[str, ...] = ()
    skip_incomplete: bool = False
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    sheet: str | tuple[str, ...] | None = None

    def read(self) -> Catalogue:
        whole = self._every_row("data.")
        assert whole.pixels is not None
        ids, is_complete = whole.rows["id"], np.isfinite(whole.pixels).all(1)
        note = account_for(
            f"Rows of {self.file.name}, by id",
            ids,
            ids[is_complete],
            {"by data.skip_incomplete": ids if self.skip_incomplete else ()},
            "They lack a coordinate. Set data.skip_incomplete=true, or choose other data.columns.",
        )
        if not is_complete.any():
            raise InputError(f"No row of {self.file} has every coordinate. Choose other data.columns.")
        return replace(whole, rows=whole.rows[is_complete].reset_index(drop=True), notes=[*whole.notes, note])

    def read_for(self, model: Vectors) -> Catalogue:
        """To predict them, by the model's own columns. A row that lacks one stays, as an unreadable image does."""
        whole = replace(self, columns=() if self._is_array else model.names)._every_row("")
        points = whole.pixels
        assert points is not None
        if (found := points.shape[1]) != model.size:
            raise InputError(f"The model takes {model.size} coordinates, and {self.file} has {found}.")
        return replace(whole, reader=lambda _: partial(_complete_row, points, whole.rows["id"].tolist()))

    @property
    def _is_array(self) -> bool:
        return self.file.suffix.casefold() == ".npy"

    def _every_row(self, prefix: str) -> Catalogue:
        """With NaN for a missing coordinate. `prefix` is that of the settings, for messages."""
        if len(set(map(name_key, self.columns))) < len(self.columns):
            raise InputError(f"{prefix}columns names a column twice.")
        catalogue = self._from_array() if self._is_array else self._from_table(prefix)
        positions = np.arange(len(catalogue.rows))
        if not len(positions):
            raise InputError(f"{self.file} holds no points.")
        return replace(catalogue, rows=catalogue.rows.assign(item=positions))

    def _from_array(self) -> Catalogue:
        if self.decimal or self.sheet or self.encoding != "utf-8":
            raise InputError(f"decimal, encoding and sheet describe a table, and {self.file} is an array.")
        try:
            array = np.load(self.file, allow_pickle=False)
        except (EOFError, ValueError) as error:
            raise InputError(f"{self.file} is not a NumPy array of numbers: {error}") from error
        if getattr(array, "ndim", 0) not in (1, 2) or array.dtype.kind not in "fiu":
            raise InputError(f"{self.file} must hold one array of real numbers [N, D], with a row for each point.")
        array = array[:, None] if array.ndim == 1 else array
        if absent := [name for name in self.columns if not (name.isdecimal() and int(name) < array.shape[1])]:
            raise InputError(f"{self.file} has the columns 0 to {array.shape[1] - 1}, and not {listing(absent)}.")
        points = array[:, list(map(int, self.columns))] if self.columns else array
        names = tuple(f"x{name}" for name in self.columns)
        return Catalogue(
            pd.DataFrame({"id": np.arange(len(points)).astype(str)}), points.astype(float), coordinates=names
        )

    def _from_table(self, prefix: str) -> Catalogue:
        if self.file.is_file() and self.file.stat().st_size > MOST_BYTES:
            raise InputError(f"A table of points may have {MOST_BYTES >> 20} MB. Save {self.file} as a .npy file.")
        wanted = f"{listing(self.columns)}." if self.columns else f"its columns. Add one, or set {prefix}columns."
        header, rows, notes = TableFile(self.file, self._header, wanted, self.encoding, self.sheet, prefix).read()
        names = {role: header.cells[at] for role, (at,) in header.roles.items() if role not in _ROLES}
        cells = pd.Series([cell for role in names for cell in rows[role]], dtype=object)
        values = parse_numbers(cells, self.decimal, f"{prefix}decimal").to_numpy().reshape(len(names), -1)
        for (role, name), own in zip(names.items(), values, strict=True):
            is_text = (
                np.isnan(value) and cell.casefold() not in _MISSING for value, cell in zip(own, rows[role], strict=True)
            )
            rows.refuse(is_text, role, f"the column {name!r} holds text. Mend it, or choose others by data.columns")
        known = _with_ids(rows.with_columns({key: rows[key] for key in rows.columns if key not in names}))
        notes = (*notes, f"The coordinates are {listing(names.values(), 20)}.")
        return Catalogue(as_frame(known), values.T.copy(), notes=list(notes), coordinates=tuple(names.values()))

    def _header(self, row: list[str]) -> Header | None:
        """A header names the `columns`, or else has two names or more and no number. A title has one."""
        cells = [cell.strip() for cell in row]
        keys, named = list(map(name_key, cells)), [at for at, cell in enumerate(cells) if cell]
        if not set(map(name_key, self.columns)) <= set(keys):
            return None
        if not self.columns and (len(named) < 2 or any(map(NUMBER.fullmatch, cells))):
            return None
        chosen = [keys.index(name_key(name)) for name in self.columns]
        others = [at for at in named if at not in chosen]
        roles = {role: [at for at in others if bare(cells[at]) in usual][:1] for role, usual in _ROLES.items()}
        chosen = chosen or [at for at in others if [at] not in roles.values()]
        if twice := {cells[at] for at in chosen if keys.count(keys[at]) > 1}:
            raise InputError(f"several columns are called {listing(sorted(twice))}.")
        coordinates = {f" {number}": [at] for number, at in enumerate(chosen)}  # no header begins with a space
        return Header(cells, {role: at for role, at in roles.items() if at} | coordinates) if chosen else None


def _with_ids(rows: Cells) -> Cells:
    """Rows without an id are numbered from 0."""
    if "id" not in rows.columns:
        rows = rows.assign(id=map(str, range(len(rows.origins or ()))))
    rows.refuse(pd.Series(rows["id"]).duplicated(), "id", "ids that an earlier row has. A patient's go under `patient`")
    if "patient" in rows.columns:
        rows.refuse((not patient for patient in rows["patient"]), "id", "rows without a patient")
    return with_named_splits(rows)


def _complete_row(points: np.ndarray, ids: list[str], item: int) -> np.ndarray:
    if not np.isfinite(points[item]).all():
        raise InputError(f"the row with id {ids[item]} lacks a coordinate")
    return points[item]
