"""Predicting a folder into files, in parts that survive a stop."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uq_lightning.data.image_set import ImageSet
from uq_lightning.errors import InputError, NothingReadError
from uq_lightning.models.base import Model, digest
from uq_lightning.models.record_file import load_record, save_record
from uq_lightning.predictions import Predictions
from uq_lightning.runtime import device_of, progress

log = logging.getLogger(__name__)

PARTS = ".unfinished"


def predict_in_parts(model: Model[Any], images: ImageSet, folder: Path, identity: str) -> Any:
    """The images' record. A part is used again only for the same files, and `identity` of model and settings."""
    size = 512 if device_of(model).type == "cpu" else 8192
    starts, resumed = range(0, len(images), size), 0
    records: list[Any] = []
    with progress("Predicting", len(images)) as bar:
        for start in starts:
            part = images.subset(np.arange(start, min(start + size, len(images))))
            path = folder / PARTS / f"{digest(np.array([identity]), part.ids, _stamps(part))[:32]}.pt"
            try:
                if path.exists():
                    records.append(load_record(path))
                    resumed += len(part)
                else:
                    records.append(model.unrevised(part, title="" if len(starts) > 1 else "Predicting"))
                    if len(starts) > 1:
                        save_record(records[-1], path)
            except NothingReadError:
                pass
            bar.update(len(part))
    if not records:
        raise InputError("None of the images could be read.")
    if resumed:
        log.info("Resumed: %s images had been predicted already.", f"{resumed:,}")
    record = type(records[0]).joined(records)
    # From the table as it is now, which may have been mended since a part was kept.
    known = images.subset(pd.Index(images.ids).get_indexer(record.ids))
    return model.revised(replace(record, groups=known.groups, columns=known.columns))


def forget_parts(folder: Path) -> None:
    shutil.rmtree(folder / PARTS, ignore_errors=True)


def _stamps(images: ImageSet) -> np.ndarray:
    def stamp(path: Path) -> str:
        if not path.exists():
            return ""
        status = path.stat()
        return f"{path.absolute()} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    return np.array([stamp(Path(item)) for item in images.items])


def image_rows(model: Model[Any], record: Any, images: ImageSet) -> pd.DataFrame:
    """`predictions.csv`. An unreadable image keeps its row, and a person must look at it."""
    predicted = model.table(record)
    if isinstance(record, Predictions) and "reason" not in predicted:
        predicted.insert(predicted.columns.get_loc("refer") + 1, "reason", record.reasons)
    table = pd.DataFrame({"id": images.ids}).merge(predicted, how="left")
    table = table.fillna({"refer": 1, "reason": "unreadable"}).astype({"refer": int})
    if "patient" in table and images.columns is not None:
        table["patient"] = images.columns["patient"].to_numpy()
    return table.astype({name: "Int64" for name in ("positive", "set_size") if name in table})


def patient_rows(record: Predictions, images: ImageSet) -> pd.DataFrame:
    """`patients.csv`. A patient with an image that could not be read is never negative."""
    has_names = images.columns is not None and "patient" in images.columns
    names = pd.Series(images.columns["patient"].to_numpy() if images.columns is not None and has_names else images.ids)
    decided, table = record.patients(), pd.DataFrame({"patient": names.unique()})
    if "finding" in decided:  # a row for each patient and finding
        table = table.merge(decided[["finding"]].drop_duplicates(), how="cross")
    table = table.merge(decided, how="left")[decided.columns]
    incomplete = table["patient"].isin(names[~pd.Index(images.ids).isin(record.ids)])
    table.loc[incomplete, "reason"] = "unreadable"
    table.loc[incomplete & (table["decision"] != "positive"), "decision"] = "review"
    return table.astype({"positive": "Int64"})
