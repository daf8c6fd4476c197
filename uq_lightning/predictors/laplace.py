"""A Gaussian around a trained network's last layer (MacKay 1992; Daxberger et al. 2021)."""

import math
from contextlib import ExitStack
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_lightning.core.errors import InputError
from uq_lightning.core.memory import Halving
from uq_lightning.core.runtime import device_of, normal_draw, progress, upload
from uq_lightning.core.settings import Count, Positive, Seed, checked, storable
from uq_lightning.data.gathering import loader, shard
from uq_lightning.data.image_set import ImageSet
from uq_lightning.nn.features import after_head, head_of, weighted_layers
from uq_lightning.predictors.base import Draws, FittedPredictor, Predictor, Score, prediction_mode
from uq_lightning.predictors.sampled import draw_from_head

MOST_UNITS = 8192  # into or out of the last layer: a square matrix of each is decomposed and stored


@runtime_checkable
class HasCurvature(Protocol):
    """A task that knows how much each image tells about the network's outputs."""

    def curvature(self, outputs: Tensor, targets: Tensor | None) -> tuple[Tensor, Tensor]:
        """d and v `[B, C]`, where diag(d) − v vᵀ is each image's Fisher information about its outputs."""


@storable
class LastLayerLaplace(FittedPredictor):
    """Last-layer Laplace approximation: each draw is from N(W, (G ⊗ A + δ I)⁻¹), and all cost about one pass.

    A is the sum of φ φᵀ over the training images' features, with a 1 for the bias, and G the mean of their Fisher
    information about the layer's outputs. `fit` records the `statistics`: both factors' eigenvalues and vectors, and δ.

    Args:
        prior_precision: δ. By default, the one that maximises the marginal likelihood.
        max_images: Of more training images than this, a fixed sample stands for all.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8))
        predictor = uq.predictors.LastLayerLaplace(network, draws=5).fit(torch.rand(32, 3, 8, 8))
        assert predictor(torch.rand(4, 3, 8, 8)).shape == (4, 5, 3)
        ```
    """

    @checked
    def __init__(
        self,
        network: nn.Module,
        draws: Draws = 100,
        prior_precision: Positive | None = None,
        max_images: Count = 20_000,
        uncertainty: Score = "margin",
        seed: Seed = 0,
        statistics: tuple[Tensor, ...] = (),
    ) -> None:
        super().__init__(network, uncertainty)
        self.draws, self.prior_precision, self.max_images = draws, prior_precision, max_images
        self.seed, self.statistics = seed, statistics
        if isinstance(network, Predictor):
            raise InputError("Laplace must wrap a plain network, not an ensemble or another predictor.")
        if max(head_of(network).weight.flatten(1).shape) > MOST_UNITS:
            raise InputError(f"Laplace takes a last layer of up to {MOST_UNITS:,} inputs and outputs.")

    def _statistics_of(self, images: ImageSet) -> tuple[Tensor, ...]:
        pool, device = images.sample(self.max_images), device_of(self.network)
        weights = as_linear(self, pool[[0]].to(device).images)[1]
        information, scatter = (torch.zeros(size, size, dtype=torch.float64) for size in weights.shape)
        halving = Halving()
        with progress("Fitting Laplace", len(pool)) as bar:
            for batch in loader(pool, shard(pool, device, 0, 1), device):
                batch = batch.to(device)
                inputs = halving.map(lambda images: as_linear(self, images)[0], batch.images)
                with prediction_mode(self.network, batch.images):
                    labels = None if pool.labels is None else batch.labels
                    information += self._information(inputs @ weights.T, labels).cpu()
                scatter += (inputs.double().T @ inputs.double()).cpu()
                bar.update(len(inputs))
        (gains, outward), (spreads, inward) = (
            torch.linalg.eigh(each / len(pool)) for each in (information, scatter * len(images))
        )
        gains, spreads = gains.clamp(min=0), spreads.clamp(min=0)
        prior = self.prior_precision or _best_prior(gains.outer(spreads).flatten(), weights.square().sum().item())
        return tuple(each.to(weights.dtype) for each in (gains, outward, spreads, inward, gains.new_tensor(prior)))

    def _information(self, given: Tensor, labels: Tensor | None) -> Tensor:
        """The Fisher information about the last layer's outputs, summed over a batch."""

        def outputs(rows: Tensor) -> Tensor:
            return self.task.outputs(after_head(self.network)(rows), len(rows))

        if not isinstance(self.task, HasCurvature):
            raise InputError("The Laplace approximation needs a curvature, which this task does not give.")
        diagonal, vector = (each.double() for each in self.task.curvature(outputs(given), labels))
        if diagonal.shape == given.shape and not after_head(self.network):
            return diagonal.sum(0).diag() - vector.T @ vector
        with torch.inference_mode(False):
            slopes = torch.autograd.functional.jacobian(lambda rows: outputs(rows).sum(0), given.clone()).double()
        along = torch.einsum("cbo,bc->bo", slopes, vector)
        return torch.einsum("cbo,bc,cbp->op", slopes, diagonal, slopes) - along.T @ along

    def _posterior(self, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        """Both factors' eigenvectors, and the variances `[outputs, inputs]` along their products."""
        if not self.statistics:
            raise InputError("LastLayerLaplace must be fitted on training images before it predicts.")
        gains, outward, spreads, inward, prior = (upload(each, device) for each in self.statistics)
        return outward, inward, 1 / (gains.outer(spreads) + prior)

    def covariance(self, images: Tensor) -> Tensor:
        """The exact posterior covariance `[B, C, C]` of the last layer's outputs."""
        outward, inward, variances = self._posterior(images.device)
        with prediction_mode(self.network, images):
            return outward * ((as_linear(self, images)[0] @ inward).square() @ variances.T)[:, None] @ outward.T

    def forward(self, images: Tensor) -> Tensor:
        outward, inward, variances = self._posterior(images.device)
        (inputs, weights), draws = as_linear(self, images), []
        with prediction_mode(self.network, images):
            centre, turned, spreads = inputs @ weights.T, inputs @ inward, variances.sqrt()
            for draw in range(self.draws):
                change = spreads * normal_draw(spreads.shape, images.device, self.seed, draw)
                draws.append(draw_from_head(self, centre + turned @ change.T @ outward.T))
        return torch.stack(draws, 1)


def _best_prior(curvatures: Tensor, squares: float) -> float:
    """The δ that maximises −δ ‖W‖² − Σ log(1 + λ / δ): where δ ‖W‖² = Σ λ / (λ + δ)."""
    from scipy.optimize import brentq

    def excess(log_prior: float) -> float:
        return math.exp(log_prior) * squares - (curvatures / (curvatures + math.exp(log_prior))).sum().item()

    low, high = np.log([1e-12, 1e12])
    if excess(low) >= 0 or excess(high) <= 0:  # no curvature, or no weights: the draws must not wander
        return math.exp(high)
    return math.exp(brentq(excess, low, high))


def as_linear(predictor: Predictor, images: Tensor) -> tuple[Tensor, Tensor]:
    """The head as one linear layer: its inputs `[B, D]` from one pass, and its weights `[outputs, D]`.

    A bias is one more input. A convolution of 1 × 1 may come before the average over the image. Two heads whose outputs
    are averaged or summed, as a distilled network's are, have their inputs side by side.
    """
    layers = weighted_layers(predictor.network)[-2:]
    heard: dict[nn.Module, Tensor] = {}

    def note(layer: nn.Module, given: tuple[Tensor, ...]) -> None:
        heard.setdefault(layer, given[0])

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(note, prepend=True))
        whole = predictor._inner(images)[:, 0]
    with prediction_mode(predictor.network, images):
        *others, last = (_of_layer(layer, heard.get(layer), len(images)) for layer in layers)
        forms = [last] if last else []
        if last and others and others[0] and len(others[0][1]) == len(last[1]):
            inputs, weights = (torch.cat(pair, 1) for pair in zip(others[0], last, strict=True))
            forms += [(inputs / 2, weights), (inputs, weights)]
        for inputs, weights in forms:
            given = inputs @ weights.T
            alone = draw_from_head(predictor, given) if whole.ndim == 2 else None
            if alone is not None and alone.shape == whole.shape and alone.allclose(whole, atol=1e-3, equal_nan=True):
                return inputs, weights
    raise InputError(
        "Laplace needs outputs that are linear in the last layer's weights, one vector for each image: those of a last "
        "linear layer, of a 1 × 1 convolution and its average, or the mean of two such heads. This network does more "
        "after that layer, as SqueezeNet's ReLU does, or gives a map. predictor=swag takes any network."
    )


def _of_layer(layer: nn.Conv2d | nn.Linear, given: Tensor | None, count: int) -> tuple[Tensor, Tensor] | None:
    if given is None or given.shape[:1] != (count,):
        return None
    weight = layer.weight.detach().flatten(1)
    if isinstance(layer, nn.Conv2d):
        inputs = given.mean((2, 3)) if layer.kernel_size == (1, 1) else given.flatten(1)
    else:
        inputs = given.reshape(count, -1, given.shape[-1]).mean(1)
    if inputs.shape[1] != weight.shape[1]:
        return None
    if layer.bias is None:
        return inputs, weight
    return F.pad(inputs, (0, 1), value=1), torch.cat([weight, layer.bias.detach()[:, None]], 1)
