"""Reading a user's Dataset or loader, for `uq.evaluate`, `uq.calibrate` and the out-of-distribution sets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from uq_lightning.core.errors import InputError
from uq_lightning.core.task import Task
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
    """Unwrap a network from DDP, whose forward pass would wait for the other processes."""
    return network.module if isinstance(network, DistributedDataParallel) else network


def normalisation_of(model: Model) -> Normalised | None:
    """The normalisation that a user's loader applies, if the model was made around their network."""
    is_around = isinstance(model.preprocessing, AsGiven) and isinstance(model.network, Normalised)
    return model.network if is_around else None  # type: ignore[return-value]


class GivenData:
    """A user's Dataset or loader, read as batches of pixels.

    Args:
        normalised: Knows any `mean` and `std` that the data has applied, which are undone.
        preprocessing: For a Dataset that gives PIL images.
    """

    def __init__(
        self,
        data: object,
        task: Task,
        normalised: Normalised | None,
        preprocessing: Preprocessing | None,
        unpack: Unpack | None = None,
        *,
        labelled: bool = True,
    ) -> None:
        self.task, self.unpack = task, unpack or (None if labelled else without_labels)
        self.normalised = normalised if normalised and normalised.mean is not None else None
        self.loading = Loading(
            data,
            None if isinstance(preprocessing, Undeclared) else preprocessing,  # its own transform has done that work
            has_masks=labelled and isinstance(task, MovesWithImage),
            normalise=self.normalised.as_given if self.normalised else None,
        )

    def batches(self) -> Iterator[Batch]:
        """Go through the data once. At the end, data that is empty or lacks the declared normalisation is refused."""
        count, extremes = 0, []
        for batch in self.loading.numbered(self._as_pixels):
            count += len(batch.images)
            if self.normalised:  # each channel's darkest value and its brightest, as two images of one pixel
                extremes.append(torch.stack(batch.images.transpose(0, 1).flatten(1).aminmax(dim=1))[..., None, None])
            yield batch
        if not count:
            raise InputError("The data holds no images.")
        if self.normalised:
            _require_normalised(self.normalised, torch.cat(extremes).cpu())

    def image_set(self) -> ImageSet:
        """All the images, in [0, 1]. Those that could not be read again, or would then differ, are kept."""
        is_steady = self.loading.is_steady(self._as_pixels)
        pixels, masks, parts, shapes = ImageBuffer(), ImageBuffer(), [], set()
        for batch in self.batches():
            require_pixels(batch.images)
            shapes.add(tuple(batch.images.shape[1:]))
            parts.append((batch.positions.numpy(), recorded_labels(self.task, batch.labels).cpu().numpy()))
            if not is_steady:
                pixels.add(batch)
                if self.loading.has_masks:
                    masks.add(batch._replace(images=batch.labels))
        if len(shapes) > 1:
            raise InputError(f"The data must hold images of one size, and it has {sorted(shapes)}.")
        positions, labels = map(np.concatenate, zip(*parts, strict=True))
        images = ImageSet.numbered(pixels, positions, shapes.pop())
        if not are_unknown(labels):
            targets = (lambda item: masks(item).astype(int)) if self.loading.has_masks else None
            images = replace(images, labels=labels, targets=targets)
        return self.read_from_dataset(images) if is_steady else images

    def read_from_dataset(self, images: ImageSet) -> ImageSet:
        """The same set, with each image and any mask read from the Dataset when it is needed."""

        def item(position: int) -> Batch:
            return self._as_pixels(self.loading.item(position))

        images = replace(images, read=lambda position: item(position).images[0].detach().float().cpu().numpy())
        if self.loading.has_masks and images.labels is not None:
            return replace(images, targets=lambda position: item(position).labels[0].cpu().numpy().astype(int))
        return images

    def with_patients(
        self, images: ImageSet, grouping: Setting, patients: Sequence[object] | None, *, refuse_doubt: bool = True
    ) -> tuple[ImageSet, str]:
        """Group the images by `patients`, or else by the items' dicts or files. Also gives a note on how."""
        grouped = self.loading.grouped(
            images.ids.tolist(), images.items.tolist(), grouping, refuse_doubt=refuse_doubt and patients is None
        )
        images = images.grouped(grouped.rows)
        if patients is None:
            return images, grouped.note
        expected = len(self.loading.dataset if self.loading.can_read_again else images)  # a sampler may take a part
        if len(patients) != expected:
            raise InputError(f"There are {len(patients):,} patients for {expected:,} images. Name one for each image.")
        names = pd.Series(np.asarray(patients)).iloc[images.items].reset_index(drop=True)
        if names.isna().any():
            raise InputError("Some images have no patient.")
        columns = pd.DataFrame(images.columns, names.index).assign(patient=names.astype(str))
        return replace(images, groups=pd.factorize(names)[0], columns=columns), ""

    def _as_pixels(self, given: object) -> Batch:
        batch = as_batch(given, self.task, self.unpack)
        return batch._replace(images=self.normalised.pixels(batch.images)) if self.normalised else batch


def _require_normalised(normalised: Normalised, extremes: Tensor) -> None:
    """Refuse data that `mean` and `std` were not applied to."""
    black_and_white = torch.arange(2.0).view(2, 1, 1, 1).expand_as(extremes[:2])
    given, possible = normalised.as_given(extremes), normalised.as_given(black_and_white)
    if given.min() > -1e-3 and given.max() < 1 + 1e-3 and not are_pixels(possible):
        raise InputError(
            "mean= and std= say how every Dataset has normalised its pixels, and one gives values in [0, 1] alone. "
            "Normalise it as the others. If none is normalised, leave out mean= and std=, and give the network as "
            "uq.nn.Normalised(network, mean, std)."
        )
