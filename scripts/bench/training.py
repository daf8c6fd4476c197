"""Training steps."""

import copy
import time
from itertools import repeat

import lightning
import torch
from contest import TINY, Contest, Seconds, timed
from images import photographs
from torch.nn import functional as F

import uq_lightning as uq
from uq_lightning.smoothing.heat import squared_gradient


def stepper(network, loss, lr=1e-4):
    optimizer = torch.optim.AdamW(network.parameters(), lr)

    def step():
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def plain_step(network, images):
    labels = torch.arange(len(images), device=images.device) % 2
    return stepper(network, lambda: F.cross_entropy(network(images), labels))


class BareModule(lightning.LightningModule):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def training_step(self, batch):
        return F.cross_entropy(self.network(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-4)

    def on_train_start(self):
        self.began = time.perf_counter()

    def on_train_end(self):
        torch.get_device_module(self.device).synchronize()
        self.seconds = time.perf_counter() - self.began


def batch_renorm(bench):
    images = torch.rand(bench.sized((16, 3, 224, 224), (4, 3, 64, 64)), device=bench.device)
    plain = (
        uq.nn.Timm(bench.sized("resnet50", "test_resnet"), pretrained=False).build(5, images.shape[1:]).to(bench.device)
    )
    renormed = uq.nn.convert_batch_renorm(copy.deepcopy(plain))
    uq.nn.set_renorm_limits(renormed, 1, 0)  # where it is BatchNorm
    torch.testing.assert_close(renormed(images[:4]), plain(images[:4]), atol=1e-3, rtol=0)
    uq.nn.set_renorm_limits(renormed, 3, 5)
    peers = {"BatchNorm": (plain_step(plain, images), 1 / 1.2)}
    yield Contest("A ResNet50 step with BatchRenorm, 16 images", plain_step(renormed, images), peers, 5)


def command(bench):
    folder = photographs(bench.folder / "train", 64, (256, 256))
    steps = 30 if bench.device.type == "cpu" else 500
    recipes = {
        "ResNet18 at 224 px": (steps, 16, "data=folder", f"data.images={folder}", *bench.sized((), TINY)),
        "the digits' network": (500, 64, "experiment=digits"),
    }
    for name, (steps, size, *settings) in recipes.items():
        yield against_a_loop(bench, name, bench.sized(steps, 2), size, settings)


def against_a_loop(bench, name, steps, size, settings, rounds=3):
    runs = []

    def ours():
        run, figures = bench.train(*settings, f"trainer.max_steps={steps}", f"batch_size={size}", "predictor=one_pass")
        assert figures["run/steps"] == steps
        runs.append(run)
        return Seconds(figures["run/training_seconds"])

    def fresh():
        model = uq.load(runs[-1], bench.device).train()
        return model.network, torch.rand(size, *model.preprocessing.shape, device=bench.device)

    def loop():
        step = plain_step(*fresh())
        return Seconds(timed(lambda: [step() for _ in range(steps)], bench.device))

    def in_lightning():
        network, images = fresh()
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = lightning.Trainer(accelerator=bench.device.type, devices=1, max_steps=steps, **quiet)
        module = BareModule(network)
        trainer.fit(module, repeat((images, torch.arange(size) % 2)))
        return Seconds(module.seconds)

    peers = {"A bare loop": (loop, 0.9), "A bare LightningModule": (in_lightning, 0.9)}
    return Contest(f"{steps} steps of uq-train, {name}", ours, peers, rounds, warm_up=False)


def heat(bench):
    images = torch.rand(bench.sized(32, 4), 3, 32, 32, device=bench.device)
    teacher = (
        uq.nn.SmallConvNet(bench.sized((32, 64, 128), (8,)), batch_renorm=False)
        .build(10, (3, 32, 32))
        .to(bench.device)
        .eval()
    )
    exact, probed = (squared_gradient(teacher, images[:4], count, 1e-3)[1].mean() for count in (None, 50))
    torch.testing.assert_close(probed, exact, atol=0, rtol=0.2)

    def step(projections):
        student, loss = (
            copy.deepcopy(teacher),
            uq.smoothing.HeatLoss(0.25, "logits", factor=0.25, noisy=0, projections=projections),
        )
        return stepper(student, lambda: loss(student, teacher, images)["loss"])

    plain = plain_step(copy.deepcopy(teacher).train(), images)
    peers = {"A plain step": (plain, 1 / 4), "The exact double backward": (step(None), 1)}
    yield Contest("A heat step with one projection, 10 classes", step(1), peers, 5)
