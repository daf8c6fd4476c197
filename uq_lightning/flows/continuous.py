"""One block of a continuous normalising flow: dz/dt = f(t, z) from t = 0 to 1."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import evaluating
from uq_lightning.flows.fixed_steps import Dynamics, State
from uq_lightning.flows.solver import Meter, Solver

# Gives Hutchinson's probe, like its argument. None stands for the exact divergence.
Probe = Callable[[Tensor], Tensor] | None


class Transport(NamedTuple):
    """Where points went, and `[B]` integrals along their paths.

    Attributes:
        log_determinant: ∫ div f dt, so that log p(start) = log p(end) + this.
        kinetic: ∫ ½ ‖f‖² dt, per dimension.
        jacobian: ∫ ‖∂f/∂z‖² dt, per dimension.
    """

    end: Tensor
    log_determinant: Tensor
    kinetic: Tensor
    jacobian: Tensor


def rademacher(like: Tensor) -> Tensor:
    """±1, the probe of least variance."""
    return 2 * torch.randint_like(like, 2) - 1


class ContinuousFlow(nn.Module):
    """dz/dt = `dynamics(t, z)` from t = 0 to 1, along which d log p / dt = −div f (Grathwohl et al. 2019).

    `dynamics` must treat each point of a batch on its own. Every solve runs it in evaluation mode, in training too:
    under dropout or a batch's own statistics it would be no single field, and would have no density.

    Example:
        ```python
        class Growth(torch.nn.Module):
            def forward(self, time, z):
                return 0.5 * z


        moved = uq.flows.ContinuousFlow(Growth())(torch.randn(4, 2), uq.flows.Solver())
        assert torch.allclose(moved.log_determinant, torch.tensor(2 * 0.5))
        ```
    """

    def __init__(self, dynamics: nn.Module) -> None:
        super().__init__()
        self.dynamics = dynamics

    def forward(
        self, start: Tensor, solver: Solver, probe: Probe = rademacher, meter: Meter | None = None
    ) -> Transport:
        """One probe ε serves the whole solve, and one product εᵀ ∂f/∂z gives both the divergence and the penalty."""
        if torch.is_inference_mode_enabled():  # which forbids the gradient that the divergence is
            with torch.inference_mode(False), torch.no_grad():
                return self.forward(start.clone(), solver, probe, meter)
        epsilon = probe(start) if probe else None

        def rates(time: Tensor, state: State) -> State:
            training = torch.is_grad_enabled()
            with torch.enable_grad():
                z = state[0] if training and state[0].requires_grad else state[0].detach().requires_grad_()
                velocity = self.velocity(time, z)
                divergence, squares = (
                    _exact(velocity, z, training) if epsilon is None else _probed(velocity, z, epsilon, training)
                )
            if not training:
                velocity = velocity.detach()
            return velocity, divergence, velocity.flatten(1).square().mean(1) / 2, squares / z[0].numel()

        zeros = start.new_zeros(len(start))
        paths = self._solve(solver, rates, (start, zeros, zeros, zeros), (0, 1), meter)
        return Transport(*(path[-1] for path in paths))

    def move(self, start: Tensor, solver: Solver, times: Sequence[float] = (1, 0)) -> Tensor:
        """The points `[T, B, …]` at each of `times`, without the integrals. The default runs the block backwards."""
        return self._solve(solver, lambda time, state: (self.velocity(time, state[0]),), (start,), times, None)[0]

    def velocity(self, time: Tensor, z: Tensor) -> Tensor:
        with evaluating(self.dynamics):  # for an adjoint's calls, which come after the solve
            velocity = self.dynamics(time, z)
        if velocity.shape != z.shape:
            raise InputError(f"A field must give a velocity like z, {list(z.shape)}, and gives {list(velocity.shape)}.")
        return velocity

    def _solve(
        self, solver: Solver, rates: Dynamics, start: State, times: Sequence[float], meter: Meter | None
    ) -> State:
        with evaluating(self.dynamics):  # once, since switching takes longer than a small field does
            return solver(rates, start, times, list(self.parameters()), meter or Meter())


def _probed(velocity: Tensor, z: Tensor, epsilon: Tensor, training: bool) -> tuple[Tensor, Tensor]:
    (product,) = torch.autograd.grad(velocity, z, epsilon, create_graph=training)
    return (product * epsilon).flatten(1).sum(1), product.flatten(1).square().sum(1)


def _exact(velocity: Tensor, z: Tensor, training: bool) -> tuple[Tensor, Tensor]:
    """The same sums over the unit vectors, a few at a time."""
    size, divergence, squares = z[0].numel(), z.new_zeros(len(z)), z.new_zeros(len(z))
    for rows in torch.arange(size, device=z.device).split(max(1, 2**18 // z.numel())):
        units = nn.functional.one_hot(rows, size).to(z).view(-1, 1, *z.shape[1:]).expand(-1, *z.shape)
        (products,) = torch.autograd.grad(velocity, z, units, True, training, is_grads_batched=True)
        divergence = divergence + (products * units).flatten(2).sum((0, 2))
        squares = squares + products.flatten(2).square().sum((0, 2))
    return divergence, squares
