"""The Predictor contract, and its simplest case."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.link import link_of
from uq_lightning.core.memory import Halving
from uq_lightning.core.runtime import evaluating, full_precision, out_of_autocast, passes_per_batch, upload
from uq_lightning.core.settings import checked, storable
from uq_lightning.data.augmentation import MovesWithImage
from uq_lightning.data.image_set import ImageSet
from uq_lightning.nn.outputs import logits_of, main_output, require_logits

Score = Literal["iqr", "mutual_information", "entropy", "margin"]
VALUES_AT_ONCE = 2**20  # images × draws × classes in one batch, so that memory does not grow with the draws
Draws = Annotated[int, Field(gt=0, le=100_000)]


class Predictor(nn.Module):
    """Images `[B, 3 or 1, H, W]` in [0, 1] to log-probabilities `[B, S, C]`, for S draws.

    It wraps a network that gives logits, or another Predictor. An image's result does not depend on its batch, and
    the network's mode and buffers and the global random streams are left as they were. A network with one logit is a
    binary classifier, and one that gives probabilities is refused. The network runs in its weights' own precision,
    without autocast or TF32.

    Attributes:
        uncertainty: The score by which images are ranked and referred. It may be one of its own `scores`.
        calls_only: Whether it only calls the network and touches no layer, so that a faster copy can stand in.

    Example:
        ```python
        class Mirrored(uq.predictors.Predictor):
            def forward(self, images):
                plain = uq.predictors.OnePass(self.network)
                return torch.cat([plain(images), plain(images.flip(-1))], dim=1)


        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        assert Mirrored(network, uncertainty="margin")(torch.rand(4, 3, 8, 8)).shape == (4, 2, 3)
        ```
    """

    calls_only: ClassVar[bool] = False

    def __init__(self, network: nn.Module, uncertainty: str) -> None:
        super().__init__()
        self.network = network
        self.uncertainty = uncertainty
        self.task = link_of(network)

    def pool(self, draws: Tensor) -> Tensor:
        """Pool draws `[B, S, C]` to `[B, C]`: for a classifier, the logarithm of the mean probability."""
        return self.task.mean(draws)

    def scores(self, draws: Tensor) -> dict[str, Tensor]:
        """Further scores `[B]` of a batch's draws, by name. They join the record's scores, and so `scores.csv`."""
        return {}

    def prepare(self, images: ImageSet) -> None:
        """Fit whatever the predictor still needs on the training split, and keep it as a constructor argument."""

    def _transformed(self, images: Tensor, draws: int, transform: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Run the wrapped network on `transform(images, draw numbers)`, in batches filled across images."""

        def of_passes(passes: Tensor) -> Tensor:
            return self._inner(transform(images[upload(passes // draws, images.device)], passes % draws))

        halving = Halving(passes_per_batch(images.shape[1:], images.device))
        outputs = halving.map(of_passes, torch.arange(len(images) * draws))
        return outputs.unflatten(0, (len(images), draws)).flatten(1, 2)

    def _inner(self, images: Tensor, part: nn.Module | None = None) -> Tensor:
        """Draws `[B, S, C]` from the wrapped network, or from `part`. A graph is kept only if `images` need one."""
        network = self.network if part is None else part
        images = out_of_autocast(images, network)
        with prediction_mode(network, images):
            return as_draws(network, images, network(images))


class FittedPredictor(Predictor, ABC):
    """A Predictor that needs `statistics` of the training images, which a model file stores with its arguments."""

    statistics: tuple[Tensor, ...]

    def fit(self, images: Tensor | ImageSet) -> Self:
        """Record the `statistics`, on images that the network was trained on."""
        self.statistics = self._statistics_of(ImageSet.in_memory(images) if isinstance(images, Tensor) else images)
        return self

    def prepare(self, images: ImageSet) -> None:
        if not self.statistics:
            self.fit(images)

    @abstractmethod
    def _statistics_of(self, images: ImageSet) -> tuple[Tensor, ...]: ...


@contextmanager
def prediction_mode(network: nn.Module, images: Tensor) -> Iterator[None]:
    """Evaluation mode and true float32 inside the block, with gradients only if the images require them."""
    wants_graph = torch.is_grad_enabled() and images.requires_grad
    with evaluating(network), full_precision(images.device), torch.set_grad_enabled(wants_graph):
        yield


def as_draws(network: nn.Module, images: Tensor, given: Any) -> Tensor:
    """Turn the output of a network or a Predictor for these images into draws `[B, S, C]`."""
    task, given = link_of(network), main_output(given)
    has_an_axis_of_draws = isinstance(given, Tensor) and given.ndim == (5 if isinstance(task, MovesWithImage) else 3)
    if has_an_axis_of_draws and any(isinstance(part, Predictor) for part in network.modules()):
        return given
    outputs = task.outputs(given, len(images))
    require_logits(network, images, outputs)
    return task.link(outputs)[:, None]


def as_logits(network: nn.Module, images: Tensor) -> Tensor:
    """One prediction `[B, C]` for each image: a network's logits, or a Predictor's pooled draws."""
    return network.pool(network(images)) if isinstance(network, Predictor) else logits_of(network, images)


@storable
class OnePass(Predictor):
    """One plain pass: S = 1, or one for each member of an ensemble.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        assert uq.predictors.OnePass(network)(torch.rand(4, 3, 8, 8)).shape == (4, 1, 3)
        ```
    """

    calls_only = True

    @checked
    def __init__(self, network: nn.Module, uncertainty: Score = "margin") -> None:
        super().__init__(network, uncertainty)
        if uncertainty not in ("margin", "entropy") and not isinstance(network, Predictor):
            raise InputError(f"One pass has no {uncertainty}: its uncertainty must be 'margin' or 'entropy'.")

    def forward(self, images: Tensor) -> Tensor:
        return self._inner(images)
