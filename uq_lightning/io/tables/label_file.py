"""The table in a label file, as spreadsheets and the public sets save it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from uq_lightning.core.errors import InputError, listing
from uq_lightning.io.tables.cells import Cells
from uq_lightning.io.tables.headers import Header, Named, needed
from uq_lightning.io.tables.names import class_key
from uq_lightning.io.tables.table_file import TableFile


@dataclass
class LabelFile:
    """A file whose columns have the roles that are `named`. `notes` is told how it was read. See `TableFile`."""

    path: Path
    named: Named
    files_named: Callable[[str], list[str]] | None = None
    encoding: str = "utf-8"
    sheet: str | tuple[str, ...] | None = None
    notes: list[str] = field(default_factory=list)
    one_hot: bool = True
    prefix: str = "data."

    def read(self) -> Cells:
        roles = needed(self.named)
        wanted = " and ".join(repr(self.named[role] or role) for role in roles)
        wanted += f". Name the columns with {' and '.join(f'{self.prefix}{role}_column' for role in roles)}."
        if "label" in roles and self.prefix:
            wanted += f" One-hot columns are a list: '{self.prefix}label_column=[a,b,c]'."
        header_of = partial(Header.of, named=self.named, prefix=self.prefix)
        header, rows, notes = TableFile(
            self.path, header_of, wanted, self.encoding, self.sheet, self.prefix, self.files_named, self.one_hot
        ).read()
        self.notes += [*notes, f"In {self.path.name}, {header}."]
        if "label" in self.named and not self.named["label"]:
            self._refuse_rival_labels(header, rows)
        return rows

    def _refuse_rival_labels(self, header: Header, rows: Cells) -> None:
        rivals = [name for name in header.rival_labels() if not _say_the_same(rows["label"], rows[name])]
        if rivals:
            raise InputError(
                f"In {self.path}, {header.cells[header.roles['label'][0]]!r} or {listing(map(repr, rivals))} could be "
                f"the label, and they differ. Set {self.prefix}label_column to say which you mean."
            )


def _say_the_same(labels: list[str], others: list[str]) -> bool:
    """Whether two columns are equal, or one is the other in words of its own, as `benign` is for 0; or it is empty."""
    pairs = {(class_key(label), class_key(other)) for label, other in set(zip(labels, others, strict=True))}
    ours, theirs = {label for label, _ in pairs}, {other for _, other in pairs}
    is_translation = len(pairs) == len(ours) == len(theirs) and not ours & theirs
    return is_translation or theirs == {""} or all(label == other for label, other in pairs)
