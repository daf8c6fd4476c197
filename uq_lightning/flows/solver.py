"""ODE solves that count their work and stop when they run away."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from uq_lightning.errors import InputError
from uq_lightning.settings import Count, Positive, settings, storable

State = tuple[Tensor, ...]

_ADVICE = "Any checkpoint written before it is kept. Try a lower optimizer.lr or larger penalties."


@dataclass
class Meter:
    """Counts evaluations of the dynamics, including those that an adjoint makes later, in the backward pass."""

    evaluations: int = 0


@storable
@settings
class Solver:
    """One of torchdiffeq's methods.

    Attributes:
        step: Of the fixed-step methods, on a path of length 1.
        tolerance: Of the adaptive methods, relative and absolute.
        adjoint: Get gradients from a second solve, backwards, whose memory does not grow with the steps.
        max_steps: One solve that tries more steps than this is stopped.

    Example:
        ```python
        coarse, accurate = uq.flows.Solver("rk4", step=0.25), uq.flows.Solver("dopri5", tolerance=1e-5)
        flow = uq.flows.MLP(hidden=(16,)).build(shape=(2,))
        points = flow.inverse(flow(torch.randn(4, 2), coarse).end, accurate)
        ```
    """

    method: Literal["euler", "midpoint", "rk4", "bosh3", "dopri5", "dopri8"] = "dopri5"
    step: Annotated[float, Field(gt=0, le=1)] = 0.25
    tolerance: Positive = 1e-5
    adjoint: bool = False
    max_steps: Count = 1000

    def __call__(
        self,
        dynamics: Callable[[Tensor, State], State],
        start: State,
        times: Sequence[float],
        parameters: Sequence[Tensor],
        meter: Meter,
    ) -> State:
        """Each part of the state at each of `times`. Only the first two parts steer an adaptive step."""
        import torchdiffeq

        fixed = self.method in ("euler", "midpoint", "rk4")
        options: dict[str, Any] = {"step_size": self.step} if fixed else {"norm": _error_norm}
        given = {"method": self.method, "rtol": self.tolerance, "atol": self.tolerance, "options": options}
        problem = _Watched(dynamics, meter, self.max_steps), start, start[0].new_tensor(times)
        if self.adjoint and torch.is_grad_enabled():
            states = torchdiffeq.odeint_adjoint(*problem, adjoint_params=tuple(parameters), **given)
        else:
            states = torchdiffeq.odeint(*problem, **given)
        if not all(part[-1].isfinite().all() for part in states):
            raise InputError(f"An ODE solve diverged. {_ADVICE}")
        return states


def _error_norm(parts: State) -> Tensor:
    """The penalties ride along, so that a flow takes the same steps whether or not they are wanted."""
    return torch.stack([part.square().mean().sqrt() for part in parts[:2]]).max()


class _Watched:
    """Dynamics with the hooks that torchdiffeq calls before each step. Its own guards are bare assertions."""

    def __init__(self, dynamics: Callable[[Tensor, State], State], meter: Meter, max_steps: int) -> None:
        self.dynamics, self.meter, self.max_steps = dynamics, meter, max_steps
        self.steps = {"forward": 0, "backward": 0}

    def __call__(self, time: Tensor, state: State) -> State:
        self.meter.evaluations += 1
        return self.dynamics(time, state)

    def callback_step(self, time: Tensor, state: State, step: Tensor) -> None:
        self._check("forward", state, step)

    def callback_step_adjoint(self, time: Tensor, state: State, step: Tensor) -> None:
        self._check("backward", state, step)

    def _check(self, direction: str, state: State, step: Tensor) -> None:
        self.steps[direction] += 1
        if not (step.abs() > 1e-12 and all(part.isfinite().all() for part in state)):
            raise InputError(f"A {direction} ODE solve diverged. {_ADVICE}")
        if self.steps[direction] > self.max_steps:
            raise InputError(f"A {direction} ODE solve passed its solver's max_steps of {self.max_steps}. {_ADVICE}")
