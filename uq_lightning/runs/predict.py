"""Predicting a folder into files, in parts that survive a stop."""

import logging
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from uq_lightning.core.errors import InputError, NothingReadError
from uq_lightning.core.record import Record
from uq_lightning.core.runtime import device_of, progress
from uq_lightning.core.staging import Staging
from uq_lightning.data.image_set import ImageSet
from uq_lightning.models.model import Model
from uq_lightning.models.provenance import column_digest
from uq_lightning.storage.record_file import load_record, save_record

log = logging.getLogger(__name__)

PARTS = ".unfinished"


def predict_in_parts(
    model: Model,
    images: ImageSet,
    folder: Path,
    identity: str,
    digests: Mapping[str, str],
    files: Staging | None = None,
) -> Record:
    """Predict the readable images before any post-hoc step, saving parts so that a stopped job resumes.

    A part is used again only for the same ids, `digests` of their files, and `identity` of model and settings.
    """
    size = 512 if device_of(model).type == "cpu" else 8192
    starts, resumed, parts = range(0, len(images), size), 0, _parts(folder, images, identity)
    records: list[Record] = []
    with progress("Predicting", len(images)) as bar:
        for start in starts:
            part = images.subset(np.arange(start, min(start + size, len(images))))
            contents = np.array([digests[name] for name in part.ids])
            path = parts / f"{column_digest(part.ids, contents)[:32]}.pt"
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


def forget_parts(folder: Path, images: ImageSet, identity: str) -> None:
    shutil.rmtree(_parts(folder, images, identity), ignore_errors=True)
    with suppress(OSError):  # it may hold those of another input
        (folder / PARTS).rmdir()


def _parts(folder: Path, images: ImageSet, identity: str) -> Path:
    return folder / PARTS / column_digest(np.array([identity, Path(images.items[0]).absolute().parent.as_posix()]))[:16]


def _saved_part(path: Path, part: ImageSet) -> Record | None:
    """A saved part's record, or None if it is absent, damaged, or of other images."""
    with suppress(InputError):
        record = load_record(path)
        return record if set(record.ids) <= set(part.ids) else None
    return None
