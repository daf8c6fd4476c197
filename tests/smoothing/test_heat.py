import copy
import math
from functools import partial

import lightning
import pytest
import torch
from scipy import integrate, stats
from torch import nn

from uq_lightning import InputError
from uq_lightning.smoothing import HeatLoss, radius_estimate
from uq_lightning.smoothing.heat import squared_gradient
from uq_lightning.training import HeatModule

K, SIGMA = 3, 0.5
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
published = partial(HeatLoss, fit="logits", factor=0.25, noisy=0.0)


class Wave(nn.Module):
    def __init__(self):
        super().__init__()
        self.amplitude = nn.Parameter(torch.ones((), dtype=torch.float64))

    def forward(self, x):
        return self.amplitude * (K * x).sin()


def amplitude_after(loss, points=64):
    """Each implicit step solved exactly: the loss is quadratic in the amplitude, so its slope at 0 and 1 suffices."""
    x, teacher = torch.arange(points, dtype=torch.float64)[:, None] * 2 * math.pi / points, Wave()
    for stage in loss.stages():
        student, slopes = copy.deepcopy(teacher), []
        for amplitude in (0.0, 1.0):
            student.amplitude.data.fill_(amplitude + 1e-12)
            slopes += torch.autograd.grad(stage(student, teacher, x)["loss"], student.amplitude)
        teacher.amplitude.data = slopes[0] / (slopes[0] - slopes[1])
    return teacher.amplitude.item()


def test_one_step_damps_a_wave_by_the_known_factor():
    expected = 1 / (1 + 2 * (0.5 * SIGMA**2) * K**2)
    assert amplitude_after(published(SIGMA, factor=0.5, projections=None)) == pytest.approx(expected)
    assert amplitude_after(published(SIGMA, factor=0.5, projections=8, delta=1e-4), 4096) == pytest.approx(
        expected, rel=0.03
    )


def test_many_steps_converge_to_the_gaussian_average_at_first_order():
    errors = [
        amplitude_after(published(SIGMA, steps=n, projections=None)) - math.exp(-((SIGMA * K) ** 2) / 2)
        for n in (40, 80)
    ]
    assert abs(errors[1]) < 0.003
    assert errors[0] / errors[1] == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize("steps", [1, 5])
def test_a_noisy_student_alone_also_gives_the_gaussian_average(steps):
    found = amplitude_after(published(SIGMA, factor=0, noisy=1, steps=steps), 100_000)
    assert found == pytest.approx(math.exp(-((SIGMA * K) ** 2) / 2), abs=0.015)


def test_rising_noise_adds_the_variances_of_its_steps():
    found = amplitude_after(published(SIGMA, factor=0, noisy=1, steps=2, rising=True), 100_000)
    assert found == pytest.approx(math.exp(-((SIGMA / 2) ** 2 + SIGMA**2) * K**2 / 2), abs=0.015)


def test_consistency_against_its_closed_forms():
    # The logits are the noisy points. Near a tie, the divergence is (a − b)² / 32 for the copies' log-odds a and b.
    points, same = torch.zeros(200_000, 2, dtype=torch.float64), nn.Identity()
    found = HeatLoss(0.01, noisy=1, consistency=7)(same, same, points)
    assert found["consistency"] == pytest.approx(4 * 0.01**2 / 32, rel=0.01)
    assert found["loss"] == pytest.approx(found["fit"] + 7 * found["consistency"])

    def weighted(a, b):  # with wide noise, the divergence's direction matters
        copies = [stats.logistic.cdf([each, -each]) for each in (a, b)]
        divergence = sum(stats.entropy(sum(copies) / 2, each) for each in copies) / 2
        return divergence * stats.norm.pdf([a, b], 0, 2 * math.sqrt(2)).prod()

    grid = torch.linspace(-12, 12, 17).tolist()
    expected = integrate.trapezoid(integrate.trapezoid([[weighted(a, b) for a in grid] for b in grid], grid), grid)
    assert HeatLoss(2, noisy=1, consistency=1)(same, same, points)["consistency"] == pytest.approx(expected, rel=0.02)


def fitted(loss):
    teacher = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(4, 2))
    module = HeatModule(teacher, partial(torch.optim.SGD, lr=1), lambda *_: 1.0, loss)
    lightning.Trainer(max_steps=2, **QUIET).fit(module, torch.utils.data.DataLoader(torch.rand(2, 1, 2, 2)))
    return teacher[2].bias - module.network[2].bias, module.history[0]


@pytest.mark.parametrize("form", [lambda loss: loss, lambda loss: {"loss": loss, "twice": 2 * loss}])
def test_any_function_is_a_loss(form):
    def mine(student, teacher, images):
        assert torch.equal(teacher(images), teacher(images))  # no dropout
        return form((student(images) - teacher(images)).sum())

    moved, logged = fitted(mine)
    assert moved.tolist() == pytest.approx([2, 2])
    if isinstance(form(0), dict):
        assert logged["train/twice"] == pytest.approx(2 * logged["train/loss"])


@pytest.mark.parametrize("form", [lambda logits: logits, lambda logits: {"fit": logits.sum()}, lambda _: None])
def test_a_loss_of_another_form_is_refused(form):
    with pytest.raises(InputError, match="must be a scalar tensor"):
        fitted(lambda student, _, images: form(student(images)))


def test_projections_match_the_exact_penalty_and_its_gradient():
    network, x = (
        nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3, bias=False)).double(),
        torch.rand(4, 5).double(),
    )
    exact = squared_gradient(network, x, None, 0)[1]
    torch.testing.assert_close(exact, torch.func.vmap(torch.func.jacrev(network))(x).square().sum((1, 2)))
    estimate = squared_gradient(network, x.repeat(4000, 1), 2, 1e-5)[1].view(-1, 4).mean(0)
    torch.testing.assert_close(estimate, exact, rtol=0.05, atol=0)
    ours, theirs = (torch.autograd.grad(value.sum(), network[0].weight)[0] for value in (estimate, exact))
    assert (ours - theirs).norm() < 0.05 * theirs.norm()


def test_dropout_statistics_and_half_precision_do_not_enter_the_difference():
    network = nn.Sequential(nn.BatchNorm1d(5, affine=False), nn.Dropout(), nn.Linear(5, 3))
    with torch.autocast("cpu"):
        values = published(0.1, delta=1e-3)(network, copy.deepcopy(network), torch.rand(8000, 5))
    assert values["squared_gradient"].item() == pytest.approx(network[2].weight.square().sum().item(), rel=0.05)
    assert network[0].num_batches_tracked == 0


@pytest.mark.parametrize(
    ("fit", "expected"),
    [("logits", math.log(3) ** 2 / 2), ("probabilities", 1 / 16), ("divergence", math.log(4 / 3) / 2)],
)
def test_fits(fit, expected):
    uniform = nn.Threshold(math.inf, 0)
    softened = 8 if fit == "divergence" else 1
    found = HeatLoss(0.1, fit, noisy=0)(nn.Identity(), uniform, softened * torch.tensor([[math.log(3), 0]]))["loss"]
    assert found == pytest.approx(softened**2 * expected)


def test_a_temperature_without_the_divergence_is_refused():
    with pytest.raises(ValueError, match="would do nothing"):
        HeatLoss(0.1, "logits", temperature=8)


def test_the_estimate_is_the_distance_for_a_true_gaussian_average_near_its_boundary():
    probability = torch.special.ndtr(torch.tensor([0.01 / SIGMA]))
    assert radius_estimate(torch.stack([1 - probability, probability], 1), SIGMA) == pytest.approx(0.01, rel=1e-3)
