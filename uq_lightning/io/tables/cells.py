"""A table of text whose rows know their place in their file. An export uses it in place of pandas."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Self

from uq_lightning.core.errors import InputError, listing


@dataclass(frozen=True)
class Cells:
    """Columns of text by header. `origins` has each row's file or sheet and its number there, if it has a file."""

    columns: dict[str, list[str]]
    origins: list[tuple[str, int]] | None = None

    @classmethod
    def joined(cls, parts: Sequence["Cells"]) -> Self:
        """Concatenate tables. A column that one of them lacks is empty in its rows."""
        headers = dict.fromkeys(header for part in parts for header in part.columns)
        columns = {
            header: [cell for part in parts for cell in part.columns.get(header) or [""] * len(part)]
            for header in headers
        }
        return cls(columns, [origin for part in parts for origin in part.origins or ()])

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, header: str) -> list[str]:
        return self.columns[header]

    @property
    def places(self) -> list[str]:
        """Each row's file and number, for messages."""
        return [f"{place}, row {row}" for place, row in self.origins or ()]

    def with_columns(self, columns: dict[str, list[str]]) -> Self:
        return type(self)(columns, self.origins)

    def assign(self, **columns: Iterable[str]) -> Self:
        return self.with_columns(self.columns | {header: list(cells) for header, cells in columns.items()})

    def take(self, rows: Sequence[int]) -> Self:
        columns = {header: [cells[row] for row in rows] for header, cells in self.columns.items()}
        return type(self)(columns, None if self.origins is None else [self.origins[row] for row in rows])

    def where(self, marks: Iterable[object]) -> Self:
        return self.take(list(compress(range(len(self)), marks)))

    def one_per_image(self, keys: Iterable[object], cause: str) -> Self:
        """Drop each row whose key an earlier row has, and refuse for `cause` an `item` that still has several."""
        firsts: dict[object, int] = {}
        for row, key in enumerate(keys):
            firsts.setdefault(key, row)
        rows = self.take(list(firsts.values()))
        counts = Counter(rows["item"])
        rows.refuse((counts[item] > 1 for item in rows["item"]), "id", cause)
        return rows

    def refuse(self, marks: Iterable[object], header: str, cause: str) -> None:
        """Raise an `InputError` if any row is marked. It lists those rows by their cell under `header`."""
        wrong = self.where(marks)
        if not len(wrong):
            return
        if wrong.origins is None:
            raise InputError(f"{cause[0].upper()}{cause[1:]}: {listing(map(repr, wrong[header]))}.")
        found = listing(f"{cell!r} (row {row})" for cell, (_, row) in zip(wrong[header], wrong.origins, strict=True))
        raise InputError(f"{listing(dict.fromkeys(place for place, _ in wrong.origins))}: {cause}: {found}.")
