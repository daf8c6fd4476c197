"""From raw predictions to what `uq-predict` writes, for the images that could not be read too."""

from dataclasses import replace

import pandas as pd

from uq_lightning.core.record import Record
from uq_lightning.data.image_set import ImageSet
from uq_lightning.models.model import Model
from uq_lightning.posthoc.applying import apply_step
from uq_lightning.posthoc.screening import screening_rules


def decided(model: Model, raw: Record, images: ImageSet) -> tuple[Record, pd.DataFrame | None]:
    """Apply the post-hoc steps. Gives the readable images' record, and under a screening rule `patients.csv`."""
    # From the table as it is now, which may have been mended since a part was saved.
    known = images.subset(pd.Index(images.ids).get_indexer(raw.ids))
    rules = [step for step in model.posthoc if screening_rules([step])]
    others = [step for step in model.posthoc if step not in rules]
    record = model.apply_steps(replace(raw, groups=known.groups, columns=known.columns), others)
    if not rules:
        return record, None
    # A file that could not be read counts for its patient as a blank image does.
    rows = pd.Index(record.ids).get_indexer(images.ids)
    everyone = replace(record.select(rows), **images.known).updated(blank=record.blank[rows] | (rows < 0))
    for rule in rules:
        everyone = apply_step(rule, everyone)
    return everyone.select(rows >= 0), everyone.patients()


def image_rows(model: Model, record: Record, images: ImageSet) -> pd.DataFrame:
    """The rows of `predictions.csv`. An unreadable image keeps its row, and is referred."""
    predicted = model.table(record)
    table = pd.DataFrame({"id": images.ids}).merge(predicted, how="left")
    table = table.fillna({"refer": 1, "reason": "unreadable"}).astype({"refer": int})
    if "patient" in table and images.columns is not None:
        table["patient"] = images.columns["patient"].to_numpy()
    return table.astype({name: "Int64" for name in ("positive", "set_size") if name in table})
