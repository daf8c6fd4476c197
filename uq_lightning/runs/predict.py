"""Predicting a folder into files, in parts that survive a stop."""

import logging
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError, NothingReadError
from uq_lightning.core.record import Record
from uq_lightning.core.runtime import device_of, progress
from uq_lightning.core.staging import Staging
from uq_lightning.data.image_set import ImageSet
from uq_lightning.models.model import Model
from uq_lightning.models.provenance import digest
from uq_lightning.models.record_file import load_record, save_record
from uq_lightning.posthoc.applying import apply_step
from uq_lightning.posthoc.screening import screening_rules

log = logging.getLogger(__name__)

PARTS = ".unfinished"


def predict_in_parts(model: Model, images: ImageSet, folder: Path, identity: str, files: Staging | None = None) -> Any:
    """The readable images' record, before any post-hoc step.

    A part is used again only for the same files, and the same `identity` of model and settings.
    """
    size = 512 if device_of(model).type == "cpu" else 8192
    starts, resumed = range(0, len(images), size), 0
    records: list[Any] = []
    with progress("Predicting", len(images)) as bar:
        for start in starts:
            part = images.subset(np.arange(start, min(start + size, len(images))))
            path = _parts(folder, images, identity) / f"{digest(np.array([identity]), part.ids, _stamps(part))[:32]}.pt"
            try:
                if (saved := _saved_part(path, part)) is not None and (not files or files.has(saved.ids)):
                    records.append(saved)
                    resumed += len(part)
                else:
                    records.append(model.predict_raw(part, title="" if len(starts) > 1 else "Predicting", files=files))
                    if len(starts) > 1:
                        save_record(records[-1], path)
            except NothingReadError:
                pass
            bar.update(len(part))
    if not records:
        raise InputError("None of the images could be read.")
    if resumed:
        log.info("Resumed: %s images had been predicted already.", f"{resumed:,}")
    return Record.joined(records)


def decided(model: Model, raw: Any, images: ImageSet) -> tuple[Any, pd.DataFrame | None]:
    """The readable images' record after the post-hoc steps, and with a screening rule the rows of `patients.csv`."""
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


def forget_parts(folder: Path, images: ImageSet, identity: str) -> None:
    shutil.rmtree(_parts(folder, images, identity), ignore_errors=True)
    with suppress(OSError):  # it may hold those of another input
        (folder / PARTS).rmdir()


def _parts(folder: Path, images: ImageSet, identity: str) -> Path:
    return folder / PARTS / digest(np.array([identity, Path(images.items[0]).absolute().parent.as_posix()]))[:16]


def _saved_part(path: Path, part: ImageSet) -> Any:
    """None for a part that is absent, damaged, or another's."""
    with suppress(InputError):
        record: Any = load_record(path)
        return record if set(record.ids) <= set(part.ids) else None
    return None


def _stamps(images: ImageSet) -> np.ndarray:
    def stamp(path: Path) -> str:
        if not path.exists():
            return ""
        status = path.stat()
        return f"{path.absolute()} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    return np.array([stamp(Path(item)) for item in images.items])


def image_rows(model: Model, record: Any, images: ImageSet) -> pd.DataFrame:
    """`predictions.csv`. An unreadable image keeps its row, and a person must look at it."""
    predicted = model.table(record)
    table = pd.DataFrame({"id": images.ids}).merge(predicted, how="left")
    table = table.fillna({"refer": 1, "reason": "unreadable"}).astype({"refer": int})
    if "patient" in table and images.columns is not None:
        table["patient"] = images.columns["patient"].to_numpy()
    return table.astype({name: "Int64" for name in ("positive", "set_size") if name in table})
