"""Flow matching gives the same kind of flow as maximum likelihood does."""

import math

import numpy as np
import pytest
import torch
from support import metrics, run

import uq_lightning as uq
from uq_lightning.core.settings import describe, rebuild
from uq_lightning.flows import FeatureFlow, ResidualMLP, Solver, UNet
from uq_lightning.flows.matching import matching_loss
from uq_lightning.flows.stack import log_density

ACCURATE = Solver(tolerance=1e-7)


def gaussian_flow(mean, spread):
    flow = ResidualMLP(4, 1).build((2,))
    flow.last[0].dynamics.last.bias.data = torch.cat([mean, 5 * torch.atanh(spread.log() / 5)])
    return flow


def test_a_gate_with_a_constant_estimate_is_that_gaussian():
    mean, spread, points = torch.tensor([1.0, -2.0]), torch.tensor([0.1, 3.0]), torch.randn(9, 2)
    flow = gaussian_flow(mean, spread)
    flow.standardisation.fit_once(torch.tensor([[1.0, -4.0], [5.0, 4.0]]))
    flow.standardisation.fit_once(points)  # changes nothing
    truth = torch.distributions.Normal(
        torch.tensor([3.0, 0]) + torch.tensor([2, 4]) * mean, torch.tensor([2, 4]) * spread
    )
    points = truth.sample((9,))
    with torch.no_grad():
        moved = flow(points, ACCURATE, None)
        torch.testing.assert_close(log_density(moved), truth.log_prob(points).sum(1), atol=1e-3, rtol=0)
        torch.testing.assert_close(flow.inverse(moved.end, ACCURATE), points, atol=1e-3, rtol=0)


def test_the_loss_at_its_minimum_is_the_closed_form():
    """For N(μ, σ²) and uniform times, it is ∫ σ² / ((1 − t)² σ² + t²) dt = σ π / 2."""
    mean, spread = torch.tensor([1.0, -2.0]), torch.tensor([0.5, 2.0])
    points = mean + spread * torch.randn(100_000, 2)
    least = matching_loss(gaussian_flow(mean, spread), points, power=1).item()
    assert least == pytest.approx(spread.mean().item() * math.pi / 2, rel=0.015)
    assert matching_loss(gaussian_flow(mean, 2 * spread), points, power=1) > 1.1 * least


@pytest.mark.parametrize("architecture", [ResidualMLP(8, 2, dropout=0.5), UNet((4, 4))])
def test_a_field_in_training_is_one_function_of_each_point(architecture):
    block, points, times = architecture.build((1, 4, 4)).last[0], torch.randn(3, 1, 4, 4), torch.rand(3)
    field = block.velocity
    for weight in block.parameters():
        weight.data.normal_(0, 0.3)
    alone = torch.cat([field(time, point[None]) for time, point in zip(times, points, strict=True)])
    torch.testing.assert_close(field(times[0], points)[0], alone[0])
    torch.testing.assert_close(block.dynamics.eval()(times.view(3, 1, 1, 1), points), alone)


def test_matching_then_finetuning_by_likelihood(tmp_path, capsys):
    common = ("callbacks=[]", "evaluations=[density]", "trainer.val_check_interval=1.0")
    small = (
        "experiment=digits_flow_matching",
        "network=flow_residual",
        "network.width=32",
        "network.depth=1",
        "trainer.max_steps=200",
    )
    assert run("uq-train", *small, *common, "optimizer.lr=1e-2", f"output_dir={tmp_path}/a") == 0
    assert 1.8 < (bits := metrics(tmp_path / "a")["test/bits_per_dim"]) < 2.7
    assert uq.load(tmp_path / "a").sample(2).shape == (2, 1, 8, 8)
    tuning = ("model=flow", f"checkpoint={tmp_path}/a", "trainer.max_steps=2", "optimizer.lr=1e-6")
    assert run("uq-train", *tuning, *common, f"output_dir={tmp_path}/b") == 0
    assert metrics(tmp_path / "b")["test/bits_per_dim"] == pytest.approx(bits, abs=0.01)
    assert run("uq-train", small[0], "network=flow_multiscale", f"output_dir={tmp_path}/c") == 2
    assert "several blocks" in capsys.readouterr().err


def test_a_flow_on_features_sees_the_gap_between_two_clusters():
    features = torch.randn(1000, 3) / 4 + 3 * (torch.rand(1000, 1).round() * 2 - 1)
    between, check = (
        torch.randn(50, 3) / 4,
        FeatureFlow(shrinkage=0.01, components=1, steps=300).fit_reference(features[200:]),
    )
    check, plain = rebuild(describe(check)), uq.posthoc.FeatureDistance(shrinkage=0.01).fit_reference(features[200:])
    mixed, is_between = torch.cat([features[:200], between]), np.arange(250) >= 200
    areas = [uq.metrics.area_under_roc(each.distance(mixed), is_between) for each in (plain, check)]
    assert areas[0] < 0.5 < 0.8 < areas[1]
    np.testing.assert_allclose(check.distance(between[:1]), check.distance(between)[:1], rtol=1e-4)
