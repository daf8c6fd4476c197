"""Runge-Kutta steps of a fixed length, and their adjoint (Chen et al. 2018).

The arithmetic is torchdiffeq's. Its loop keeps the times on the device and waits for them at every step, and this
one keeps them in Python.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

State = tuple[Tensor, ...]
Dynamics = Callable[[Tensor, State], State]
Rate = Callable[[float, Tensor], Tensor]


def _euler(rate: Rate, time: float, step: float, y: Tensor) -> Tensor:
    return step * rate(time, y)


def _midpoint(rate: Rate, time: float, step: float, y: Tensor) -> Tensor:
    return step * rate(time + step / 2, y + rate(time, y) * (step / 2))


def _three_eighths(rate: Rate, time: float, step: float, y: Tensor) -> Tensor:
    k1 = rate(time, y)
    k2 = rate(time + step / 3, y + step * k1 * (1 / 3))
    k3 = rate(time + 2 * step / 3, y + step * (k2 - k1 * (1 / 3)))
    k4 = rate(time + step, y + step * (k1 - k2 + k3))
    return (k1 + 3 * (k2 + k3) + k4) * step * 0.125


METHODS = {"euler": _euler, "midpoint": _midpoint, "rk4": _three_eighths}


@dataclass(frozen=True)
class FixedSteps:
    """Steps of length `step`, of which the last is cut short where it would pass the end.

    Attributes:
        check: Is given the direction, `forward` or `backward`, and the state at which each solve ends.
    """

    method: str
    step: float
    check: Callable[[str, State], None]

    def count(self, first: float, last: float) -> int:
        return math.ceil(abs(last - first) / self.step - 1e-6)

    def solve(self, dynamics: Dynamics, start: State, first: float, last: float, direction: str = "forward") -> State:
        """The state at time `last`. The parts are joined, so that a step's sums are a few large operations."""
        sizes = [part.numel() for part in start]

        def parts(joined: Tensor) -> State:
            return tuple(each.view(like.shape) for each, like in zip(joined.split(sizes), start, strict=True))

        def rate(time: float, joined: Tensor) -> Tensor:
            return _joined(dynamics(joined.new_full((), time), parts(joined)))

        y, step = _joined(start), math.copysign(self.step, last - first)
        for time, then in pairwise([*(first + number * step for number in range(self.count(first, last))), last]):
            y = y + METHODS[self.method](rate, time, then - time, y)
        self.check(direction, (y,))
        return parts(y)

    def solve_with_adjoint(
        self, dynamics: Dynamics, start: State, first: float, last: float, parameters: Sequence[Tensor]
    ) -> State:
        """As `solve`, but no graph is kept: the gradients come from a second solve, backwards."""
        trained = [each for each in parameters if each.requires_grad]
        return _Adjoint.apply(self, dynamics, first, last, len(start), *start, *trained)


def _joined(state: State) -> Tensor:
    return torch.cat([part.reshape(-1) for part in state])


class _Adjoint(torch.autograd.Function):
    """With a = ∂L/∂y: da/dt = −aᵀ ∂f/∂y, and ∂L/∂θ is the integral of −aᵀ ∂f/∂θ from the end to the start."""

    @staticmethod
    def forward(
        ctx: Any, steps: FixedSteps, dynamics: Dynamics, first: float, last: float, count: int, *tensors: Tensor
    ) -> State:
        end = tuple(part.clone() for part in steps.solve(dynamics, tensors[:count], first, last))
        ctx.problem = steps, dynamics, first, last, count
        ctx.save_for_backward(*end, *tensors[count:])
        return end

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (steps, dynamics, first, last, count), saved = ctx.problem, ctx.saved_tensors
        end, parameters = saved[:count], saved[count:]

        def augmented(time: Tensor, state: State) -> State:
            with torch.enable_grad():
                y = tuple(part.detach().requires_grad_() for part in state[:count])
                rates = dynamics(time, y)
                adjoints = zip(rates, state[count : 2 * count], strict=True)
                pull = torch.stack([-(rate * adjoint).sum() for rate, adjoint in adjoints]).sum()
                products = torch.autograd.grad(pull, (*y, *parameters), materialize_grads=True)
            return (*rates, *products)

        state = (*end, *gradients, *map(torch.zeros_like, parameters))
        return (None,) * 5 + steps.solve(augmented, state, last, first, "backward")[count:]
