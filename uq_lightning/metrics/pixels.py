"""Metrics of masks, from a few counts for each image. They are exact over all pixels, and no pixel is kept."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from uq_lightning.core.errors import UndefinedError

IGNORED = -1  # the label of a pixel that takes no part in any loss or metric
_VALUES_AT_ONCE = {"cpu": 2**20}  # classes × pixels: what stays in a CPU's cache


class PixelCounts(NamedTuple):
    """Pixel counts of one image, or of several along a first axis. A bin holds pixels, probability and hits.

    Attributes:
        top: `[C, bins, 3]`: the labelled pixels by their predicted class and its probability.
        classwise: `[C, bins, 3]`: for each class, all the labelled pixels by its probability.
        losses: `[2]`: the summed negative log-likelihood and Brier score.
        masses: `[C, 4]`, of all pixels: those predicted to be the class, its probability summed over those and over
            all, and its highest probability.
    """

    top: Tensor
    classwise: Tensor
    losses: Tensor
    masses: Tensor


def count_pixels(logits: Tensor, labels: Tensor | None, bins: int = 15, temperature: float = 1.0) -> PixelCounts:
    """Count one image's pixels, from `logits` `[C, H, W]` and `labels` `[H, W]`, in equal bins (low, high].

    At most `bins` − 1 classes of a pixel lie past the first bin, and mostly one. Only those are binned, and the first
    bin is what they leave of the totals.
    """
    size, device = len(logits), logits.device
    flat = logits.detach().flatten(1)
    labels = flat.new_full(flat.shape[1:], IGNORED, dtype=torch.long) if labels is None else labels.flatten()
    # Pixels, and their probability: by whether the class is the predicted one, by class, by bin, and by whether the
    # label is that class, another, or ignored.
    table = torch.zeros(2, 2 * size * bins * 3, dtype=torch.float64, device=device)
    totals, losses = table.new_zeros(2, size), table.new_zeros(2)
    true, peaks = torch.zeros(size + 1, dtype=torch.long, device=device), torch.zeros(size, device=device)
    step = max(1024, _VALUES_AT_ONCE.get(device.type, 2**25) // size)
    for scores, truth in zip(flat.split(step, 1), labels.split(step), strict=True):
        truth, scores = truth.long(), scores.float()
        known = (truth >= 0).float()
        # In bits, since a CPU can take four times as long over exp as over exp2.
        probs = (scores - scores.amax(0)).mul_(1 / (temperature * math.log(2)))
        own = probs.gather(0, truth.clamp(min=0)[None])[0]
        sums = probs.clamp_(min=-115).exp2_().sum(0)  # below that, floats are subnormal and slow
        _add_to_bins(table, probs, sums, truth, bins)
        probs.div_(sums)
        totals += torch.stack([probs @ known, probs.sum(1)])
        torch.maximum(peaks, probs.amax(1), out=peaks)
        true += torch.bincount(truth + 1, minlength=size + 1)
        own = (own - sums.log2()).masked_fill_(truth < 0, 0)
        losses += torch.stack([-own.sum() * math.log(2), (probs.square_().sum(0) - 2 * own.exp2() + 1) @ known])
    table = table.view(2, 2, size, bins, 3)
    top, classwise = table[:, 1], _labelled(table.sum(1))
    whole = torch.stack([true[1:].sum().expand(size), totals[0], true[1:]], 1)
    classwise[:, 0] = (whole - classwise[:, 1:].sum(1)).clamp(min=0)
    masses = torch.stack([*top.sum((2, 3)), totals[1], peaks], 1)
    return PixelCounts(_labelled(top), classwise, losses, masses)


def _add_to_bins(table: Tensor, odds: Tensor, sums: Tensor, truth: Tensor, bins: int) -> None:
    """Add pixels to the table. `odds` `[C, pixels]` are 1 for the likeliest class; of a tie, the first wins."""
    size, count = odds.shape
    places = _places_of_at_least(odds, (sums / bins).clamp(max=1))
    of_each_class = torch.searchsorted(places, count * torch.arange(size + 1, device=odds.device)).diff()
    classes = torch.repeat_interleave(of_each_class.int(), output_size=len(places))  # places // count, but faster
    pixels, chosen = places.sub(classes, alpha=count), odds.flatten().index_select(0, places)
    predicted = classes.new_full([count], size).scatter_reduce_(0, pixels, classes.add(chosen < 1, alpha=size), "amin")
    probs, truth = chosen / sums.index_select(0, pixels), truth.int().index_select(0, pixels)
    rows = classes.add(predicted.index_select(0, pixels) == classes, alpha=size)
    cells = (probs * bins).ceil_().sub_(1).clamp_(0, bins - 1).int().add_(rows, alpha=bins)
    keys = cells.mul_(3).add_(truth == classes).add_(truth < 0, alpha=2).long()
    table[0] += torch.bincount(keys, minlength=table.shape[1])
    table[1].scatter_add_(0, keys, probs.double())


def _places_of_at_least(values: Tensor, limits: Tensor) -> Tensor:
    """The flat indices where `values` reach `limits`. On a CPU, NumPy is several times as fast as PyTorch."""
    if values.is_cpu:
        return torch.from_numpy(np.flatnonzero(values.numpy() >= limits.numpy()))
    return (values >= limits).flatten().nonzero()[:, 0]


def _labelled(table: Tensor) -> Tensor:
    return torch.stack([table[0, ..., :2].sum(-1), table[1, ..., :2].sum(-1), table[0, ..., 1]], -1)


def overlaps(top: np.ndarray, classwise: np.ndarray) -> np.ndarray:
    """`[…, C, 3]`: each class's pixels that are both predicted and true, that are predicted, and that are true."""
    return np.stack([top[..., 2].sum(-1), top[..., 0].sum(-1), classwise[..., 2].sum(-1)], -1)


def dice_by_image(counts: np.ndarray) -> np.ndarray:
    """Each image's mean Dice over the classes in its mask or label, or 1 if none, from `overlaps` `[N, C, 3]`."""
    sizes = counts[..., 1] + counts[..., 2]
    present = (sizes > 0).sum(1)
    return np.where(present > 0, (2 * counts[..., 0] / sizes.clip(min=1)).sum(1) / present.clip(min=1), 1.0)


def mean_iou(counts: np.ndarray) -> float:
    """The mean IoU over all pixels and the classes that any mask or label has, from `overlaps` `[N, C, 3]`."""
    both, predicted, true = counts.sum(0).T
    if not (present := predicted + true > 0).any():
        raise UndefinedError("no mask or label has it")
    return float((both[present] / (predicted + true - both)[present]).mean())


def binned_error(tables: np.ndarray) -> float:
    """The ECE of all the images' pixels, from their tables of bins `[N, …, bins, 3]`. Further axes are averaged."""
    pixels, claimed, hits = np.moveaxis(tables.sum(0), -1, 0)
    if not pixels.any():
        raise UndefinedError("there are no such pixels")
    return float(np.abs(claimed - hits).sum() / pixels.sum())
