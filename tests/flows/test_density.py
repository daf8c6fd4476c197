"""A flow as a distribution: `log_prob`, `sample` and `paths`, around a user's field too."""

import lightning
import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import uq_lightning as uq
from uq_lightning.flows import MLP, Multiscale, Solver
from uq_lightning.flows.stack import log_density
from uq_lightning.training import FlowMatchingModule, FlowModule

MATRIX = torch.tensor([[0.3, -0.8, 0.1], [0.5, 0.2, 0.0], [-0.2, 0.4, -0.6]])
CENTRE, SCALE = torch.tensor([1e6, 0.0, -3.0]).double(), torch.tensor([1e3, 1e-4, 1.0]).double()


class Linear(nn.Module):
    def __init__(self):
        super().__init__()
        self.matrix = nn.Parameter(MATRIX.clone())

    def forward(self, time, z):
        return z @ self.matrix.T


class Field(nn.Module):
    def __init__(self, size=2):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(size, 16), nn.Tanh(), nn.Linear(16, size))

    def forward(self, time, z):
        return (1 + time.reshape(-1, 1)) * self.layers(z)


def fitted(module, points, steps=1, **options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    trainer = lightning.Trainer(max_steps=steps, enable_model_summary=False, **quiet)
    trainer.fit(module, DataLoader(points, batch_size=32), **options)
    return module


def unchanged(field, points):
    """The model of a field that has only learnt the points' scales."""
    return fitted(FlowModule(field, optimizer=lambda weights: torch.optim.SGD(weights, 0.0)), points).model


def test_log_prob_and_its_gradient_are_a_known_gaussians_in_the_datas_own_units():
    points = CENTRE + SCALE * torch.randn(200, 3).double()
    flow, back = unchanged(Linear(), points), torch.matrix_exp(-MATRIX.double())
    root = points.std(0, correction=0)[:, None] * back
    gaussian = torch.distributions.MultivariateNormal(points.mean(0), root @ root.T)
    new = points[:5].clone().requires_grad_()
    found, expected = flow.log_prob(new), gaussian.log_prob(new)
    torch.testing.assert_close(found.double(), expected, atol=2e-3, rtol=0)
    ours, theirs = (torch.autograd.grad(each.sum(), new)[0] * SCALE for each in (found, expected))
    torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=0)
    assert flow.log_prob(new.detach().numpy()).tolist() == pytest.approx(found.tolist())
    assert not torch.allclose(flow.log_prob(new, exact=False), found, atol=1e-2)
    torch.testing.assert_close(
        flow.sample(4000).std(0).double(), gaussian.covariance_matrix.diagonal().sqrt(), atol=0, rtol=0.05
    )


def test_a_users_own_block_keeps_the_datas_units():
    block, points = uq.flows.ContinuousFlow(Linear()), 3 + 2 * torch.randn(40, 3)
    found, moved = unchanged(block, points).log_prob(points), block(points, Solver(), None)
    torch.testing.assert_close(found, log_density(moved), atol=1e-3, rtol=0)


def test_log_prob_integrates_to_one_in_the_plane():
    flow = unchanged(Field(), torch.randn(200, 2) * torch.tensor([100.0, 0.1]) + 7)
    across, up = 7 + 100 * torch.linspace(-8, 8, 60), 7 + 0.1 * torch.linspace(-8, 8, 60)
    density = flow.log_prob(torch.cartesian_prod(across, up)).detach().exp().view(60, 60)
    assert torch.trapezoid(torch.trapezoid(density, up), across).item() == pytest.approx(1, abs=2e-3)


def test_log_prob_agrees_with_zuko_on_the_same_field():
    zuko = pytest.importorskip("zuko", reason="it comes with the `bench` extra")
    field, points = Field(5), torch.randn(50, 5)
    points = (points - points.mean(0)) / points.std(0, correction=0)
    moved = zuko.transforms.FreeFormJacobianTransform(field, phi=field.parameters(), atol=1e-7, rtol=1e-6)
    theirs = zuko.distributions.NormalizingFlow(moved, zuko.distributions.DiagNormal(torch.zeros(5), torch.ones(5)))
    torch.testing.assert_close(unchanged(field, points).log_prob(points), theirs.log_prob(points), atol=5e-3, rtol=0)


def test_paths_run_from_the_points_to_their_latents():
    points = CENTRE + SCALE * torch.randn(200, 3).double()
    paths = unchanged(Linear(), points).paths(points[:4], frames=5)
    standardised = (points[:4] - points.mean(0)) / points.std(0, correction=0)
    assert paths.shape == (6, 4, 3)
    torch.testing.assert_close(paths[0].double() / SCALE, points[:4] / SCALE, atol=1e-3, rtol=0)
    torch.testing.assert_close(
        paths[-1].double(), standardised @ torch.matrix_exp(MATRIX.double()).T, atol=1e-3, rtol=0
    )


def test_a_multiscale_path_ends_in_the_latent_in_the_layout_of_the_image():
    stack, points = Multiscale(hidden=(4,), blocks=1).build((1, 8, 8)), torch.randn(2, 1, 8, 8)
    for parameter in stack.parameters():
        nn.init.normal_(parameter, std=0.1)
    with torch.no_grad():
        paths, latent = stack.paths(points, Solver(), 2), stack(points, Solver()).end
    assert torch.equal(paths[0], points)
    torch.testing.assert_close(paths[-1].flatten(1).sort().values, latent.sort().values, atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", [FlowModule, FlowMatchingModule])
@pytest.mark.parametrize("is_own", [False, True])
def test_a_flow_made_in_python_saves_and_loads(kind, is_own, tmp_path):
    points = 5 + 20 * torch.randn(64, 2)
    flow = fitted(kind(Field() if is_own else MLP(hidden=(8,)).build((2,))), points, steps=3).model
    flow.save(tmp_path / "flow.pt")
    if is_own:
        with pytest.raises(uq.InputError, match="network=FIELD"):
            uq.load(tmp_path / "flow.pt")
    loaded = uq.load(tmp_path / "flow.pt", **({"network": Field()} if is_own else {}))
    assert torch.equal(loaded.log_prob(points), flow.log_prob(points))
    assert torch.equal(loaded.sample(3), flow.sample(3))


def test_a_flow_trained_with_the_exact_divergence_reports_it():
    points = torch.randn(32, 65)
    module = fitted(FlowModule(Field(65), divergence="exact"), points)
    exact = module.model.log_prob(points[:3], exact=True).detach()
    torch.testing.assert_close(module(points[:3]).float(), -exact / (65 * np.log(2)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("points", [torch.zeros(2), torch.zeros(4, 3), torch.full((4, 2), torch.nan)])
def test_points_of_another_shape_or_with_gaps_are_refused(points):
    with pytest.raises(uq.InputError):
        unchanged(Field(), torch.randn(40, 2)).log_prob(points)
