"""Reading a label file, as spreadsheets and public data sets save it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from uq_lightning.core.errors import InputError, listing
from uq_lightning.io.tables.cells import Cells
from uq_lightning.io.tables.headers import Header, RoleHeaders, required_roles
from uq_lightning.io.tables.names import class_key
from uq_lightning.io.tables.table_file import TableFile


@dataclass
class LabelFile:
    """A table with a column for each role in `named`. How it was read is appended to `notes`. See `TableFile`."""

    path: Path
    named: RoleHeaders
    files_named: Callable[[str], list[str]] | None = None
    encoding: str = "utf-8"
    sheet: str | tuple[str, ...] | None = None
    notes: list[str] = field(default_factory=list)
    one_hot: bool = True
    prefix: str = "data."

    def read(self) -> Cells:
        roles = required_roles(self.named)
        wanted = " and ".join(repr(self.named[role] or role) for role in roles)
        wanted += f". Name the columns with {' and '.join(f'{self.prefix}{role}_column' for role in roles)}."
        if "label" in roles and self.prefix:
            wanted += f" One-hot columns are a list: '{self.prefix}label_column=[a,b,c]'."
        header_of = partial(Header.of, named=self.named, prefix=self.prefix)
        header, rows, notes = TableFile(
            self.path, header_of, wanted, self.encoding, self.sheet, self.prefix, self.files_named
        ).read()
        self.notes += [*notes, f"In {self.path.name}, {header}."]
        if "label" in self.named and not self.named["label"]:
            self._refuse_rival_labels(header, rows)
        return _from_one_hot(rows) if self.one_hot and len(header.roles.get("label", ())) > 1 else rows

    def _refuse_rival_labels(self, header: Header, rows: Cells) -> None:
        rivals = [name for name in header.rival_labels() if not _columns_agree(rows["label"], rows[name])]
        if rivals:
            raise InputError(
                f"In {self.path}, {header.cells[header.roles['label'][0]]!r} or {listing(map(repr, rivals))} could be "
                f"the label, and they differ. Set {self.prefix}label_column to say which you mean."
            )


def _from_one_hot(rows: Cells) -> Cells:
    """Label each row with the name of its column that holds 1. A row of empty cells has no label."""
    classes = {}
    for label in dict.fromkeys(rows["label"]):
        cells = json.loads(label)
        marked = {name: key for name, cell in cells.items() if (key := class_key(cell)) not in ("0", "false", "")}
        if list(marked.values()) in (["1"], ["true"]) or not any(cells.values()):
            classes[label] = next(iter(marked), "")
    if wrong := rows.where(label not in classes for label in rows["label"]).origins:
        place = wrong[0][0]
        raise InputError(
            f"{place}, row {listing(line for own, line in wrong if own == place)}: of the one-hot columns "
            f"{listing(cells)}, exactly one must hold 1 and the others 0."
        )
    return rows.assign(label=(classes[label] for label in rows["label"]))


def _columns_agree(labels: list[str], others: list[str]) -> bool:
    """Whether a second column is empty, equals the labels, or renames them one to one, as `benign` does 0."""
    pairs = {(class_key(label), class_key(other)) for label, other in set(zip(labels, others, strict=True))}
    ours, theirs = {label for label, _ in pairs}, {other for _, other in pairs}
    is_translation = len(pairs) == len(ours) == len(theirs) and not ours & theirs
    return is_translation or theirs == {""} or all(label == other for label, other in pairs)
