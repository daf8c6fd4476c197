"""Cropping a fundus photograph to its retina, and removing the illumination."""

import math
from functools import lru_cache

import numpy as np
from PIL import Image

from uq_lightning.core.errors import InputError
from uq_lightning.io.images.samples import require_few_pixels

KEPT = 0.9  # of the radius; the rim beyond it holds lens artefacts
_BLOCK = 32  # rows that are blurred at once


def retina(image: Image.Image, size: int, tight: bool, normalise: bool) -> np.ndarray:
    """Crop a fundus photograph to its retina, and subtract the local mean colour. See `uq.data.Fundus`."""
    lit = _lit_region(image)
    x, y, radius = (value * image.width / lit.shape[1] for value in _circle(lit))
    span = KEPT if tight else 1
    box = (x - span * radius, y - span * radius, x + span * radius, y + span * radius)
    disc, blur = _disc_and_blur(size, size / (2 * span))
    if not normalise:
        return (_planes(_resample(image, box, size)) * disc).transpose(1, 2, 0)
    # Two pixels of erosion keep the blend between retina and surround out of the result.
    mask = Image.fromarray(_eroded(_eroded(lit))).convert("L").resize(image.size)
    planes = _planes(_resample(Image.merge("CMYK", (*image.split(), mask)), box, size))  # any four channels
    pixels, seen = planes[:3], planes[3] == 255
    # Averaging over retina alone keeps the black surround from drawing a halo along clipped edges.
    weight = np.maximum(_blurred(seen, blur), 1e-6)
    gain = np.float32(4) * (seen & disc)
    for plane in pixels:
        detail = plane - _blurred(plane * seen, blur) / weight
        plane[:] = (gain * detail + 128).clip(0, 255).round()
    return pixels.transpose(1, 2, 0)


def _planes(image: Image.Image) -> np.ndarray:
    """`[channels, H, W]`. NumPy is many times slower along a short last axis."""
    return np.array([np.asarray(band) for band in image.split()])


@lru_cache(4)
def _disc_and_blur(size: int, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """The pixels that are kept, and the matrix of a Gaussian blur along one axis."""
    from scipy import ndimage  # only here, since an export of another kind has no SciPy

    offsets = np.arange(size) + 0.5 - size / 2
    blur = ndimage.gaussian_filter1d(np.eye(size, dtype=np.float32), radius / 30, axis=0)
    return np.hypot(offsets, offsets[:, None]) <= KEPT * radius, blur


def _blurred(plane: np.ndarray, blur: np.ndarray) -> np.ndarray:
    """`blur @ plane @ blur.T`, leaving out the zeros beside the band. SciPy's filter is several times slower."""
    reach = np.count_nonzero(blur[0])
    plane = plane.astype(np.float32)
    for _ in range(2):
        turned, plane = plane.T, np.empty(plane.shape, np.float32)
        for start in range(0, len(plane), _BLOCK):
            rows, near = slice(start, start + _BLOCK), slice(max(start - reach, 0), start + _BLOCK + reach)
            np.matmul(blur[rows, near], turned[near], out=plane[rows])
    return plane


def _lit_region(image: Image.Image) -> np.ndarray:
    """The largest region that is brighter than the surround, as a mask at most about 512 pixels wide."""
    from scipy import ndimage

    small = _planes(image.reduce(math.ceil(max(image.size) / 512)))
    if small[:, [0, 0, -1, -1], [0, -1, 0, -1]].min() > 230:
        raise InputError("no retina found: its surround is white, and must be dark")
    brightness = small.max(axis=0)
    dark, bright = np.percentile(brightness, (1, 90))
    regions, _ = ndimage.label(brightness > dark + max(3, 0.06 * (bright - dark)))
    areas = np.bincount(regions.ravel(), minlength=2)[1:]
    if areas.max() < 0.05 * brightness.size:
        raise InputError("no retina found: the image is blank or almost black")
    # Holes are filled by keeping all that does not join the frame.
    unlit, _ = ndimage.label(np.pad(regions != areas.argmax() + 1, 1, constant_values=True))
    return unlit[1:-1, 1:-1] != unlit[0, 0]


def _eroded(mask: np.ndarray) -> np.ndarray:
    """The pixels whose four neighbours are in the mask too."""
    inner = np.zeros_like(mask)
    inner[1:-1, 1:-1] = mask[1:-1, 1:-1] & mask[:-2, 1:-1] & mask[2:, 1:-1] & mask[1:-1, :-2] & mask[1:-1, 2:]
    return inner


def _circle(lit: np.ndarray) -> tuple[float, ...]:
    """The centre (x, y) and radius of the retina, of which the frame or a shadow may hide a part."""
    y, x = np.divmod(np.flatnonzero(lit & ~_eroded(lit)), lit.shape[1])
    left, right, top, bottom = x.min(), x.max(), y.min(), y.max()
    bounding = (left + right + 1) / 2, (top + bottom + 1) / 2, max(right - left + 1, bottom - top + 1) / 2
    # Where the outline runs along its bounding box, it is the camera's clipping and not the circle.
    curved = (x > left + 1) & (x < right - 1) & (y > top + 1) & (y < bottom - 1)
    if curved.sum() < bounding[2]:
        return bounding
    circle, on_circle = _fit_circle(x[curved] + 0.5, y[curved] + 0.5, np.array(bounding))
    return tuple(circle) if on_circle > 0.5 and circle[2] < 1.5 * bounding[2] else bounding


def _fit_circle(x: np.ndarray, y: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, float]:
    """The circle that minimises Σ log(1 + error²) over an outline, and the share of that within two pixels of it.

    A clipped or shadowed outline has several minima. Another optimiser can end in another, and so give a stored
    model another crop.
    """
    from scipy.optimize import least_squares

    def errors(circle: np.ndarray) -> np.ndarray:
        return np.hypot(x - circle[0], y - circle[1]) + 0.5 - circle[2]

    def jacobian(circle: np.ndarray) -> np.ndarray:
        offsets = circle[0] - x, circle[1] - y
        return np.array([*(offsets / np.maximum(np.hypot(*offsets), 1e-9)), -np.ones_like(x)]).T

    fit = least_squares(errors, start, jacobian, loss="cauchy")
    return fit.x, float(np.mean(np.abs(fit.fun) < 2))


def _resample(image: Image.Image, box: tuple[float, float, float, float], size: int) -> Image.Image:
    """Resize a box that may reach outside the image, where it is black."""
    left, top = math.floor(box[0]), math.floor(box[1])
    require_few_pixels(math.ceil(box[2]) - left, math.ceil(box[3]) - top)
    padded = image.crop((left, top, math.ceil(box[2]), math.ceil(box[3])))
    within = (box[0] - left, box[1] - top, box[2] - left, box[3] - top)
    return padded.resize((size, size), Image.Resampling.BICUBIC, within)
