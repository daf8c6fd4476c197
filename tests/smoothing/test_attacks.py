import pytest
import torch
from torch import nn

from uq_lightning.smoothing import Adversarial, FastGradientSign, Noise, SmoothAdv, ddn_distance, pgd, pgd_distance


def linear(scale=1.0):
    """A two-class linear network, images, their classes, and their distances to its boundary."""
    normal, layer, images = torch.randn(16), nn.Linear(16, 2), 0.35 + 0.3 * torch.rand(20, 1, 4, 4)
    normal /= normal.norm()
    layer.load_state_dict(
        {"weight": scale * torch.stack([-normal, normal]), "bias": scale * normal.sum() * torch.tensor([0.5, -0.5])}
    )
    signed = (images.flatten(1) - 0.5) @ normal
    return nn.Sequential(nn.Flatten(), nn.Dropout(), layer), images, (signed > 0).long(), signed.abs()


@pytest.mark.parametrize("scale", [1, 1e4])
@pytest.mark.parametrize("attack", [pgd_distance, ddn_distance])
def test_attacks_find_a_linear_boundary_however_sure_the_network(attack, scale):
    network, images, classes, distances = linear(scale)
    with torch.no_grad():
        found = attack(network, images, classes)
    assert (found >= distances - 1e-6).all()
    assert (found <= 1.02 * distances + 0.002).all()
    assert attack(network, images, 1 - classes).max() == 0
    assert network.training
    assert network[2].weight.grad is None


@pytest.mark.parametrize("attack", [pgd_distance, ddn_distance])
def test_an_unbreakable_network_gives_infinity(attack):
    network, images, classes, _ = linear(0)
    assert attack(network, images, 0 * classes).isinf().all()


def test_a_short_ddn_finds_distances_below_its_last_norm():
    network, images, classes, distances = linear()
    torch.testing.assert_close(ddn_distance(network, images, classes, steps=5), distances, atol=1e-3, rtol=0.05)


def test_pgd_stays_in_its_ball_and_among_images():
    network, images, classes, _ = linear()
    attacked = pgd(network, images, classes, 1.5)
    assert (attacked - images).flatten(1).norm(dim=1).max() <= 1.5 + 1e-5
    assert attacked.min() == 0
    assert attacked.max() == 1


def test_training_perturbations():
    network, images, classes, _ = linear()
    away = (1 - 2 * classes)[:, None] * network[2].weight[1].detach()
    for perturbation in (Adversarial(0.2), SmoothAdv(1e-7, 0.2, draws=3)):
        for progress, radius in ((0.05, 0.1), (0.5, 0.2)):
            shown, labels = perturbation(network, images, classes, progress)
            torch.testing.assert_close(shown[-20:].flatten(1), images.flatten(1) + radius * away)
            assert torch.equal(labels[-20:], classes)
    for perturbation in (Noise(0.3), SmoothAdv(0.3, 1e-7)):
        assert (perturbation(network, images, classes, 0.5)[0] - images).std() == pytest.approx(0.3, rel=0.15)


def test_fgsm_moves_an_image_of_which_a_half_precision_network_is_sure():
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 2))
    network[1].weight.data = torch.tensor([[1.0, -1, 1, -1], [0, 0, 0, 0]])
    network[1].bias.data = torch.tensor([30.0, 0])
    with torch.autocast("cpu", torch.float16):
        shown, _ = FastGradientSign(0.1)(network, torch.full((1, 1, 2, 2), 0.5), torch.tensor([0]), 0.5)
    assert shown[1].flatten().tolist() == pytest.approx([0.4, 0.6, 0.4, 0.6])
