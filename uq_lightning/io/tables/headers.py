"""Finding a table's image, label, patient and split columns by their headers."""

from collections.abc import Mapping
from dataclasses import dataclass

from uq_lightning.core.errors import InputError, listing
from uq_lightning.io.tables.names import HEADERS, ROLES, bare, name_key

# The roles to look for, each with its own header, or None for the usual ones. A one-hot label has several.
RoleHeaders = Mapping[str, str | tuple[str, ...] | None]

_ISIC_2020 = {"imagename", "patientid", "diagnosis", "target"}  # its diagnosis is mostly "unknown"


@dataclass(frozen=True)
class Header:
    """A header row, and the positions of each role's columns in it."""

    cells: list[str]
    roles: dict[str, list[int]]

    @classmethod
    def of(cls, row: list[str], named: RoleHeaders, prefix: str = "data.") -> "Header | None":
        """Parse a row as a header. None if it lacks the image or the label column that `named` asks for."""
        names = [bare(cell) for cell in row]
        roles = {
            role: _named(row, named[role]) if named[role] else _usual_columns(names, role, named) for role in named
        }
        if not all(roles[role] for role in required_roles(named)):
            return None
        for role, positions in roles.items():
            if absent := [name for name in as_tuple(named[role]) if not _named(row, name)]:
                raise InputError(
                    f"it has no column {listing(map(repr, absent))}. It has: {listing(filter(None, row))}."
                )
            if len(positions) > max(1, len(as_tuple(named[role]))):
                choices = listing(repr(row[position]) for position in positions)
                raise InputError(f"any of {choices} could be the {role} column. Set {prefix}{role}_column.")
        return cls([cell.strip() for cell in row], {role: found for role, found in roles.items() if found})

    def columns(self) -> dict[str, int]:
        """Each column's position by its role (`id` for the image), or else by its header, numbered if that is taken."""
        columns = {role.replace("image", "id"): found[0] for role, found in self.roles.items() if len(found) == 1}
        taken = set(columns.values())
        for position, cell in enumerate(self.cells):
            if cell and position not in taken:
                name, number = cell, 1
                while name in columns or name in ROLES:
                    number += 1
                    name = f"{cell}_{number}"
                columns[name] = position
        return columns

    def rival_labels(self) -> list[str]:
        """The other columns whose header is a usual one for labels, such as `target` beside `class`."""
        usual, chosen = set().union(*HEADERS["label"]), self.roles.get("label", [])
        if _ISIC_2020.issubset(map(bare, self.cells)):
            return []
        return [name for name, at in self.columns().items() if bare(self.cells[at]) in usual and at not in chosen]

    def __str__(self) -> str:
        return ", ".join(
            f"the {role} is {listing(repr(self.cells[position]) for position in positions)}"
            for role, positions in self.roles.items()
        )


def required_roles(named: RoleHeaders) -> list[str]:
    return [role for role in ("image", "label") if role in named]


def as_tuple(names: str | tuple[str, ...] | None) -> tuple[str, ...]:
    if not names:
        return ()
    return (names,) if isinstance(names, str) else names


def _named(row: list[str], given: str | tuple[str, ...] | None) -> list[int]:
    """The positions of the given headers. `case` also finds `Case #`, but `HER2+` does not find `HER2-`."""
    keys = list(map(name_key, row))
    found: set[int] = set()
    for name in as_tuple(given):
        exact = [position for position, key in enumerate(keys) if key == name_key(name)]
        found.update(exact or (position for position, cell in enumerate(row) if bare(cell) == name_key(name)))
    return sorted(found)


def _usual_columns(names: list[str], role: str, named: RoleHeaders) -> list[int]:
    groups = list(HEADERS[role])
    if role == "label" and _ISIC_2020.issubset(names):
        groups[0] = groups[0] - {"diagnosis"}
    taken = {bare(name) for given in named.values() for name in as_tuple(given)}
    groups = [group - taken for group in groups]
    matches = ([position for position, name in enumerate(names) if name in group] for group in groups)
    return next(filter(None, matches), [])
