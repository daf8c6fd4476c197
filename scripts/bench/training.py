"""Training steps, and time to a trained flow."""

import copy
import math
from functools import partial

import torch
from contest import TINY, Contest, Seconds, timed
from images import photographs
from torch.nn import functional as F

import uq_lightning as uq
from uq_lightning.flows import MLP, Dequantisation, Solver
from uq_lightning.models import Model
from uq_lightning.smoothing.heat import squared_gradient
from uq_lightning.tasks import DensityEstimation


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

    def theirs():
        model = uq.load(runs[-1], bench.device).train()
        step = plain_step(model.network, torch.rand(size, *model.preprocessing.shape, device=bench.device))
        return Seconds(timed(lambda: [step() for _ in range(steps)], bench.device))

    return Contest(f"{steps} steps of uq-train, {name}", ours, {"A bare loop": (theirs, 0.9)}, rounds, warm_up=False)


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


def flow(bench):
    import zuko

    goal = bench.sized(2.4, 4.0)  # bits/dim on held-out digits: just past a full-covariance Gaussian
    pixels = Dequantisation(17, 0.05)
    digits = torch.from_numpy(uq.data.Digits().read().pixels / 16).float().to(bench.device)
    held, train = digits[torch.randperm(len(digits))].tensor_split([256])

    def seconds_to_target(network, loss, bits):
        """Only the steps are timed. Every side is judged by dopri5 at 1e-5, and the last stretch is interpolated."""
        step = stepper(network, lambda: loss(train[torch.randint(len(train), (128,))]), 5e-3)
        seconds, before = 0.0, math.inf
        for _ in range(200):
            spent = timed(lambda: [step() for _ in range(10)], bench.device)
            with torch.no_grad():
                now = bits(held).item()
            if now <= goal:
                return Seconds(seconds + spent * (1 - (goal - now) / (before - now)))
            seconds, before = seconds + spent, now
        raise AssertionError(f"{goal} bits/dim was not reached")

    def ours(solver, weight):
        model = Model(MLP((256, 256)), DensityEstimation(pixels), uq.data.Resize(8, 1)).to(bench.device)

        def loss(images):
            bits, kinetic, jacobian = DensityEstimation(pixels, solver).solve(model.network, images).mean(0)
            return bits + weight * (kinetic + jacobian)

        return seconds_to_target(model, loss, lambda images: model.task.solve(model.network, images)[:, 0].mean())

    def theirs(tolerance):
        trained, judged = (
            zuko.flows.CNF(64, exact=False, atol=each, rtol=each, hidden_features=(256, 256)).to(bench.device)
            for each in (tolerance, 1e-5)
        )

        def bits(model, images):
            points, volume = pixels(images, torch.rand_like(images))
            return -(model().log_prob(points.flatten(1)) + volume).mean() / (64 * math.log(2))

        def judge(images):
            judged.load_state_dict(trained.state_dict())
            return bits(judged, images)

        return seconds_to_target(trained, partial(bits, trained), judge)

    # Ours trains on a coarse grid, so the adaptive rivals train at loose tolerances.
    peers = {
        "FFJORD: dopri5 at 0.01, direct gradients": (partial(ours, Solver("dopri5", tolerance=1e-2), 0), 1),
        "zuko's CNF at 0.001": (partial(theirs, 1e-3), 1),
        "zuko's CNF at 0.01": (partial(theirs, 1e-2), 1),
    }
    yield Contest(f"A regularised flow to {goal} bits/dim", partial(ours, Solver("rk4"), 0.01), peers, 2, False)
