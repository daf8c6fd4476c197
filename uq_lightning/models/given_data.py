"""A user's Dataset or loader, as a set of images that can be read again."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from uq_lightning.core.errors import InputError
from uq_lightning.data.as_given import AsGiven
from uq_lightning.data.batches import Unpack, as_batch, without_labels
from uq_lightning.data.image_set import Batch, ImageSet, are_unknown
from uq_lightning.data.kept import KeptImages
from uq_lightning.data.loading import Loading
from uq_lightning.data.pixel_range import require_pixels
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.models.model import Model
from uq_lightning.nn.own import Normalised
from uq_lightning.patients.grouping import Setting


def normalisation_of(model: Model) -> Normalised | None:
    """What a user's loader has done to the pixels, for a model that was made around their network."""
    is_around = isinstance(model.preprocessing, AsGiven) and isinstance(model.network, Normalised)
    return model.network if is_around else None  # type: ignore[return-value]


def loading_for(data: Any, model: Model, preprocessing: Preprocessing | None, *, has_masks: bool) -> Loading:
    normalised = normalisation_of(model)
    normalise = normalised.as_given if normalised and normalised.mean is not None else None
    return Loading(data, preprocessing, has_masks=has_masks, normalise=normalise)


def read_given(loading: Loading, model: Model, unpack: Unpack | None = None, *, labelled: bool = True) -> ImageSet:
    """Pixels in [0, 1], each image by itself. One pass takes the labels, and keeps what could not be read again."""
    normalised, how = normalisation_of(model), unpack or (None if labelled else without_labels)

    def as_pixels(given: Any) -> Batch:
        batch = as_batch(given, model.task, how)
        return batch._replace(images=normalised.pixels(batch.images) if normalised else batch.images.float())

    is_steady = loading.is_steady(as_pixels)
    pixels, masks, parts, shapes = KeptImages(), KeptImages(), [], set()
    for batch in loading.numbered(as_pixels):
        require_pixels(batch.images)
        shapes.add(tuple(batch.images.shape[1:]))
        parts.append((batch.positions.numpy(), model.task.kept(batch.labels).cpu().numpy()))
        if not is_steady:
            pixels.add(batch)
            if model.task.is_dense:
                masks.add(batch._replace(images=batch.labels))
    if len(shapes) != 1:
        raise InputError(f"The data must hold images of one size, and it has {sorted(shapes) or 'none'}.")

    def read(item: int) -> np.ndarray:
        return as_pixels(loading.item(item)).images[0].cpu().numpy() if is_steady else pixels(item)

    def mask(item: int) -> np.ndarray:
        own = as_pixels(loading.item(item)).labels[0].cpu().numpy() if is_steady else masks(item)
        return own.astype(int)

    positions, labels = map(np.concatenate, zip(*parts, strict=True))
    images = ImageSet.numbered(read, positions, shapes.pop())
    return (
        images if are_unknown(labels) else replace(images, labels=labels, targets=mask if model.task.is_dense else None)
    )


def with_patients(
    images: ImageSet, loading: Loading, grouping: Setting, patients: Sequence[object] | None
) -> tuple[ImageSet, str]:
    """With these `patients`, or else those of the items' dicts or files; and a note on how they were found."""
    grouped = loading.grouped(images.ids.tolist(), images.items.tolist(), grouping, refuse_doubt=patients is None)
    images = images.grouped(grouped.rows)
    if patients is None:
        return images, grouped.note
    if len(patients) != (expected := loading.dataset_size or len(images)):
        raise InputError(f"There are {len(patients):,} patients for {expected:,} images. Name one for each image.")
    names = pd.Series(np.asarray(patients)).iloc[images.items].reset_index(drop=True)
    if names.isna().any():
        raise InputError("Some images have no patient.")
    columns = pd.DataFrame(images.columns, names.index).assign(patient=names.astype(str))
    return replace(images, groups=pd.factorize(names)[0], columns=columns), ""
