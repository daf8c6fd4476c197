"""Whether a device is kept busy. These need no network and no other library, and on a CPU they are tiny."""

from functools import partial

import torch
from contest import Contest
from images import photographs
from training import against_a_loop, stepper

import uq_lightning as uq
from uq_lightning.core.runtime import full_precision, passes_per_batch
from uq_lightning.flows import Dequantisation, Multiscale, Solver
from uq_lightning.models import Model
from uq_lightning.tasks import DensityEstimation


def bare_passes(network, shape, count, device):
    """Work that sends `count` ready images through the network, in the batches that the package would use."""
    sizes = map(len, torch.arange(count).split(passes_per_batch(shape, device)))
    ready = [torch.rand(size, *shape, device=device) for size in sizes]

    @torch.no_grad()
    def work():
        with full_precision(device):
            for part in ready:
                network(part)

    return work


def busy(bench):
    device, small = bench.device, bench.device.type == "cpu"
    name, side, rounds = ("test_resnet", 32, 1) if small else ("resnet50", 224, 3)
    steps, size, shape = (2, 4, (3, side, side)) if small else (200, 64, (3, side, side))

    folder = photographs(bench.folder / "busy", 20 if small else 256, (256, 256))
    settings = (f"data.images={folder}", f"network.name={name}", f"preprocessing.size={side}")
    yield against_a_loop(bench, name, steps, size, ("data=folder", "network.pretrained=false", *settings), rounds=1)

    model = Model(
        uq.nn.Timm(name, pretrained=False), uq.tasks.Multiclass(uq.data.Classes(tuple("01234"))), uq.data.Resize(side)
    )
    wrap = partial(uq.predictors.TestTimeAugmentation, augment=uq.data.Augmentation.fundus_paper(), draws=128)
    model = model.to(device).eval().bare(wrap).accelerated()
    network, images = model.deployment.network, torch.rand(1 if small else 16, *shape, device=device)
    peers = {"The same network on ready tensors": (bare_passes(network, shape, 128 * len(images), device), 0.9)}
    yield Contest(f"128 draws of {name}", partial(model.predict, images), peers, rounds)

    draws = 100 if small else 2000
    peers = {"The same network on ready tensors": (bare_passes(network, shape, 100 + draws, device), 0.9)}
    certify = partial(uq.smoothing.certify, network, images[:1], sigma=0.25, draws=draws)
    yield Contest(f"Certifying one image with {draws:,} draws of {name}", certify, peers, rounds)

    stack = Multiscale((4,), 1) if small else Multiscale()
    images = torch.rand(size, 3, *[8 if small else 32] * 2, device=device)
    flow = Model(stack, DensityEstimation(), uq.data.Resize(images.shape[-1])).to(device)

    def step(solver):
        return stepper(
            flow,
            lambda: DensityEstimation(Dequantisation(), solver).solve(flow.network, images)[:, 0].mean(),
            lr=0,
        )

    peers = {"With the adjoint": (step(Solver("rk4", adjoint=True)), 1)}
    yield Contest(f"An RK4 step of the multiscale flow, {size} images", step(Solver("rk4")), peers, rounds)
