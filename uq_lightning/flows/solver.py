"""ODE solves that count their function evaluations and stop when they diverge."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import Count, Positive, settings, storable
from uq_lightning.flows.fixed_steps import METHODS, Dynamics, FixedSteps, State

_ADVICE = "Any checkpoint written before it is kept. Try a lower optimizer.lr or larger penalties."


@dataclass
class Meter:
    """Counts evaluations of the dynamics, including those that an adjoint makes later, in the backward pass."""

    evaluations: int = 0


@storable
@settings
class Solver:
    """A Runge-Kutta method, under torchdiffeq's name for it.

    Attributes:
        step: Of the fixed-step methods, on a path of length 1.
        tolerance: Of the adaptive methods, relative and absolute.
        adjoint: Get gradients from a second solve, backwards, whose memory does not grow with the steps.
        max_steps: One solve that tries more steps than this is stopped.
        power: The solver steps along s, where t is s to this power. Above 1, its steps are shorter near the data.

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
    power: Count = 1

    @property
    def has_fixed_steps(self) -> bool:
        return self.method in METHODS

    def __call__(
        self,
        dynamics: Dynamics,
        start: State,
        times: Sequence[float],
        parameters: Sequence[Tensor],
        meter: Meter,
    ) -> State:
        """Each part of the state at each of `times`. Only the first two parts steer an adaptive step."""
        if self.power > 1:
            dynamics, times = _warped(dynamics, self.power), [time ** (1 / self.power) for time in times]
        monitored, adjoint = _Monitored(dynamics, meter, self.max_steps), self.adjoint and torch.is_grad_enabled()
        # Each check waits for the device. In training there, the data, the loss and the weights are checked instead.
        is_checked = start[0].is_cpu or not torch.is_grad_enabled()
        if is_checked and not start[0].isfinite().all():
            raise InputError("The points hold a missing (NaN) or infinite value. Leave those rows of the data out.")
        if self.has_fixed_steps and len(times) == 2:
            steps = FixedSteps(self.method, self.step, _require_finite if is_checked else lambda *_: None)
            first, last = times
            monitored.count("forward", steps.count(first, last))
            problem = monitored, start, first, last
            end = steps.solve_with_adjoint(*problem, parameters) if adjoint else steps.solve(*problem)
            return tuple(torch.stack(pair) for pair in zip(start, end, strict=True))

        import torchdiffeq

        options: dict[str, Any] = {"step_size": self.step} if self.has_fixed_steps else {"norm": _error_norm}
        given: dict[str, Any] = {
            "method": self.method,
            "rtol": self.tolerance,
            "atol": self.tolerance,
            "options": options,
        }
        if adjoint:
            given["adjoint_params"] = tuple(parameters)
        odeint = torchdiffeq.odeint_adjoint if adjoint else torchdiffeq.odeint
        states = odeint(monitored, start, start[0].new_tensor(times), **given)
        _require_finite("forward", tuple(part[-1] for part in states))
        return states


def _warped(dynamics: Dynamics, power: int) -> Dynamics:
    return lambda s, state: tuple(power * s ** (power - 1) * rate for rate in dynamics(s**power, state))


def _require_finite(direction: str, state: State, step: Tensor | None = None) -> None:
    if not ((step is None or step.abs() > 1e-12) and all(part.isfinite().all() for part in state)):
        raise InputError(f"A {direction} ODE solve diverged. {_ADVICE}")


def _error_norm(parts: State) -> Tensor:
    """The penalties ride along, so that a flow takes the same steps whether or not they are wanted."""
    return torch.stack([part.square().mean().sqrt() for part in parts[:2]]).max()


class _Monitored:
    """Dynamics with the hooks that torchdiffeq calls before each step. Its own guards are bare assertions."""

    def __init__(self, dynamics: Dynamics, meter: Meter, max_steps: int) -> None:
        self.dynamics, self.meter, self.max_steps = dynamics, meter, max_steps
        self.steps = {"forward": 0, "backward": 0}

    def __call__(self, time: Tensor, state: State) -> State:
        self.meter.evaluations += 1
        return self.dynamics(time, state)

    def callback_step(self, time: Tensor, state: State, step: Tensor) -> None:
        _require_finite("forward", state, step)
        self.count("forward", 1)

    def callback_step_adjoint(self, time: Tensor, state: State, step: Tensor) -> None:
        _require_finite("backward", state, step)
        self.count("backward", 1)

    def count(self, direction: str, steps: int) -> None:
        self.steps[direction] += steps
        if self.steps[direction] > self.max_steps:
            raise InputError(f"A {direction} ODE solve passed its solver's max_steps of {self.max_steps}. {_ADVICE}")
