"""The forms in which a model takes images from Python."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from uq_lightning.core.errors import InputError
from uq_lightning.data.folders import Unlabelled
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.preprocessing import Preprocessing
from uq_lightning.io.tables.cells import Cells
from uq_lightning.patients.grouping import Grouping, Setting, group
from uq_lightning.patients.paths import within_their_folder

Picture = Image.Image | str | os.PathLike[str]
Images = Tensor | Picture | Sequence[Picture] | ImageSet


def image_set(images: Images, preprocessing: Preprocessing, grouping: Setting) -> ImageSet:
    """Files are grouped into patients by the model's `grouping`, or by what their paths and DICOM say."""
    if isinstance(images, ImageSet):
        return images
    if isinstance(images, Tensor):
        require_preprocessed(images, preprocessing.shape)
        return ImageSet.in_memory(images)
    if isinstance(images, str | os.PathLike):
        return ImageSet.of(Unlabelled(Path(images)).grouped_as(grouping).read(), preprocessing, None)
    pictures = [images] if isinstance(images, Image.Image) else list(images)
    if not pictures or not all(isinstance(each, Image.Image | str | os.PathLike) for each in pictures):
        raise InputError("Give a folder, a file, a PIL image, a list of files or PIL images, or one tensor of images.")

    def read(position: int) -> np.ndarray:
        given = pictures[position]
        pixels = preprocessing(given) if isinstance(given, Image.Image) else preprocessing.read(Path(given))
        return pixels.astype(np.float32) / 255

    ids = [str(position if isinstance(each, Image.Image) else each) for position, each in enumerate(pictures)]
    numbered = replace(ImageSet.numbered(read, np.arange(len(ids)), preprocessing.shape), ids=np.array(ids, object))
    if any(isinstance(each, Image.Image) for each in pictures):
        return numbered
    return numbered.grouped(group(Cells({"id": ids}), within_their_folder(ids), ids, Grouping(trained=grouping)).rows)


def require_preprocessed(images: Tensor, shape: tuple[int, ...]) -> None:
    """Refuse a tensor that a model's preprocessing to `shape` could not have given."""
    advice = "A tensor skips the stored preprocessing; files and PIL images get it."
    if (shape and images.shape[1:] != shape) or not len(images):
        raise InputError(f"This model takes images [N, {str(shape)[1:-1]}], not {list(images.shape)}. {advice}")
    if len(shape) == 3 and not (images.is_floating_point() and images.equal(images.clamp(-0.01, 1.01))):
        raise InputError(f"Pixels must be floats in [0, 1]: the network normalises them itself. {advice}")
