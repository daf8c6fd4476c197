"""Augmentation by the steps of Ayhan and Berens (2018), as one resampling and one colour matrix for each image.

Each image's few numbers are worked out in NumPy. As tensors they would be a hundred tiny operations, each of which
costs torch several times as much, and a GPU a launch. Only what touches the pixels runs on their device.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import full_precision, upload
from uq_lightning.core.settings import Fraction, NonNegative, settings, storable
from uq_lightning.data.pixel_range import require_pixels

_LUMA = (0.299, 0.587, 0.114)


@storable
@settings
class Augmentation:
    """Batch to batch, on the batch's device, each image with its own random transformation.

    In order: a crop resized back, brightness, hue, saturation, contrast, clipping to [0, 1], flips, rotation and
    shift. The defaults keep the label and the whole image: no pixel moves, since a side, an angle or an edge may be
    the label, and the lighting changes only slightly, since a colour may be. Turn on what your labels allow.
    `Augmentation.fundus_paper()` is Ayhan and Berens' (2018) recipe for fundus photographs.

    Attributes:
        crop: Probability of a crop.
        crop_margin: Each side of the crop lies within this fraction of the image's side from its edge.
        brightness: Largest offset added to every pixel.
        hue: Largest rotation about the grey axis, in turns. It equals the HSV shift at thirds of a turn.
        saturation: Range of the factor on each pixel's distance from its grey.
        contrast: Range of the factor on each pixel's distance from its channel's mean.
        horizontal_flip: Probability.
        vertical_flip: Probability.
        rotation: Largest angle, in degrees.
        shift: Largest translation, as a fraction of the side.
        fill: The value of pixels that rotation or shift brings in from outside.

    Example:
        ```python
        augment = uq.data.Augmentation(horizontal_flip=0.5, rotation=15, hue=0.05)
        assert augment(torch.rand(4, 3, 8, 12)).shape == (4, 3, 8, 12)
        ```
    """

    crop: Fraction = 0.0
    crop_margin: Fraction = 0.15
    brightness: NonNegative = 0.02
    hue: Fraction = 0.0
    saturation: tuple[NonNegative, NonNegative] = (0.95, 1.05)
    contrast: tuple[NonNegative, NonNegative] = (0.9, 1.1)
    horizontal_flip: Fraction = 0.0
    vertical_flip: Fraction = 0.0
    rotation: NonNegative = 0.0
    shift: Fraction = 0.0
    fill: Fraction = 0.0

    UNIFORMS = 14  # random numbers that one transformation takes

    def __post_init__(self) -> None:
        if self.crop_margin >= 0.5:
            raise InputError(f"crop_margin must be below 0.5, or a crop could be empty; it is {self.crop_margin}.")

    @classmethod
    def fundus_paper(cls) -> Self:
        """Ayhan and Berens' (2018) recipe, for a network trained with it: deep crops, and any turn, flip or colour."""
        return cls(
            crop=0.5,
            crop_margin=1 / 3,
            brightness=0.5,
            hue=0.5,
            saturation=(0.0, 3.0),
            contrast=(0.0, 3.0),
            horizontal_flip=0.5,
            vertical_flip=0.5,
            rotation=180.0,
        )

    def __call__(self, images: Tensor) -> Tensor:
        """Augment `[B, 3 or 1, H, W]` in [0, 1], drawing from torch's global random stream."""
        require_pixels(images)
        return self.transform(images, torch.rand(len(images), self.UNIFORMS))

    def transform(self, images: Tensor, uniforms: Tensor) -> Tensor:
        """Give image i the transformation that row i of `uniforms` `[B, UNIFORMS]`, in [0, 1), stands for."""
        if images.ndim != 4 or images.shape[1] not in (1, 3) or not images.is_floating_point():
            raise InputError(f"Expected float images [B, 3 or 1, H, W], got {images.dtype} {list(images.shape)}.")
        pixels = images.to(torch.promote_types(images.dtype, torch.float32))
        plan = self.plan(uniforms.detach().to("cpu", pixels.dtype).numpy(), images.shape[1:])
        with full_precision(images.device):
            return transformed(pixels, [upload(torch.from_numpy(part), images.device) for part in plan], self.fill).to(
                images.dtype
            )

    def plan(self, numbers: np.ndarray, shape: Sequence[int]) -> list[np.ndarray]:
        """What `transformed` needs for images of `shape`: small arrays, each with a row for each row of `numbers`."""
        channels, height, width = shape
        low, high = self._box(numbers[:, :5])
        across, down = self._source_positions(numbers[:, 9:], height, width)
        centre, half = ((high + low) / 2)[..., None, None], ((high - low) / 2)[..., None, None]
        inside = [_inside(low[:, [axis]], high[:, [axis]], count) for axis, count in enumerate((width, height))]
        return [across, down, half * across + centre, half * down, *inside, *self._colour(numbers[:, 5:9], channels)]

    def _box(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The crop's corners (x, y), where the image spans −1 to 1."""
        margins = 2 * self.crop_margin * uniforms[:, 1:] * (uniforms[:, :1] < self.crop)
        return margins[:, :2] - 1, 1 - margins[:, 2:]

    def _colour(self, uniforms: np.ndarray, channels: int) -> list[np.ndarray]:
        """The matrices `[B, C, C]` of saturation and hue; and contrast, 1 − contrast and brightness."""
        brightness, hue, saturation, contrast = uniforms.T[..., None, None]
        saturating = rotation = np.ones_like(hue)
        if channels == 3:
            identity, luma = np.eye(3, dtype=hue.dtype), np.array(_LUMA, hue.dtype)
            cross = (identity[[2, 0, 1]] - identity[[1, 2, 0]]) / math.sqrt(3)
            cos, sin = _cos_and_sin(2 * math.pi * self.hue * (2 * hue - 1))
            rotation = cos * identity + sin * cross + (1 - cos) / 3
            saturation = _between(self.saturation, saturation)
            saturating = saturation * identity + (1 - saturation) * luma
        contrast = _between(self.contrast, contrast)
        return [saturating, rotation, np.stack([contrast, 1 - contrast, self.brightness * (2 * brightness - 1)], 1)]

    def _source_positions(self, uniforms: np.ndarray, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Where in the crop each output pixel comes from, as (x, y): the sum of `[B, 2, 1, W]` and `[B, 2, H, 1]`."""
        flip_x, flip_y, angle, shift_x, shift_y = uniforms.T[..., None, None]
        x = _centres(width, uniforms) - 2 * self.shift * (2 * shift_x - 1)
        y = _centres(height, uniforms)[:, None] - 2 * self.shift * (2 * shift_y - 1)
        (cos, sin), aspect = _cos_and_sin(math.radians(self.rotation) * (2 * angle - 1)), height / width
        sign_x = 1 - 2 * (flip_x < self.horizontal_flip).astype(uniforms.dtype)
        sign_y = 1 - 2 * (flip_y < self.vertical_flip).astype(uniforms.dtype)
        across = np.stack([sign_x * cos * x, sign_y * sin / aspect * x], 1)
        return across, np.stack([-sign_x * sin * aspect * y, sign_y * cos * y], 1)


def transformed(images: Tensor, plan: Sequence[Tensor], fill: float) -> Tensor:
    """The part of an augmentation that touches the pixels."""
    across, down, source_across, source_down, columns, rows, saturating, rotation, levels = plan
    columns, rows = (each / torch.linalg.vector_norm(each, 1, 1, keepdim=True) for each in (columns, rows))
    mean = (rows[:, None, None] @ images).squeeze(2) @ columns[..., None]  # of each channel, over the crop
    matrix, (kept, lost, added) = saturating @ rotation, levels.unbind(1)
    grid = (source_across + source_down).movedim(1, -1)
    moved = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    # Hue, saturation and contrast all leave a grey offset as it is, so brightness can be added last.
    coloured = torch.baddbmm(lost * (matrix @ mean) + added, kept * matrix, moved.flatten(2)).view(moved.shape)
    # A weight of 0 or 1, since a boolean mask takes longer.
    outside = (across + down).abs_().amax(1, keepdim=True).gt_(1)
    return coloured.clamp_(0, 1).lerp_(coloured.new_full((), fill), outside)


def _cos_and_sin(angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By torch, whose rounding differs from NumPy's, so that a seed goes on giving the same run."""
    return torch.from_numpy(angles).cos().numpy(), torch.from_numpy(angles).sin().numpy()


def _between(limits: tuple[float, float], uniform: np.ndarray) -> np.ndarray:
    return limits[0] + (limits[1] - limits[0]) * uniform


def _centres(count: int, like: np.ndarray) -> np.ndarray:
    return (2 * np.arange(count, dtype=like.dtype) + 1) / count - 1


def _inside(low: np.ndarray, high: np.ndarray, count: int) -> np.ndarray:
    """`[B, count]`: how much of each pixel along one axis lies between `low` and `high`."""
    centres = _centres(count, low)
    return np.maximum(np.minimum(centres + 1 / count, high) - np.maximum(centres - 1 / count, low), 0)
