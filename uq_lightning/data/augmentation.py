"""Augmentation by the steps of Ayhan and Berens (2018), as one resampling and one colour matrix for each image.

Each image's few numbers are worked out in NumPy. As tensors they would be a hundred tiny operations, each of which
costs torch several times as much, and a GPU a launch. Only what touches the pixels runs on their device.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, Self, runtime_checkable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import full_precision, upload
from uq_lightning.core.settings import Fraction, NonNegative, settings, storable
from uq_lightning.data.pixel_range import require_pixels

_LUMA = (0.299, 0.587, 0.114)
_PIXELS_AT_ONCE = 2**16  # for each thread of a CPU


@runtime_checkable
class MovesWithImage(Protocol):
    """A task whose labels `[B, H, W]` and outputs `[B, C, h, w]` are maps of the image, and move when it does."""

    def recorded_labels(self, labels: Tensor) -> Tensor:
        """Reduce a batch's label maps to what a record stores, which is never pixels."""

    def at_input_size(self, pooled: Tensor, images: Tensor) -> Tensor:
        """Enlarge pooled draws to the images' height and width."""


@storable
@settings
class Augmentation:
    """Random data augmentation of a batch, on its own device, with a different transformation for each image.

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

    def with_masks(self, images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        """Augment images, and move their masks `[B, H, W]` alike. Pixels that come in from outside get the label −1."""
        require_pixels(images)
        uniforms = torch.rand(len(images), self.UNIFORMS)
        if self.moves:
            plan = _uploaded(self.plan(uniforms.numpy(), (1, *masks.shape[1:]))[:4], masks.device)
            masks = _in_parts(_moved_masks, masks, plan)
        return self.transform(images, uniforms), masks

    @property
    def moves(self) -> bool:
        """Whether any pixel may change its place."""
        return bool(self.crop or self.horizontal_flip or self.vertical_flip or self.rotation or self.shift)

    def transform(self, images: Tensor, uniforms: Tensor) -> Tensor:
        """Give image i the transformation that row i of `uniforms` `[B, UNIFORMS]`, in [0, 1), stands for."""
        if images.ndim != 4 or images.shape[1] not in (1, 3) or not images.is_floating_point():
            raise InputError(f"Expected float images [B, 3 or 1, H, W], got {images.dtype} {list(images.shape)}.")
        pixels = images.to(torch.promote_types(images.dtype, torch.float32))
        plan = self.plan(uniforms.detach().to("cpu", pixels.dtype).numpy(), images.shape[1:])
        with full_precision(images.device):
            fill = self.fill if self.rotation or self.shift else None
            return _in_parts(partial(transformed, fill=fill), pixels, _uploaded(plan, images.device)).to(images.dtype)

    def way_back(self, numbers: np.ndarray, shape: Sequence[int]) -> list[np.ndarray]:
        """The inverse affine map `[2, 3]` and the crop for each row of random `numbers`, which `moved_back` takes."""
        height, width = shape[-2:]
        low, high = self._box(numbers[:, :5])
        at = np.array([[0, 1, 0], [0, 0, 1]], numbers.dtype)  # the origin, and a step along x and along y
        across, down = self._source_positions(numbers[:, 9:], at[0], at[1], height / width)
        sources = ((high - low) / 2)[..., None] * (across + down) + ((high + low) / 2)[..., None]
        inverse = np.linalg.inv(sources[..., 1:] - sources[..., :1])
        return [np.concatenate([inverse, -inverse @ sources[..., :1]], 2), low, high]

    def plan(self, numbers: np.ndarray, shape: Sequence[int]) -> list[np.ndarray]:
        """Turn random `numbers` into the sampling grids and colour matrices of `transformed`, with a row for each."""
        channels, height, width = shape
        low, high = self._box(numbers[:, :5])
        x, y = _centres(width, numbers)[None], _centres(height, numbers)[:, None]
        across, down = self._source_positions(numbers[:, 9:], x, y, height / width)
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

    def _source_positions(
        self, uniforms: np.ndarray, x: np.ndarray, y: np.ndarray, aspect: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where in the crop the output's points come from: the sum of `[B, 2, *x.shape]` and `[B, 2, *y.shape]`."""
        flip_x, flip_y, angle, shift_x, shift_y = uniforms.T.reshape(5, -1, *[1] * x.ndim)
        x, y = x - 2 * self.shift * (2 * shift_x - 1), y - 2 * self.shift * (2 * shift_y - 1)
        cos, sin = _cos_and_sin(math.radians(self.rotation) * (2 * angle - 1))
        sign_x = 1 - 2 * (flip_x < self.horizontal_flip).astype(uniforms.dtype)
        sign_y = 1 - 2 * (flip_y < self.vertical_flip).astype(uniforms.dtype)
        across = np.stack([sign_x * cos * x, sign_y * sin / aspect * x], 1)
        return across, np.stack([-sign_x * sin * aspect * y, sign_y * cos * y], 1)


def transformed(images: Tensor, plan: Sequence[Tensor], fill: float | None) -> Tensor:
    """Resample and recolour images by an `Augmentation.plan`. `fill` is None if no pixel comes in from outside."""
    across, down, source_across, source_down, columns, rows, saturating, rotation, levels = plan
    columns, rows = (each / torch.linalg.vector_norm(each, 1, 1, keepdim=True) for each in (columns, rows))
    mean = (rows[:, None, None] @ images).squeeze(2) @ columns[..., None]  # of each channel, over the crop
    matrix, (kept, lost, added) = saturating @ rotation, levels.unbind(1)
    grid = (source_across + source_down).movedim(1, -1)
    moved = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    # Hue, saturation and contrast all leave a grey offset as it is, so brightness can be added last.
    coloured = torch.baddbmm(lost * (matrix @ mean) + added, kept * matrix, moved.flatten(2)).view(moved.shape)
    coloured.clamp_(0, 1)
    return coloured if fill is None else coloured.lerp_(coloured.new_full((), fill), _outside(across, down))


def moved_back(maps: Tensor, way: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Warp maps `[B, C, h, w]` of augmented images back onto the originals, with a mask of the cells they cover."""
    inverse, low, high = (each[:, None, None] for each in way)
    y, x = ((2 * torch.arange(count, device=maps.device) + 1) / count - 1 for count in maps.shape[2:])
    places = torch.stack(torch.broadcast_tensors(x, y[:, None]), -1)
    grid = inverse[..., 0] * places[..., :1] + inverse[..., 1] * places[..., 1:] + inverse[..., 2]
    covered = ((grid.abs() <= 1) & (places >= low) & (places <= high)).all(-1)[:, None]
    return F.grid_sample(maps, grid.to(maps.dtype), padding_mode="border", align_corners=False), covered


def _moved_masks(masks: Tensor, plan: Sequence[Tensor]) -> Tensor:
    across, down, source_across, source_down = plan
    grid = (source_across + source_down).movedim(1, -1)
    moved = F.grid_sample(masks[:, None].float(), grid, "nearest", "border", align_corners=False)
    return moved.lerp_(moved.new_full((), -1), _outside(across, down))[:, 0]


def _outside(across: Tensor, down: Tensor) -> Tensor:
    """1 where a pixel comes from outside the image, and else 0. As a weight it is faster than a boolean mask."""
    return (across + down).abs_().amax(1, keepdim=True).gt_(1)


def _uploaded(plan: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
    return [upload(torch.from_numpy(part), device) for part in plan]


def _in_parts(work: Callable[[Tensor, list[Tensor]], Tensor], batch: Tensor, plan: list[Tensor]) -> Tensor:
    """Apply `work` to a CPU batch a few images at a time, since a whole batch's intermediates need fresh pages."""
    size = torch.get_num_threads() * max(1, _PIXELS_AT_ONCE // math.prod(batch.shape[-2:]))
    if batch.device.type != "cpu" or len(batch) <= size:
        return work(batch, plan).to(batch.dtype)
    result = batch.new_empty(batch.shape)
    for rows in (slice(start, start + size) for start in range(0, len(batch), size)):
        result[rows] = work(batch[rows], [part[rows] for part in plan])
    return result


def _cos_and_sin(angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute both with torch, whose rounding differs from NumPy's, so that a seed goes on giving the same run."""
    return torch.from_numpy(angles).cos().numpy(), torch.from_numpy(angles).sin().numpy()


def _between(limits: tuple[float, float], uniform: np.ndarray) -> np.ndarray:
    return limits[0] + (limits[1] - limits[0]) * uniform


def _centres(count: int, like: np.ndarray) -> np.ndarray:
    return (2 * np.arange(count, dtype=like.dtype) + 1) / count - 1


def _inside(low: np.ndarray, high: np.ndarray, count: int) -> np.ndarray:
    """`[B, count]`: how much of each pixel along one axis lies between `low` and `high`."""
    centres = _centres(count, low)
    return np.maximum(np.minimum(centres + 1 / count, high) - np.maximum(centres - 1 / count, low), 0)
