"""Common corruptions, which simulate distribution shift by camera, site or weather (Hendrycks and Dietterich 2019)."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.settings import settings, storable
from uq_lightning.data.image_set import ImageSet, fingerprint

SEVERITIES = (1, 2, 3, 4, 5)


class Corruptions(ABC):
    """A family of corruptions. They act on the preprocessed image, and an image's own pixels seed their randomness.

    Attributes:
        fitting: The types that calibration is fitted on, unless others are named.
        scoring: The types that are scored, unless others are named.
    """

    fitting: ClassVar[tuple[str, ...]]
    scoring: ClassVar[tuple[str, ...]]

    @abstractmethod
    def corrupt(self, image: np.ndarray, name: str, severity: int, random: np.random.Generator) -> np.ndarray:
        """Corrupt one image `[channels, H, W]` in [0, 1] by the type `name`."""

    def apply(self, images: ImageSet, names: Sequence[str], severity: int) -> ImageSet:
        """The same set, with each image under one of the types in `names`, picked at random."""
        return replace(images, read=_Corrupted(images.read, self, tuple(names), severity))

    def require(self, names: Sequence[str]) -> None:
        if unknown := [name for name in names if name not in self.fitting + self.scoring]:
            known = ", ".join(sorted(self.fitting + self.scoring))
            raise InputError(f"{type(self).__name__} has no {listing(unknown)}. It has {known}.")

    def check(self, shape: tuple[int, ...]) -> None:  # noqa: B027 - most families take any
        """Refuse images that cannot be corrupted."""


@dataclass(frozen=True)
class _Corrupted:
    read: Callable[[Any], np.ndarray]
    family: Corruptions
    names: tuple[str, ...]
    severity: int

    def __call__(self, item: Any) -> np.ndarray:
        image = self.read(item)
        random = np.random.default_rng([fingerprint(image), self.severity])
        name = self.names[int(random.random() * len(self.names))]
        return self.family.corrupt(image, name, self.severity, random).astype(np.float32)


@storable
@settings
class SimpleCorruptions(Corruptions):
    """Seven corruption types for images of any size. Their strengths are not the published benchmarks'."""

    fitting = ("speckle_noise", "gaussian_blur", "occlusion")
    scoring = ("gaussian_noise", "impulse_noise", "contrast", "brightness")

    def corrupt(self, image: np.ndarray, name: str, severity: int, random: np.random.Generator) -> np.ndarray:
        from scipy.ndimage import gaussian_filter

        strength, side = severity / 5, min(image.shape[1:])
        match name:
            case "speckle_noise":
                image = image * random.normal(1, 0.8 * strength, image.shape)
            case "gaussian_blur":
                image = gaussian_filter(image, (0.3 + 0.9 * strength) * np.sqrt(side / 8), axes=(1, 2))
            case "occlusion":
                size, image = max(1, round(0.6 * strength * side)), image.copy()
                top, left = (random.integers(each - size + 1) for each in image.shape[1:])
                image[:, top : top + size, left : left + size] = 0.5
            case "gaussian_noise":
                image = image + random.normal(0, 0.4 * strength, image.shape)
            case "impulse_noise":
                hit = random.random(image.shape) < 0.25 * strength
                image = np.where(hit, random.integers(2, size=image.shape), image)
            case "contrast":
                image = image + 0.9 * strength * (image.mean((1, 2), keepdims=True) - image)
            case "brightness":
                image = image + 0.6 * strength
        return image.clip(0, 1)


@storable
@settings
class StandardCorruptions(Corruptions):
    """ImageNet-C's fifteen types, and its four spare ones for fitting, through the `corruptions` extra.

    The strengths are ImageNet-C's at every size, so on 32 pixels they are harsher than CIFAR-10-C's.
    """

    fitting = ("speckle_noise", "gaussian_blur", "spatter", "saturate")
    scoring = (
        *("gaussian_noise", "shot_noise", "impulse_noise"),
        *("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
        *("snow", "frost", "fog", "brightness"),
        *("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
    )

    def check(self, shape: tuple[int, ...]) -> None:
        if shape and (side := min(shape[-2:])) < 32:
            raise InputError(f"The standard corruptions need 32 pixels or more, not {side}. Use corruptions=simple.")
        _library()

    def corrupt(self, image: np.ndarray, name: str, severity: int, random: np.random.Generator) -> np.ndarray:
        # Two types take a seed, and the others draw from NumPy's global stream.
        seed, stream = int(random.integers(2**31)), np.random.get_state()
        options = {"seed": seed} if name in ("impulse_noise", "glass_blur") else {}
        np.random.seed(seed)
        pixels = (255 * image).round().astype(np.uint8).transpose(1, 2, 0)
        try:
            with np.errstate(invalid="raise" if name == "spatter" else None):
                colour = _library().corrupt(pixels, severity, name, **options)
        except FloatingPointError:  # no drop fell on a small image, and dividing by their maximum would blacken it
            return image
        finally:
            np.random.set_state(stream)
        colour = colour.transpose(2, 0, 1) / 255
        return colour if len(image) == 3 else colour.mean(0, keepdims=True)


def _library() -> Any:
    try:
        import imagecorruptions
    except ImportError as error:
        raise InputError(
            f"The standard corruptions need `pip install 'uq-lightning[corruptions]'`, and OpenCV's system libraries "
            f"(on Debian, libgl1 and libglib2.0-0). Or use corruptions=simple. ({error})"
        ) from error
    return imagecorruptions
