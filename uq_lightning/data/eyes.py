"""Which of a patient's images show the same eye."""

import numpy as np
import pandas as pd

from uq_lightning.data.names import EYE_HEADERS, SIDES, bare, class_key
from uq_lightning.errors import InputError, listing


def column_named(columns: pd.DataFrame | None, *names: str) -> str | None:
    """The first of these that the table has, whatever its letter case, spaces and punctuation."""
    headers = [] if columns is None else list(columns)
    exact = (name for name in names if name in headers)
    alike = (header for name in names for header in headers if bare(header) == bare(name))
    return next(exact, None) or next(alike, None)


def eye_column(columns: pd.DataFrame | None, named: str | None = None) -> str | None:
    return column_named(columns, *([named] if named else []), *EYE_HEADERS)


def eyes_of(ids: np.ndarray, columns: pd.DataFrame | None, named: str | None = None) -> np.ndarray | None:
    """A key for each image's eye: from the column `named` or a usual one, or from names such as 10_left. Else None."""
    header = eye_column(columns, named)
    if header is None or columns is None:
        sides = pd.Series(ids, dtype=str).str.casefold().str.extract(r"_(left|right)(?:\.\w+)?$", expand=False)
        return None if sides.isna().any() else sides.to_numpy()
    texts = columns[header].astype(str)
    if (texts == "").any():
        raise InputError(f"The column {header!r} does not say which eye these show: {listing(ids[texts == ''])}.")
    return np.array([SIDES.get(bare(text), class_key(text)) for text in texts])
