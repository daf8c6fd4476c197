"""Training a continuous flow by regression on its velocity."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from uq_lightning.core.settings import Positive
from uq_lightning.flows.matching import matching_loss, only_field
from uq_lightning.training.arguments import save_init_args
from uq_lightning.training.flow_base import ADAM, FlowTraining, Likelihood
from uq_lightning.training.module import Optimizer
from uq_lightning.training.schedules import Cosine, Schedule


class FlowMatchingModule(FlowTraining):
    """Regresses the velocity at (1 − t) x + t n on n − x, for Gaussian n (Lipman et al. 2023).

    A step is one pass, and solves no ODE. The result is the same kind of flow as `FlowModule` trains, which can then
    finetune it. It logs `val/bits_per_dim`.

    Args:
        flow: As for `FlowModule`, with one block. A field of your own gets a time for each point, as `[B, 1, …]`.
        power: The times are uniform numbers to this power. Above 1, more of them lie near the data.

    Example:
        ```python
        flow = uq.flows.ResidualMLP(width=16).build((2,))
        loader = torch.utils.data.DataLoader(torch.randn(64, 2), batch_size=32)
        lightning.Trainer(max_epochs=2).fit(uq.training.FlowMatchingModule(flow), loader)
        ```
    """

    @save_init_args
    def __init__(
        self,
        flow: nn.Module,
        optimizer: Optimizer = ADAM,
        schedule: Schedule = Cosine(),  # noqa: B008 - frozen
        likelihood: Likelihood = Likelihood(),  # noqa: B008 - frozen
        power: Positive = 2.0,
        augmentation: Callable[[Tensor], Tensor] | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(flow, optimizer, schedule, likelihood, augmentation, seed)
        self.power = power
        only_field(self.stack)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        batch = self.read(batch)
        with self.stepping(batch, batch_idx):
            images = self.augmentation(batch.images) if self.augmentation else batch.images
            points, _ = self.density.points(images, torch.rand_like)
            loss = matching_loss(self.stack, points, self.power)
        self.log_step(loss=loss)
        return loss

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.record(batch, dataloader_idx)
