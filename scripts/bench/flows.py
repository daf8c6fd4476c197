"""Time to a trained flow, and to an image's likelihood."""

import math
import time
from dataclasses import dataclass, replace
from functools import partial

import lightning
import torch
from contest import Contest, Seconds
from sklearn.datasets import load_breast_cancer
from torch.utils.data import DataLoader, RandomSampler

import uq_lightning as uq
from uq_lightning.core.runtime import seeded
from uq_lightning.flows import MLP, ContinuousFlow, Dequantisation, Multiscale, Solver
from uq_lightning.flows.continuous import Transport
from uq_lightning.tasks import DensityEstimation
from uq_lightning.training.flow import Likelihood


@dataclass
class Problem:
    """Every side trains one network by Adam, on a cosine of `most_steps`, until `held` has `goal` bits/dim."""

    name: str
    held: torch.Tensor
    train: torch.Tensor
    pixels: Dequantisation | None
    architecture: object
    batch_size: int
    goal: float
    most_steps: int
    between_looks: int = 25

    def network(self):
        network = self.architecture.build(tuple(self.train.shape[1:])).to(self.train.device)
        if network.standardisation:
            DensityEstimation(self.pixels).standardise(network, self.train)
        return network

    def batches(self):
        rows = RandomSampler(self.train, replacement=True, num_samples=self.most_steps * self.batch_size)
        return DataLoader(self.train, self.batch_size, sampler=rows)


class Judge(lightning.Callback):
    """Times the steps alone. Every side is judged by dopri5 at 1e-5, and the last stretch is interpolated."""

    def __init__(self, problem, network):
        self.problem, self.network, self.steps, self.seconds = problem, network, 0, 0.0
        self.curve, self.start = [(0.0, math.inf)], time.perf_counter()

    def is_reached(self):
        self.steps += 1
        if self.steps % self.problem.between_looks == 0:
            held = self.problem.held
            torch.get_device_module(held.device).synchronize()
            self.seconds += time.perf_counter() - self.start
            with torch.no_grad(), seeded(held.device, 0):
                bits = DensityEstimation(self.problem.pixels).solve(self.network, held)[:, 0].mean().item()
            self.curve.append((self.seconds, bits))
            self.start = time.perf_counter()
        return self.curve[-1][1] <= self.problem.goal

    def on_train_start(self, *_):
        self.start = time.perf_counter()

    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop = self.is_reached()

    def seconds_taken(self):
        """For a side that does not get there, all of its time, which is then a lower bound."""
        (earlier, before), (seconds, now) = self.curve[-2:]
        share = (self.problem.goal - now) / (before - now) if now <= self.problem.goal else 0
        return Seconds(seconds - share * (seconds - earlier))


def ours(problem, lr, **settings):
    """The module with its default solver and penalties, under Lightning, whose time counts."""
    network, pixels = problem.network(), problem.pixels
    likelihood = Likelihood(pixels.levels, pixels.alpha) if pixels else Likelihood()
    optimizer, judge = partial(torch.optim.Adam, lr=lr), Judge(problem, network)
    module = uq.training.FlowModule(network, optimizer, likelihood=likelihood, **settings)
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    device = {"accelerator": problem.train.device.type, "devices": 1}
    lightning.Trainer(max_epochs=1, callbacks=[judge], **device, **quiet).fit(module, problem.batches())
    return judge


def ffjord(problem, lr, solver, network=None):
    """A bare loop, without penalties. Our fixed steps have torchdiffeq's arithmetic, and dopri5 is torchdiffeq's."""
    network = network or problem.network()
    optimizer, density = torch.optim.Adam(network.parameters(), lr), DensityEstimation(problem.pixels, solver)
    judge = Judge(problem, network)
    for step, batch in enumerate(problem.batches()):
        optimizer.param_groups[0]["lr"] = lr * uq.training.Cosine()(step, problem.most_steps)
        optimizer.zero_grad()
        density.solve(network, batch)[:, 0].mean().backward()
        optimizer.step()
        if judge.is_reached():
            break
    return judge


def by_zuko(problem, lr, tolerance):
    """Zuko's transform trains each block's field."""
    import zuko

    def forward(block, start, *others):
        if not torch.is_grad_enabled():  # for the judge
            return ContinuousFlow.forward(block, start, *others)

        def field(time, z):
            return block.dynamics(time, z.view(start.shape)).flatten(1)

        settings = {"phi": block.parameters(), "atol": tolerance, "rtol": tolerance, "exact": False}
        end, volume = zuko.transforms.FreeFormJacobianTransform(field, **settings).call_and_ladj(start.flatten(1))
        return Transport(end.view(start.shape), volume, *start.new_zeros(2, len(start)))

    network = problem.network()
    for block in network.modules():
        if isinstance(block, ContinuousFlow):
            block.forward = partial(forward, block)
    return ffjord(problem, lr, Solver(), network)


def split(points, count, device):
    return (
        points[torch.randperm(len(points), generator=torch.Generator().manual_seed(0))].to(device).tensor_split([count])
    )


def digits(device):
    images = torch.from_numpy(uq.data.Digits().read().pixels / 16).float()
    return Problem("the digits", *split(images, 397, device), Dequantisation(17, 0.05), MLP((256, 256)), 64, 2.3, 800)


def table(device):
    """Wolberg, Street and Mangasarian's 30 measurements of 569 breast biopsies, at scales from 0.001 to 1,000."""
    points = torch.from_numpy(load_breast_cancer().data).float()
    return Problem("a table", *split(points, 119, device), None, MLP((128, 128)), 64, -0.95, 400)


def mnist(device, folder):
    images = torch.from_numpy(uq.data.MNIST(folder).read().pixels[:20_000]) / 255
    pixels, network = Dequantisation(256, 1e-6), Multiscale((24, 24), blocks=1)
    return Problem("MNIST", *split(images, 32, device), pixels, network, 8, 2.25, 300)


def training(bench):
    """The rate is FFJORD's best of 0.001, 0.003 and 0.01, and each tolerance is the better of 0.1 and 0.01."""
    heavy = {"kinetic": 0.6, "jacobian": 0.3}  # as in digits_flow, for few points
    problems = [(digits(bench.device), heavy), (table(bench.device), heavy)]
    problems += [(mnist(bench.device, bench.mnist), {})] if bench.mnist else []
    for problem, penalties in problems:
        yield contest(bench.sized(problem, replace(problem, most_steps=2, between_looks=1)), penalties)


def contest(problem, penalties):
    failed = set()

    def seconds(name, side, *settings, **named):
        judge = side(problem, *settings, **named)
        if (best := min(bits for _, bits in judge.curve)) > problem.goal:
            failed.add(f"{name} stops at {best:.2f}.")
        return judge.seconds_taken()

    sides = {
        "zuko": (by_zuko, 3e-3, 0.01),
        "FFJORD on torchdiffeq's dopri5": (ffjord, 3e-3, Solver(tolerance=0.1)),
        "FFJORD on two RK4 steps": (ffjord, 3e-3, Solver("rk4", 0.5)),
    }
    target = 2 if problem.name == "MNIST" else 3
    peers = {name: (partial(seconds, name, *side), target) for name, side in sides.items()}
    work = f"A flow to {problem.goal} bits/dim on {problem.name}"
    own = partial(seconds, "Ours", ours, 3e-3, **penalties)
    return Contest(work, own, peers, 1 if problem.name == "MNIST" else 3, False, lambda: " ".join(sorted(failed)))


def likelihood(bench):
    """A graded grid beside the default solver, with the same noise and probes."""
    steps = () if bench.flow else (f"trainer.max_steps={bench.sized(3000, 2)}",)
    model = uq.load(bench.flow or bench.train("experiment=digits_flow_matching", *steps)[0], bench.device)
    images = model.sample(bench.sized(32, 2))
    bits = {}

    def by(solver):
        model.task = replace(model.task, solver=solver)
        with torch.no_grad():
            bits[solver] = model.log_prob(images) / (images[0].numel() * math.log(2))

    def note():
        return f"The largest difference is {torch.sub(*bits.values()).abs().max():.4f} bits/dim."

    graded, peers = partial(by, Solver("rk4", 1 / 8, power=2)), {"dopri5 at 0.00001": (partial(by, Solver()), 2)}
    yield Contest(f"The likelihood of {len(images)} images on a graded grid", graded, peers, 3, note=note)
