"""CSV files that are safe to open in a spreadsheet."""

from pathlib import Path

import pandas as pd

from uq_lightning.files import replacing

# What a spreadsheet would run as a formula. A plain negative number is harmless, and may be a class.
_FORMULA = r"^(?![+-]\d+(?:\.\d+)?$)(?=\s*[=+\-@])"


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write UTF-8. Text that starts like a formula gets an apostrophe in front."""
    texts = table.select_dtypes(exclude=["number", "bool"])
    safe = {name: texts[name].astype(object).replace(_FORMULA, "'", regex=True) for name in texts}
    with replacing(path) as file:
        table.assign(**safe).to_csv(file, index=False, float_format="%.9g", errors="backslashreplace")
