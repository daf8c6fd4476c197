"""Cropping a fundus photograph to its retina, and removing the illumination."""

import math

import numpy as np
from PIL import Image

from uq_lightning.core.errors import InputError
from uq_lightning.io.images.samples import require_few_pixels

KEPT = 0.9  # of the radius; the rim beyond it holds lens artefacts


def retina(image: Image.Image, size: int, tight: bool, normalise: bool) -> np.ndarray:
    """Crop a fundus photograph to its retina, and subtract the local mean colour. See `uq.data.Fundus`."""
    from scipy import ndimage  # only here, since an export of another kind has no SciPy

    lit = _lit_region(image)
    x, y, radius = (value * image.width / lit.shape[1] for value in _circle(lit))
    half = radius * (KEPT if tight else 1)
    box = (x - half, y - half, x + half, y + half)
    pixels = np.asarray(_resample(image, box, size), dtype=np.float32)
    radius *= size / (2 * half)
    offsets = np.arange(size) + 0.5 - size / 2
    disc = np.hypot(offsets, offsets[:, None]) <= KEPT * radius
    if not normalise:
        return (pixels * disc[..., None]).astype(np.uint8)
    # Two pixels of erosion keep the blend between retina and surround out of the result.
    mask = Image.fromarray(ndimage.binary_erosion(lit, iterations=2)).convert("L")
    seen = np.asarray(_resample(mask.resize(image.size), box, size)) == 255
    # Averaging over retina alone keeps the black surround from drawing a halo along clipped edges.
    weight = ndimage.gaussian_filter(seen.astype(np.float32), radius / 30)
    blurred = ndimage.gaussian_filter(pixels * seen[..., None], radius / 30, axes=(0, 1))
    normalised = 4 * (pixels - blurred / np.maximum(weight, 1e-6)[..., None]) + 128
    return np.where((seen & disc)[..., None], normalised, 128).clip(0, 255).round().astype(np.uint8)


def _lit_region(image: Image.Image) -> np.ndarray:
    """The largest region that is brighter than the surround, as a mask at most about 512 pixels wide."""
    from scipy import ndimage

    small = np.asarray(image.reduce(math.ceil(max(image.size) / 512)))
    if small[[0, 0, -1, -1], [0, -1, 0, -1]].min() > 230:
        raise InputError("no retina found: its surround is white, and must be dark")
    brightness = small.max(axis=2)
    dark, bright = np.percentile(brightness, (1, 90))
    regions, _ = ndimage.label(brightness > dark + max(3, 0.06 * (bright - dark)))
    areas = np.bincount(regions.ravel(), minlength=2)[1:]
    if areas.max() < 0.05 * brightness.size:
        raise InputError("no retina found: the image is blank or almost black")
    return ndimage.binary_fill_holes(regions == areas.argmax() + 1)


def _circle(lit: np.ndarray) -> tuple[float, float, float]:
    """The centre (x, y) and radius of the retina, of which the frame or a shadow may hide a part."""
    from scipy import ndimage
    from scipy.optimize import least_squares

    rows, columns = np.nonzero(lit)
    left, right, top, bottom = columns.min(), columns.max(), rows.min(), rows.max()
    bounding = (left + right + 1) / 2, (top + bottom + 1) / 2, max(right - left + 1, bottom - top + 1) / 2
    y, x = np.nonzero(lit & ~ndimage.binary_erosion(lit))
    # Where the outline runs along its bounding box, it is the camera's clipping and not the circle.
    curved = (x > left + 1) & (x < right - 1) & (y > top + 1) & (y < bottom - 1)
    x, y = x[curved] + 0.5, y[curved] + 0.5
    if len(x) < bounding[2]:
        return bounding
    fit = least_squares(lambda c: np.hypot(x - c[0], y - c[1]) + 0.5 - c[2], bounding, loss="cauchy")
    on_circle = np.mean(np.abs(fit.fun) < 2)
    return tuple(fit.x) if on_circle > 0.5 and fit.x[2] < 1.5 * bounding[2] else bounding


def _resample(image: Image.Image, box: tuple[float, float, float, float], size: int) -> Image.Image:
    """Resize a box that may reach outside the image, where it is black."""
    left, top = math.floor(box[0]), math.floor(box[1])
    require_few_pixels(math.ceil(box[2]) - left, math.ceil(box[3]) - top)
    padded = image.crop((left, top, math.ceil(box[2]), math.ceil(box[3])))
    within = (box[0] - left, box[1] - top, box[2] - left, box[3] - top)
    return padded.resize((size, size), Image.Resampling.BICUBIC, within)
