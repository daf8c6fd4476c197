"""Certified accuracy at four radii, beside the published algorithm and the Adversarial Robustness Toolbox."""

from functools import partial

import numpy as np
import torch
from contest import Contest
from scipy import stats

import uq_lightning as uq
from uq_lightning.data.image_set import ImageSet
from uq_lightning.evaluations import CertifiedAccuracy
from uq_lightning.evaluations.context import EvaluationContext

SIGMA, DRAWS, ALPHA = 0.25, 100_000, 0.001
RADII = (0, 0.25, 0.5, 0.75)  # the paper's grid, up to the ceiling at σ = 0.25
BATCH = 1000  # from 500 to 2,000, the peers' speed is the same


@torch.no_grad()
def published(network, image):
    """CERTIFY of Cohen et al.: a class, or −1, and its radius."""

    def votes(count):
        noise = (torch.randn(min(count, BATCH), *image.shape, device=image.device) for _ in range(0, count, BATCH))
        return torch.cat([network(image + SIGMA * each).argmax(1) for each in noise])

    chosen = votes(100).mode().values.item()
    hits = (votes(DRAWS) == chosen).sum().item()
    bound = stats.beta.ppf(ALPHA, hits, DRAWS - hits + 1) if hits else 0
    return (chosen, SIGMA * stats.norm.ppf(bound)) if bound > 0.5 else (-1, 0)


def toolbox(network, images):
    from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing

    device = "cpu" if images.is_cpu else "gpu"
    smoothed = PyTorchRandomizedSmoothing(
        network, None, images.shape[1:], 10, device_type=device, sample_size=100, scale=SIGMA, alpha=ALPHA
    )
    return smoothed.certify(images.cpu().numpy(), DRAWS, BATCH)


def certificates(bench):
    network = ("network.widths=[8]", "network.depth=1", "network.hidden=64", "perturbation=noise")
    steps = bench.sized(1000, 30)
    run, _ = bench.train("experiment=digits", *network, "predictor=one_pass", f"trainer.max_steps={steps}")
    model, found = uq.load(run, bench.device), {}
    catalogue = model.provenance.catalogue(model.task)
    is_test = catalogue.rows["split"].to_numpy() == "test"
    test = ImageSet.of(catalogue, model.preprocessing, model.classes).subset(is_test).sample(bench.sized(None, 1))
    images = test[range(len(test))].images.to(bench.device)

    def ours():
        evaluation = CertifiedAccuracy(SIGMA, RADII, DRAWS, ALPHA)
        found["ours"] = evaluation(EvaluationContext(model.accelerated(), test, 0)).flat("")

    def theirs(name, certify):
        classes, radii = map(np.array, certify())
        found[name] = np.array([((classes == test.labels) & (radii >= radius)).mean() for radius in RADII])

    def note():
        own = np.array([found["ours"][f"certified_accuracy@{radius:g}"] for radius in RADII])
        lost = {name: (100 * (found[name] - own)).round(1).tolist() for name in peers}
        assert np.abs(list(lost.values())).max() < 2, found
        return f"{found['ours']['certified_passes']:,.0f} passes for each. Points lost at the radii {RADII}: {lost}."

    peers = {
        "The published algorithm": lambda: zip(*map(partial(published, model.network), images), strict=True),
        "The Adversarial Robustness Toolbox": partial(toolbox, model.network, images),
    }
    sides = {name: (partial(theirs, name, certify), 10) for name, certify in peers.items()}
    yield Contest(f"Certifying {len(test)} digits", ours, sides, 1, False, note)
