"""Predictors whose draws are sampled networks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import derive_seed
from uq_lightning.core.settings import Seed, checked, storable
from uq_lightning.nn.features import after_head, head_of, weighted_layers
from uq_lightning.nn.stochastic import Posterior
from uq_lightning.predictors.base import Draws, Predictor, Score, prediction_mode

_CHANNELWISE = (nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)


class _SampledNetwork(Predictor, ABC):
    """Each draw is one sampled network, shared by all images and fixed by `seed` and the kind of device.

    With `last_layer`, only the last linear layer is sampled, and all the draws cost little more than one pass.
    """

    _LACK: str

    @checked
    def __init__(
        self,
        network: nn.Module,
        draws: Draws = 32,
        last_layer: bool = False,
        uncertainty: Score = "margin",
        seed: Seed = 0,
    ) -> None:
        super().__init__(network, uncertainty)
        self.draws, self.last_layer, self.seed = draws, last_layer, seed
        if last_layer and isinstance(network, Predictor):
            raise InputError("last_layer must wrap a plain network, not an ensemble or another predictor.")
        if not self._layers():
            raise InputError(self._LACK)

    @abstractmethod
    def _is_random(self, layer: nn.Module) -> bool: ...

    @abstractmethod
    def _sample(self, layer: nn.Module, output: Tensor, generator: torch.Generator) -> Tensor:
        """A layer's output in this draw, from its output in evaluation mode."""

    def _layers(self) -> list[nn.Module]:
        parts = weighted_layers(self.network)[-1:] if self.last_layer else [self.network]
        return [layer for part in parts for layer in part.modules() if self._is_random(layer)]

    def forward(self, images: Tensor) -> Tensor:
        run = self._head(images) if self.last_layer else partial(self._inner, images)
        layers, outputs, reached = self._layers(), [], set()

        def sampled(draw: int, number: int, layer: nn.Module, _: object, output: Tensor) -> Tensor:
            reached.add(number)
            generator = torch.Generator(output.device).manual_seed(derive_seed(self.seed, draw, number))
            return self._sample(layer, output, generator)

        for draw in range(self.draws):
            with ExitStack() as hooks:
                for number, layer in enumerate(layers):
                    hooks.enter_context(layer.register_forward_hook(partial(sampled, draw, number)))
                outputs.append(run())
            if not reached:  # as with the dropout of fused attention, which is never called
                raise InputError(self._LACK)
        return torch.cat(outputs, 1)

    def _head(self, images: Tensor) -> Callable[[], Tensor]:
        """Run the network once, and give a function that runs its last layer again."""
        head, inputs = head_of(self.network), []
        with head.register_forward_pre_hook(lambda _, given: inputs.append(given[0]), prepend=True):
            whole = self._inner(images)

        def again() -> Tensor:
            with prediction_mode(head, images):
                return draw_from_head(self, head(inputs[0]))[:, None]

        if isinstance(head, nn.Linear) and inputs and inputs[0].shape == (len(images), head.in_features):
            alone = again()
            if alone.shape == whole.shape and alone.allclose(whole, atol=1e-3, equal_nan=True):
                return again
        raise InputError("Sampling the last layer needs a network whose logits are its last linear layer's output.")


def draw_from_head(predictor: Predictor, given: Tensor) -> Tensor:
    """A draw `[B, C]`, from what the network's last linear layer gave."""
    return predictor.task.link(predictor.task.outputs(after_head(predictor.network)(given), len(given)))


@storable
class MonteCarloDropout(_SampledNetwork):
    """Monte Carlo dropout: each draw is one mask for each of the dropout layers (Gal and Ghahramani 2016).

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), dropout=0.5).build(classes=3, shape=(3, 8, 8))
        assert uq.predictors.MonteCarloDropout(network, draws=8)(torch.rand(4, 3, 8, 8)).shape == (4, 8, 3)
        ```
    """

    _LACK = (
        "There is no dropout to sample, so every draw would be the same. Train or finetune the network with "
        "randomness=dropout, or with randomness=last_layer_dropout."
    )

    def _is_random(self, layer: nn.Module) -> bool:
        return isinstance(layer, (nn.Dropout, *_CHANNELWISE)) and 0 < layer.p < 1

    def _sample(self, layer: nn.Module, output: Tensor, generator: torch.Generator) -> Tensor:
        shape, rate = output.shape[1:], float(layer.p)  # type: ignore[arg-type]
        if isinstance(layer, _CHANNELWISE):
            shape = torch.Size([shape[0], *[1] * (len(shape) - 1)])
        kept = torch.rand(shape, generator=generator, device=output.device) >= rate
        return output * (kept / (1 - rate)).to(output)


@storable
class Variational(_SampledNetwork):
    """Bayes by backprop: each draw samples the weights from their Gaussian posterior (Blundell et al. 2015).

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        uq.nn.GaussianWeights().add_to(network)  # before training
        assert uq.predictors.Variational(network, draws=8)(torch.rand(4, 3, 8, 8)).shape == (4, 8, 3)
        ```
    """

    _LACK = (
        "There are no variational weights to sample. Train or finetune the network with randomness=variational, or "
        "with randomness=last_layer_variational."
    )

    def _is_random(self, layer: nn.Module) -> bool:
        return isinstance(layer, Posterior)

    def _sample(self, layer: nn.Module, output: Tensor, generator: torch.Generator) -> Tensor:
        noise = torch.randn(output.shape, generator=generator, device=output.device)
        return output + layer.std * noise.to(output)  # type: ignore[operator]
