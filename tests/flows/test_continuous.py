import math
from functools import partial

import pytest
import torch
import torchdiffeq
from torch import nn

from uq_lightning import InputError
from uq_lightning.flows import MLP, ContinuousFlow, Dequantisation, Multiscale, Solver
from uq_lightning.flows.continuous import rademacher
from uq_lightning.flows.solver import Meter
from uq_lightning.flows.stack import Stack, log_density

TIGHT = Solver(tolerance=1e-9)


class Field(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.scale = function, nn.Parameter(torch.ones(()).double())

    def forward(self, time, z):
        return self.scale * self.function(z)


def stirred(stack, spread=0.3):
    """A new flow stands still, which would pass most of these tests."""
    for parameter in stack.parameters():
        nn.init.normal_(parameter, std=spread)
    return stack.double()


def test_a_linear_ode_gives_the_known_gaussian():
    matrix, x = 0.5 * torch.randn(3, 3).double(), torch.randn(5, 3).double()
    moved = Stack((3,), [], [ContinuousFlow(Field(lambda z: z @ matrix.T))])(x, TIGHT, None)
    gaussian = torch.distributions.MultivariateNormal(x.new_zeros(3), (-matrix).matrix_exp() @ (-matrix).matrix_exp().T)
    torch.testing.assert_close(log_density(moved), gaussian.log_prob(x))
    torch.testing.assert_close(moved.jacobian, matrix.square().sum().expand(5) / 3)


@pytest.mark.parametrize("method", ["rk4", "dopri5"])
def test_a_graded_grid_solves_the_same_equation(method):
    stack, x = stirred(MLP(hidden=(8,)).build((3,))), torch.randn(4, 3).double()
    graded = Solver(method, step=1 / 32, tolerance=1e-8, power=2)
    torch.testing.assert_close(stack(x, graded, None), stack(x, TIGHT, None), atol=1e-5, rtol=0)
    torch.testing.assert_close(stack.paths(x, graded, 4), stack.paths(x, TIGHT, 4), atol=1e-3, rtol=0)
    torch.testing.assert_close(stack.inverse(x, graded), stack.inverse(x, TIGHT), atol=1e-5, rtol=0)


def test_kinetic_energy_of_a_steady_expansion():
    x = torch.randn(4, 6).double()
    moved = ContinuousFlow(Field(lambda z: 0.7 * z))(x, TIGHT)
    torch.testing.assert_close(moved.kinetic, 0.7 / 4 * math.expm1(1.4) * x.square().mean(1))


@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("midpoint", 2), ("rk4", 4)])
def test_orders_of_convergence(method, order):
    block, x = ContinuousFlow(Field(lambda z: -(z**2))), torch.ones(1, 1).double()
    errors = [
        abs(block(x, Solver(method, step)).log_determinant.item() + 2 * math.log(2)) for step in (1 / 64, 1 / 128)
    ]
    assert math.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.15)


@torch.no_grad()
def test_a_density_in_the_plane_integrates_to_one():
    axis = torch.linspace(-12, 12, 121).double()
    moved = stirred(MLP((8, 8), blocks=2).build((2,)), 0.45)(torch.cartesian_prod(axis, axis), Solver(), None)
    assert moved.log_determinant.abs().max() > 0.2
    assert log_density(moved).exp().sum() * 0.2**2 == pytest.approx(1, abs=1e-3)


@torch.no_grad()
@pytest.mark.parametrize(
    ("architecture", "shape"), [(MLP((8,), 2), (5,)), (Multiscale((3,)), (3, 16, 16)), (Multiscale((3,)), (1, 28, 28))]
)
def test_forward_then_backward_returns_the_points(architecture, shape):
    stack, x = stirred(architecture.build(shape), 0.1), torch.randn(2, *shape).double()
    latent = stack(x, TIGHT).end
    assert (latent.sort().values - x.flatten(1).sort().values).abs().mean() > 0.01
    torch.testing.assert_close(stack.inverse(latent, TIGHT), x, atol=1e-6, rtol=0)


def test_the_multiscale_log_determinant_is_that_of_the_whole_map():
    stack, x = stirred(Multiscale((3,), 1).build((1, 8, 8))), torch.randn(1, 1, 8, 8).double()
    steps = 1e-4 * torch.eye(64).double().view(64, 1, 8, 8)
    with torch.no_grad():
        ahead, behind = stack(torch.cat([x + steps, x - steps]), TIGHT).end.chunk(2)
        assert stack(x, TIGHT, None).log_determinant.item() == pytest.approx(
            ((ahead - behind) / 2e-4).slogdet()[1].item(), abs=1e-5
        )


@torch.no_grad()
def test_the_estimators_mean_is_the_exact_trace():
    stack, x, solver = stirred(MLP((8,)).build((3,)), 0.6), torch.randn(1, 3).double(), Solver("rk4")
    every_probe = torch.cartesian_prod(*[torch.tensor([-1.0, 1]).double()] * 3)
    probed, exact = stack(x.expand(8, 3), solver, lambda _: every_probe), stack(x, solver, None)
    assert probed.log_determinant.std() > 0.01
    torch.testing.assert_close([part.mean() for part in probed[1:]], [part[0] for part in exact[1:]])
    assert rademacher(torch.empty(10_000)).mean().abs() < 0.04


@pytest.mark.parametrize("probe", [None, torch.ones_like])
def test_adjoint_direct_and_numerical_gradients_agree(probe):
    stack, x = stirred(MLP((6,), 2).build((3,))), torch.randn(4, 3).double()
    weight, meters, gradients = next(stack.parameters()), [Meter(), Meter()], []

    def loss(solver, meter=None):
        moved = stack(x, solver, probe, meter)
        return (moved.kinetic + moved.jacobian - log_density(moved)).mean()

    for adjoint, meter in enumerate(meters):
        gradients.append(
            torch.autograd.grad(loss(Solver(tolerance=1e-9, adjoint=adjoint), meter), list(stack.parameters()))
        )
    torch.testing.assert_close(*gradients, atol=1e-6, rtol=1e-5)
    assert meters[1].evaluations > 1.5 * meters[0].evaluations
    with torch.no_grad():
        ends = [(weight[0, 0].add_(step), loss(TIGHT))[1] for step in (1e-4, -2e-4)]
    assert gradients[0][0][0, 0].item() == pytest.approx((ends[0] - ends[1]).item() / 2e-4, abs=1e-5)


def test_one_vector_jacobian_product_for_each_evaluation(monkeypatch):
    products, meter, grad = [], Meter(), torch.autograd.grad
    monkeypatch.setattr(torch.autograd, "grad", lambda *args, **options: products.append(1) or grad(*args, **options))
    MLP().build((5,))(torch.randn(2, 5), Solver("rk4"), meter=meter)
    assert len(products) == meter.evaluations == 16


@pytest.mark.parametrize(
    ("function", "solver", "message"),
    [
        (lambda z: 10 * z**2, Solver(), "diverged"),
        (lambda z: torch.nan * z, Solver(), "diverged"),
        (lambda z: 1e3 * z**4, Solver("rk4"), "diverged"),
        (lambda z: -1e4 * z, Solver(max_steps=50), "max_steps of 50"),
    ],
)
def test_a_runaway_solve_stops_with_a_message(function, solver, message):
    with pytest.raises(InputError, match=message):
        ContinuousFlow(Field(function))(torch.ones(1, 1).double(), solver)


def test_the_papers_number_of_blocks_and_the_sizes_that_work():
    for shape, blocks in {(1, 28, 28): 10, (3, 32, 32): 14, (3, 64, 64): 18}.items():
        assert sum(isinstance(layer, ContinuousFlow) for layer in Multiscale((2,)).build(shape).modules()) == blocks
    with pytest.raises(InputError, match="even and at least 8"):
        Multiscale().build((3, 27, 27))


@pytest.mark.parametrize("levels", [17, 32, 256])
def test_a_flat_density_costs_the_bit_depth(levels):
    # The logistic density is uniform before the logit; it spends 2α of its mass outside the images' range.
    pixels, images = Dequantisation(levels, 0.05), torch.arange(levels).view(1, 1, 1, -1) / (levels - 1)
    points, volume = pixels(images, 0.01 + 0.98 * torch.rand_like(images))
    nats = (nn.functional.logsigmoid(points) + nn.functional.logsigmoid(-points)).sum() + volume
    assert -nats.item() / levels / math.log(2) == pytest.approx(math.log2(levels / 0.9))
    assert torch.equal(pixels.inverse(points), images)


def test_five_bits_are_the_top_five():
    assert torch.equal(Dequantisation(32).quantise(torch.arange(256) / 255).long(), torch.arange(256) >> 3)


@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize("times", [(0, 1), (1, 0)])
@pytest.mark.parametrize(("method", "step"), [("euler", 0.125), ("midpoint", 0.5), ("rk4", 0.25), ("rk4", 0.3)])
def test_fixed_steps_and_their_gradients_are_torchdiffeqs(method, step, times, adjoint):
    layer, start = nn.Linear(3, 3).double(), (torch.randn(4, 3).double().requires_grad_(), torch.zeros(4).double())
    parameters = list(layer.parameters())

    def rates(time, state):
        velocity = (layer(state[0]) * (1 + time)).tanh()
        return velocity, velocity.square().sum(1)

    def outcome(paths):
        loss = paths[0][-1].sin().sum() + paths[1][-1].square().sum()
        return paths, torch.autograd.grad(loss, [start[0], *parameters])

    odeint = partial(torchdiffeq.odeint_adjoint, adjoint_params=parameters) if adjoint else torchdiffeq.odeint
    theirs = odeint(rates, start, torch.tensor(times).double(), method=method, options={"step_size": step})
    ours = Solver(method, step, adjoint=adjoint)(rates, start, times, parameters, Meter())
    torch.testing.assert_close(outcome(ours), outcome(theirs), atol=1e-12, rtol=0)
