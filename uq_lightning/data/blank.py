"""Exposure and colour statistics, and blank images, on which a network is confident all the same."""

import numpy as np
import torch
from torch import Tensor

FLAT = 2.5 / 255  # between a channel's lowest and highest pixel
DARK = 18.5 / 255  # 12 bits that are read as 16 reach 16, and resizing overshoots a little
WHITE = 249.5 / 255
# The measures of `exposure`. Each has the least spread that means anything, and how many spreads from the median an
# in-distribution image may lie. A model file stores their limits in order, so a new one goes last.
MEASURES = {
    "log brightness": (0.1, 1.7),
    "share at white": (0.05, 2.5),
    "log contrast": (0.2, 1.8),
    "log saturation": (0.5, 2.5),
    "skew": (0.1, 2.0),
    "centre less whole": (0.2, 3.0),
    **dict.fromkeys(("red to green", "green to blue", "blue to red", "red", "green", "blue"), (0.045, 1.8)),
}


def is_blank(images: np.ndarray | Tensor) -> np.ndarray:
    """Whether each of the images `[B, C, H, W]` in [0, 1] is one flat colour, or nearly black everywhere."""
    pixels = images if isinstance(images, Tensor) else torch.tensor(images)
    if pixels.ndim != 4:  # vectors
        return np.zeros(len(pixels), bool)
    return blank_mask(pixels).cpu().numpy()


def is_black_or_white(exposures: np.ndarray) -> np.ndarray:
    """Mark the images whose `exposure` is nearly black or white on average, as at a wrong bit depth."""
    return (exposures[:, 0] < np.log(DARK)) | (exposures[:, 0] > np.log(WHITE))


def blank_mask(images: Tensor) -> Tensor:
    lowest, highest = images.amin((2, 3)), images.amax((2, 3))
    return ((highest - lowest).amax(1) < FLAT) | (highest.amax(1) < DARK)


def exposure(pixels: Tensor) -> Tensor:
    """Each image's `MEASURES` of light and colour, as `[B, M]`. Only the first two change with its brightness.

    Haze takes the contrast, and a grey copy has no saturation. A negative turns round the skew of the grey levels, and
    whether the centre is the brighter part. Swapped channels and casts move the ratios of the colours.
    """
    if pixels.ndim != 4:  # vectors
        return pixels.new_zeros(len(pixels), len(MEASURES))
    values = pixels.flatten(1).float()
    light = [values.mean(1).clamp(min=1 / 255).log(), (values > WHITE).sum(1) / values.shape[1]]
    step = max(1, min(pixels.shape[2:]) // 64)  # so many pixels give the same averages
    few = pixels[:, :, ::step, ::step].float()
    grey = few.mean(1)
    brightness = grey.abs().mean((1, 2)).clamp(min=1 / 255)
    # Under the root, a few strong edges, such as the rim of a retina, count for little.
    contrast = ((grey - grey.roll(1, 2)).abs() + 0.1 / 255).sqrt().mean((1, 2)).square() / brightness
    saturation = (few.amax(1) - few.amin(1)).mean((1, 2)) / brightness + 0.002
    return torch.stack([*light, contrast.log(), saturation.log(), *_polarity(grey), *_colour(few, brightness)], 1)


def _polarity(grey: Tensor) -> list[Tensor]:
    centred = grey - grey.mean((1, 2), keepdim=True)
    scores = centred / (centred.square().mean((1, 2), keepdim=True).sqrt() + FLAT)
    height, width = grey.shape[1:]
    centre = scores[:, height // 4 : height - height // 4, width // 4 : width - width // 4]
    # Unlike the third moment, this skew lies between −1 and 1, however bright a few pixels are.
    return [(scores * scores.abs()).mean((1, 2)), centre.mean((1, 2))]


def _colour(pixels: Tensor, brightness: Tensor) -> list[Tensor]:
    """The logarithm of each colour's ratio to the next, and to both others. All are 0 for an image of one channel."""
    # Without the constant, a camera that records hardly any blue would lie as far out as swapped channels do.
    logs = (pixels.abs().mean((2, 3)) / brightness[:, None] + 0.4).log()
    red, green, blue = (logs[:, channel % logs.shape[1]] for channel in range(3))
    ratios = [red - green, green - blue, blue - red]
    return [*ratios, *((ratios[each] - ratios[each - 1]) / 2 for each in range(3))]
