"""Deep ensembles (Lakshminarayanan, Pritzel and Blundell 2017)."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.link import link_of
from uq_lightning.predictors.base import Predictor, Score


class Ensemble(Predictor):
    """An ensemble, whose draws are each member's in turn: one for a network, and all of a Predictor's.

    Networks from different seeds make a deep ensemble (Lakshminarayanan, Pritzel and Blundell 2017).

    Example:
        ```python
        members = [uq.nn.SmallConvNet(widths=(4,)).build(classes=3, shape=(3, 8, 8)) for _ in range(5)]
        assert uq.predictors.Ensemble(members)(torch.rand(4, 3, 8, 8)).shape == (4, 5, 3)
        ```
    """

    network: nn.ModuleList

    def __init__(self, members: Iterable[nn.Module], uncertainty: Score = "margin") -> None:
        super().__init__(nn.ModuleList(members), uncertainty)
        if len(self.network) < 2:
            raise InputError("An ensemble needs two members or more.")
        self.task = link_of(self.network[0])
        if len({type(link_of(member)) for member in self}) > 1:
            raise InputError("An ensemble's members must have the same task.")

    def __iter__(self) -> Iterator[nn.Module]:
        return iter(self.network)

    def pool(self, draws: Tensor) -> Tensor:
        """The mean probability over the members, once each has pooled its own draws."""
        parts = zip(self, draws.chunk(len(self.network), 1), strict=True)
        pooled = [member.pool(own) if isinstance(member, Predictor) else own[:, 0] for member, own in parts]
        return super().pool(torch.stack(pooled, 1))

    def forward(self, images: Tensor) -> Tensor:
        draws = [self._inner(images, member) for member in self]
        if len(shapes := {tuple(each.shape[1:]) for each in draws}) > 1:
            raise InputError(f"An ensemble's members must give equally many draws and classes, not {sorted(shapes)}.")
        return torch.cat(draws, 1)
