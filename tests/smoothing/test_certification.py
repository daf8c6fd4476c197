import numpy as np
import pytest
import torch
from scipy import integrate, stats
from torch import nn

from uq_lightning import InputError
from uq_lightning.predictors import NoiseAverage
from uq_lightning.smoothing import certify, certify_staged, pgd, predict
from uq_lightning.smoothing.certification import ceiling
from uq_lightning.smoothing.stages import looks, votes_needed


class Halves(nn.Module):
    """Class 0 where the first pixel is above a half, so the true radius is that pixel's distance from a half."""

    def forward(self, images):
        first = images.flatten(1)[:, 0] - 0.5
        return torch.stack([first, -first], 1)


def at(*distances):
    """Points, which unlike images may lie anywhere."""
    return 0.5 + torch.tensor(distances).view(-1, 1)


def test_a_linear_classifiers_radius_is_approached_from_below():
    classes, radii = certify(Halves(), at(0.1, -0.3, 0.0), sigma=0.25)
    assert classes.tolist() == [0, 1, -1]
    assert 0.094 < radii[0] < 0.1
    assert 0.294 < radii[1] < 0.3
    assert radii[2] == 0


@pytest.mark.parametrize("brightest", [2.0, 16.0, 255.0])
def test_a_radius_is_never_given_in_other_units_than_pixels(brightest):
    with pytest.raises(InputError, match=r"Pixels must be in \[0, 1\]"):
        certify(Halves(), torch.full((1, 1, 2, 2), brightest), sigma=0.25)


def test_the_ceiling_is_the_talks_largest_radius():
    assert certify(Halves(), at(9.0), 0.25, draws=1000)[1].item() == pytest.approx(0.6158, abs=1e-4)
    assert ceiling(0.25, 1000, 0.001) == pytest.approx(0.6158, abs=1e-4)


def test_fixed_draws_fail_at_most_alpha_of_the_time_and_not_much_less():
    _, radii = certify(Halves(), at(*[0.2] * 2000), 0.25, draws=1000, alpha=0.1)
    assert 0.07 < (radii > 0.2).float().mean() < 0.1 + 2 * np.sqrt(0.1 * 0.9 / 2000)


def test_stages_fail_at_most_alpha_of_the_time():
    # The worst case: a grid radius just above the true one, so that every look is another chance to pass it.
    _, radii, _ = certify_staged(Halves(), at(*[0.2] * 1000), 0.25, [0.2001], draws=6400, alpha=0.1)
    assert 0.07 < (radii > 0.2).float().mean() < 0.1 + 2 * np.sqrt(0.1 * 0.9 / 1000)


def test_more_radii_are_no_more_chances_to_fail():
    _, radii, _ = certify_staged(Halves(), at(*[0.2] * 500), 0.25, np.linspace(0.2, 0.23, 20).tolist(), 1000, alpha=0.1)
    assert 0.05 < (radii > 0.2).float().mean() < 0.1 + 2 * np.sqrt(0.1 * 0.9 / 500)


@pytest.mark.parametrize("probability", [0.5, 0.977, 0.99865])
def test_the_looks_together_spend_nearly_all_of_alpha_and_no_more(probability):
    steps, runs = np.diff(looks(100_000), prepend=0), 100_000
    votes = np.random.default_rng(0).binomial(steps, probability, (runs, len(steps))).cumsum(1)
    passed = (votes >= votes_needed(probability, 100_000, 0.05)).any(1).mean()
    assert 0.04 < passed < 0.05 + 3 * np.sqrt(0.05 / runs)


def test_a_staged_radius_is_the_largest_that_is_asked_and_holds():
    images, grid = at(0.05, 0.4, -0.2, 0.0, 0.4), [0.7, 0.1, 0.3]
    classes, radii, passes = certify_staged(Halves(), images, 0.25, grid, labels=[0, 0, 1, 0, 1])
    assert classes.tolist() == [0, 0, 1, -1, 0]
    assert radii.tolist() == pytest.approx([0, 0.3, 0.1, 0, 0])
    assert (radii.double() > torch.tensor([0, 0.3, 0.1, 0, 0], dtype=torch.float64)).tolist() == (classes >= 0).tolist()
    assert certify_staged(Halves(), images[2:3], 0.25, grid, positions=[2])[2] == passes[2]


def test_stages_agree_with_fixed_draws_at_a_fraction_of_the_passes():
    images, grid = at(*np.linspace(0.01, 0.9, 40).tolist()), torch.tensor([0.25, 0.5, 5.0])
    _, fixed = certify(Halves(), images, 0.25)
    _, staged, passes = certify_staged(Halves(), images, 0.25, grid.tolist())
    assert ((staged[:, None] >= grid).sum(0) - (fixed[:, None] >= grid).sum(0)).abs().max() <= 1
    assert passes.float().mean() < 100_000 / 8


@pytest.mark.parametrize("draws", [50, 400, 5000])
def test_stages_reach_the_ceiling_of_fixed_draws(draws):
    most = 0.25 * stats.norm.ppf(0.001 ** (1 / draws))
    assert certify_staged(Halves(), at(9.0), 0.25, [most - 1e-6], draws)[1].item() == pytest.approx(most - 1e-6)


def test_top_k_against_the_exact_probability():
    # The logits are the noisy pixels. Class 0 misses the top two only when both others beat it.
    def beaten(noise):
        return stats.norm.pdf(noise) * stats.norm.sf(noise + 0.4) * stats.norm.sf(noise + 1.2)

    truth = 0.25 * (stats.norm.ppf(1 - integrate.quad(beaten, -9, 9)[0]) - stats.norm.ppf(2 / 3))
    classes, radii = certify(nn.Flatten(), torch.tensor([[[[0.6, 0.5, 0.3]]]]), 0.25, top=2)
    assert classes.tolist() == [[0, 1]]
    assert truth - 0.01 < radii[0, 0] < truth
    assert certify(nn.Flatten(), torch.zeros(1, 1, 1, 3), 0.25, top=2)[0].tolist() == [[-1, -1]]


def test_prediction_abstains_at_the_boundary_but_for_alpha():
    assert predict(Halves(), at(0.1, -0.1), 0.25).tolist() == [0, 1]
    assert 0.06 < (predict(Halves(), at(*[0.0] * 1000), 0.25, alpha=0.1) != -1).float().mean() < 0.12


def test_batches_are_bounded_and_nothing_is_disturbed():
    network, sizes = nn.Sequential(nn.BatchNorm1d(1), nn.Dropout(), Halves()), []
    network.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    stream, images = torch.get_rng_state(), at(0.1, 0.2, 0.3)
    _, radii = certify(network, images, 0.25, draws=20_000)
    assert max(sizes) <= 1024
    assert sum(sizes) == 3 * 20_100
    assert certify(network, images[2:], 0.25, draws=20_000, positions=[2])[1] == radii[2]
    assert network.training
    assert network[0].num_batches_tracked == 0
    assert torch.equal(stream, torch.get_rng_state())


@pytest.mark.parametrize("setting", [{"sigma": 0}, {"alpha": 1}, {"draws": 0}, {"top": 2}])
def test_settings_out_of_range_are_refused_by_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        certify(Halves(), at(0.1), **{"sigma": 0.25} | setting)


def test_nan_is_never_certified():
    with pytest.raises(InputError, match="NaN"):
        certify(Halves(), at(torch.nan), 0.25)


def test_no_attack_succeeds_inside_a_certified_radius_though_it_does_outside():
    network = nn.Sequential(nn.Flatten(), nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 3))
    images = 0.2 + 0.6 * torch.rand(150, 1, 2, 2)
    with torch.no_grad():
        network[1].weight *= 8
        network[1].bias -= network[1](torch.full((4,), 0.5))
        network[3].weight *= 30
    classes, radii = certify(network, images, 0.1, draws=2000)
    images, classes, radii = (tensor[classes >= 0] for tensor in (images, classes, radii))

    def broken(scale):
        attacked = pgd(NoiseAverage(network, 0.1, draws=64), images, classes, scale * radii, steps=10)
        votes = predict(network, attacked, 0.1, draws=5000, seed=1)
        return ((votes != classes) & (votes >= 0)).float().mean()

    assert len(images) > 100
    assert broken(1) == 0
    assert broken(2.5) > 0.5


@pytest.mark.gpu
def test_on_a_gpu():
    assert 0.29 < certify(Halves(), at(0.3).cuda(), 0.25)[1].item() < 0.3
