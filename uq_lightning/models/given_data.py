"""A user's Dataset or loader, as a set of images that can be read again."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from uq_lightning.core.errors import InputError
from uq_lightning.data.as_given import AsGiven, Undeclared
from uq_lightning.data.augmentation import MovesWithImage
from uq_lightning.data.batches import Unpack, as_batch, recorded_labels, without_labels
from uq_lightning.data.image_buffer import ImageBuffer
from uq_lightning.data.image_set import Batch, ImageSet, are_unknown
from uq_lightning.data.loading import Loading
from uq_lightning.data.pixel_range import are_pixels, require_pixels
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.models.model import Model
from uq_lightning.nn.own import Normalised
from uq_lightning.patients.grouping import Setting


def on_this_process(network: nn.Module) -> nn.Module:
    """Without DDP's wrapper, whose forward pass waits for the other processes' buffers."""
    return network.module if isinstance(network, DistributedDataParallel) else network


def normalisation_of(model: Model) -> Normalised | None:
    """What a user's loader has done to the pixels, for a model that was made around their network."""
    is_around = isinstance(model.preprocessing, AsGiven) and isinstance(model.network, Normalised)
    return model.network if is_around else None  # type: ignore[return-value]


def loading_for(data: Any, model: Model, preprocessing: Preprocessing | None, *, labelled: bool = True) -> Loading:
    normalised = normalisation_of(model)
    normalise = normalised.as_given if normalised and normalised.mean is not None else None
    if isinstance(preprocessing, Undeclared):  # a Dataset's own transform has done that work
        preprocessing = None
    return Loading(
        data, preprocessing, has_masks=labelled and isinstance(model.task, MovesWithImage), normalise=normalise
    )


def extremes(pixels: Tensor) -> Tensor:
    """Two images of one pixel: each channel's darkest value in a batch, and its brightest."""
    return torch.stack(pixels.transpose(0, 1).flatten(1).aminmax(dim=1))[..., None, None].cpu()


def require_normalised(normalised: Normalised | None, found: list[Tensor]) -> None:
    """Refuse data that `mean` and `std` were not applied to, by the `extremes` of all its batches."""
    if normalised is None or normalised.mean is None or not found:
        return
    given, possible = (
        normalised.as_given(each) for each in (torch.cat(found), torch.arange(2.0).view(2, 1, 1, 1).expand_as(found[0]))
    )
    if given.min() > -1e-3 and given.max() < 1 + 1e-3 and not are_pixels(possible):
        raise InputError(
            "mean= and std= say how every Dataset has normalised its pixels, and one gives values in [0, 1] alone. "
            "Normalise it as the others. If none is normalised, leave out mean= and std=, and give the network as "
            "uq.nn.Normalised(network, mean, std)."
        )


def read_given(loading: Loading, model: Model, unpack: Unpack | None = None, *, labelled: bool = True) -> ImageSet:
    """Pixels in [0, 1], each image by itself. One pass takes the labels, and keeps what could not be read again."""
    normalised, how = normalisation_of(model), unpack or (None if labelled else without_labels)

    def as_pixels(given: Any) -> Batch:
        batch = as_batch(given, model.task, how)
        return batch._replace(images=normalised.pixels(batch.images) if normalised else batch.images.float())

    is_steady = loading.is_steady(as_pixels)
    pixels, masks, parts, ranges, shapes = ImageBuffer(), ImageBuffer(), [], [], set()
    for batch in loading.numbered(as_pixels):
        require_pixels(batch.images)
        ranges.append(extremes(batch.images))
        shapes.add(tuple(batch.images.shape[1:]))
        parts.append((batch.positions.numpy(), recorded_labels(model.task, batch.labels).cpu().numpy()))
        if not is_steady:
            pixels.add(batch)
            if loading.has_masks:
                masks.add(batch._replace(images=batch.labels))
    if len(shapes) != 1:
        raise InputError(f"The data must hold images of one size, and it has {sorted(shapes) or 'none'}.")
    require_normalised(normalised, ranges)

    def read(item: int) -> np.ndarray:
        return as_pixels(loading.item(item)).images[0].cpu().numpy() if is_steady else pixels(item)

    def mask(item: int) -> np.ndarray:
        own = as_pixels(loading.item(item)).labels[0].cpu().numpy() if is_steady else masks(item)
        return own.astype(int)

    positions, labels = map(np.concatenate, zip(*parts, strict=True))
    images = ImageSet.numbered(read, positions, shapes.pop())
    return (
        images if are_unknown(labels) else replace(images, labels=labels, targets=mask if loading.has_masks else None)
    )


def with_patients(
    images: ImageSet,
    loading: Loading,
    grouping: Setting,
    patients: Sequence[object] | None,
    *,
    refuse_doubt: bool = True,
) -> tuple[ImageSet, str]:
    """With these `patients`, or else those of the items' dicts or files; and a note on how they were found."""
    grouped = loading.grouped(
        images.ids.tolist(), images.items.tolist(), grouping, refuse_doubt=refuse_doubt and patients is None
    )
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
