"""The report's charts of how training went."""

from collections.abc import Mapping

import pandas as pd

from uq_lightning.evaluations.section import Lines, ReportSection, Series

# A flow's steps differ in cost, so its progress is also drawn against time.
_AGAINST_TIME = {
    "val/bits_per_dim": ("Bits/dim against time", "Validation bits/dim"),
    "val/function_evaluations": ("The accurate solver's work", "Function evaluations"),
}


def training_curves(history: list[dict[str, float]], metric: str | None, seconds: Mapping[int, float]) -> ReportSection:
    """A chart for each metric that changed in training, with its validation counterpart, and for the monitored one.

    `seconds` are those of training steps alone, up to each step that was validated.
    """
    table, found = pd.DataFrame(history), ReportSection("Training")
    for key, (title, label) in _AGAINST_TIME.items():
        if key in table and len(rows := table[["step", key]].assign(time=table["step"].map(seconds)).dropna()):
            curve = Series("", rows["time"].to_numpy(), rows[key].to_numpy(), "marked")
            found.charts[f"{key[4:]}_by_time"] = Lines(
                title, "At each validation.", "Training time (s)", label, [curve]
            )
    trained = [key for key in table if key.startswith("train/") and key != "train/learning_rate"]
    keys = [key for key in table if key == metric or (key in trained and not _is_flat(table[key].dropna()))]
    for name in dict.fromkeys(key.partition("/")[2] for key in keys):
        curves = [
            Series(label, rows["step"].to_numpy(), rows[key].to_numpy(), colour=colour)
            for colour, (label, key) in enumerate({"Validation": f"val/{name}", "Training": f"train/{name}"}.items())
            if key in table and len(rows := table[["step", key]].dropna())
        ]
        title = name.replace("_", " ")
        found.charts[name] = Lines(title.upper() if name == "nll" else title.capitalize(), "", "Step", title, curves)
    return found


def _is_flat(values: pd.Series) -> bool:
    return len(values) > 1 and values.nunique() == 1
