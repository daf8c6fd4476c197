"""Test-time augmentation to the risk-coverage area of 32 random draws.

Each side takes, of its own ways to draw, the one with the fewest passes that reaches that area on validation images.
All get the same network, in bfloat16 where the hardware has it, and are ranked by the margin of their probabilities.
"""

import copy
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from contest import Contest
from torch.nn import functional as F
from torchvision.transforms import v2

import uq_lightning as uq
from uq_lightning.core.probabilities import margin_uncertainty
from uq_lightning.core.runtime import passes_per_batch
from uq_lightning.data.image_set import ImageSet
from uq_lightning.metrics.referral import area_under_risk_coverage

SHIFTS = (1, 2)  # pixels, at most: each side may take any


def ours(model, images, seed, **settings):
    drawing = model.bare(partial(uq.predictors.TestTimeAugmentation, seed=seed, **settings))
    fast = drawing.accelerated(uq.Inference("auto"))
    return torch.cat(list(map(fast, images.split(1024)))).exp()


def enlarged(images, shift):
    """For the peers to crop from. Crops of a padded image rank mistakes worse."""
    return F.interpolate(images, [side + 2 * shift for side in images.shape[2:]], mode="bilinear")


def by_ttach(network, images, seed, mirrors, shift):
    """Its views are fixed: the mirror, five crops of the enlarged image, or both."""
    import ttach

    views = [ttach.HorizontalFlip()] * mirrors + [ttach.FiveCrops(*images.shape[2:])] * bool(shift)
    wrapper = ttach.ClassificationTTAWrapper(network, ttach.Compose(views))
    batches = images.split(passes_per_batch(images.shape[1:], images.device))
    return torch.cat([wrapper(enlarged(batch, shift)) for batch in batches])


def by_torch_uncertainty(network, images, seed, shift, draws):
    """Its repeating Dataset, and the mean that its routine takes. The votes of its `Zero` would rank far worse."""
    from torch_uncertainty.datasets.utils import TTADataset

    recipe = v2.Compose([v2.RandomHorizontalFlip(), v2.RandomCrop(images.shape[2:])])

    class Augmented(torch.utils.data.TensorDataset):
        def __getitem__(self, index):
            return recipe(self.tensors[0][index])

    torch.manual_seed(seed)
    size = passes_per_batch(images.shape[1:], images.device)
    loader = torch.utils.data.DataLoader(TTADataset(Augmented(enlarged(images, shift)), draws), size)
    return torch.cat(list(map(network, loader))).unflatten(0, (-1, draws)).mean(1)


class Probabilities(torch.nn.Sequential):
    def forward(self, images):
        return super().forward(images.contiguous(memory_format=torch.channels_last)).float().softmax(1)


def area(way, images, labels, seeds):
    found = (way(images, seed).double().cpu().numpy() for seed in seeds)
    return np.mean([area_under_risk_coverage(margin_uncertainty(each), each.argmax(1) != labels) for each in found])


def cheapest(ways, level, measure):
    """`ways` are named, and grouped by their passes. If none reaches the level, the best stands in."""
    areas = {}
    for group in ways:
        for name, way in group.items():
            areas[name] = measure(way), name, way
            print(f"{name}: {areas[name][0]:.4f}, where {level:.4f} is wanted", file=sys.stderr)
        if min(areas.values())[0] <= level:
            break
    return min(areas.values())[1:]


def contest(bench):
    digits = ("experiment=digits", "augmentation=cifar10", "predictor.draws=2", "network.widths=[8]")
    model = uq.load(
        bench.classifier or bench.train(*digits, f"trainer.max_steps={bench.sized(300, 2)}")[0], bench.device
    )
    catalogue = model.provenance.catalogue(model.task)
    everything = ImageSet.of(catalogue, model.preprocessing, model.classes)

    def images_of(*splits):
        chosen = everything.subset(catalogue.rows["split"].isin(splits).to_numpy()).sample(bench.sized(3000, 4))
        return chosen[range(len(chosen))].images.to(bench.device), chosen.labels

    validation, test, side = images_of("val", "calibration"), images_of("test"), model.preprocessing.shape[-1]
    half = model.accelerated(uq.Inference("auto")).deployment
    plain = copy.deepcopy(model.network).to(memory_format=torch.channels_last)
    network = torch.autocast(bench.device.type, torch.bfloat16, half.precision != "float32")(Probabilities(plain))
    unlit = {"brightness": 0, "saturation": (1, 1), "contrast": (1, 1)}
    shifting = uq.data.Augmentation(horizontal_flip=0.5, shift=0.125, fill=0.5, **unlit)
    photographs = replace(shifting, brightness=0.1, hue=0.02, saturation=(0.8, 1.2), contrast=(0.8, 1.2))  # `cifar10`
    reference = partial(ours, model, augment=photographs, draws=32, sequence="random")
    shifts, seeds = bench.sized(SHIFTS, SHIFTS[:1]), range(bench.sized(3, 1))

    def own(count, shift):
        augment = replace(shifting, shift=shift / side)
        return partial(ours, model, augment=augment, draws=count, pooling="mean")

    ways = {
        "ours": [
            {f"{count} Sobol draws within {shift} px": own(count, shift) for shift in shifts} for count in (2, 4, 8, 16)
        ],
        "ttach": [
            {
                f"ttach, {count} views within {shift} px": partial(by_ttach, network, mirrors=count != 5, shift=shift)
                for shift in group
            }
            for count, group in ((2, [0]), (5, shifts), (10, shifts))
        ],
        "torch-uncertainty": [
            {
                f"torch-uncertainty, {count} draws within {shift} px": partial(
                    by_torch_uncertainty, network, shift=shift, draws=count
                )
                for shift in shifts
            }
            for count in (4, 8, 16, 32)
        ],
    }
    with torch.no_grad():
        measure = partial(area, images=validation[0], labels=validation[1], seeds=seeds)
        level = measure(reference)
        (name, own_way), *peers = (cheapest(each, level, measure) for each in ways.values())
        peers.append(("Our 32 random draws", reference))
        areas = ", ".join(f"{area(way, *test, [0]):.4f}" for _, way in [(name, own_way), *peers])

    def timed(way):
        return torch.no_grad()(partial(way, test[0], 0))

    sides = {title: (timed(way), 3) for title, way in peers}
    note = f"Areas on the test images, ours and then in this order: {areas}."
    yield Contest(f"{len(test[0]):,} images by {name}, {half.precision}", timed(own_way), sides, 3, False, lambda: note)
