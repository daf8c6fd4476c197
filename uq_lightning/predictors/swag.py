"""A Gaussian over the weights that training passed through at its end (Maddox et al. 2019)."""

import math
from contextlib import ExitStack
from functools import partial
from typing import Annotated, Any, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import derive_seed, device_of, out_of_autocast, upload
from uq_lightning.core.settings import Count, NonNegative, Seed, checked, storable
from uq_lightning.data.image_set import ImageSet
from uq_lightning.nn.snapshots import sampled_weights, snapshots_in
from uq_lightning.predictors.base import Draws, Predictor, Score, as_draws, prediction_mode


@storable
class SWAG(Predictor):
    """Draw s is one network from N(mean, `scale` (diagonal + full covariance) / 2) of the network's `WeightSnapshots`.

    New weights need new norm statistics. `fit` records each draw's, as the `statistics` `[draws, 2, channels]` of
    each norm layer, from `batches` batches of training images. With `scale` 0, every draw is the averaged network.

    Statistics suit only the draws that they were recorded for, so the random numbers are the CPU's on any device, and
    `fit` notes that as `cpu_draws`. Statistics that come without it are taken to be of the present device's own draws.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=2, shape=(3, 8, 8))
        images = torch.rand(32, 3, 8, 8)
        loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images, torch.arange(32) % 2), 4)
        module = uq.training.ClassifierModule(network, randomness=uq.nn.WeightSnapshots(count=3))
        lightning.Trainer(max_epochs=1).fit(module, loader)
        assert uq.predictors.SWAG(network, draws=5).fit(images)(images).shape == (32, 5, 2)
        ```
    """

    @checked
    def __init__(
        self,
        network: nn.Module,
        draws: Draws = 32,
        scale: NonNegative = 1.0,
        batches: Count = 8,
        batch_size: Annotated[int, Field(ge=2)] = 64,
        uncertainty: Score = "margin",
        seed: Seed = 0,
        statistics: tuple[Tensor, ...] = (),
        cpu_draws: bool = False,
    ) -> None:
        super().__init__(network, uncertainty)
        self.draws, self.scale, self.seed = draws, scale, seed
        self.batches, self.batch_size, self.statistics = batches, batch_size, statistics
        self.cpu_draws = cpu_draws or not statistics
        if isinstance(network, Predictor) or snapshots_in(network) is None:
            raise InputError("SWAG needs one network that has snapshots. Train or finetune it with randomness=swag.")

    def _norms(self) -> dict[str, Any]:
        layers = self.network.named_modules()
        return {name: layer for name, layer in layers if isinstance(layer, _BatchNorm) and layer.track_running_stats}

    def weights(self, draw: int) -> dict[str, Tensor]:
        rows: Tensor = snapshots_in(self.network).rows.detach()  # type: ignore[union-attr]
        source = torch.device("cpu") if self.cpu_draws else rows.device
        generator = torch.Generator(source).manual_seed(derive_seed(self.seed, draw))
        each, together = (
            upload(torch.randn(size, generator=generator, device=source), rows.device) for size in rows.shape[::-1]
        )
        deviations = rows - (mean := rows.mean(0))
        step = deviations.square().sum(0).sqrt() * each + together.to(rows) @ deviations
        drawn = mean + math.sqrt(self.scale / 2 / (len(rows) - 1)) * step
        own = sampled_weights(self.network)
        parts = drawn.split([weight.numel() for weight in own.values()])
        return {name: part.view(weight.shape) for (name, weight), part in zip(own.items(), parts, strict=True)}

    def _run(self, images: Tensor, weights: dict[str, Tensor], statistics: list[Tensor]) -> Tensor:
        """The network's own weights and buffers are not touched."""
        for name, (mean, variance) in zip(self._norms(), statistics, strict=True):
            weights = weights | {f"{name}.running_mean": mean, f"{name}.running_var": variance}
        images = out_of_autocast(images, self.network)
        with prediction_mode(self.network, images):
            outputs = torch.func.functional_call(self.network, weights, (images,))
            return as_draws(self.network, images, outputs)

    def fit(self, images: Tensor | ImageSet) -> Self:
        """Record each draw's norm statistics on these training images."""
        pool = ImageSet.in_memory(images) if isinstance(images, Tensor) else images
        norms, device = list(self._norms().values()), device_of(self.network)
        self.cpu_draws = True
        if not norms:
            return self
        order = np.random.default_rng(self.seed).permutation(len(pool))[: self.batches * self.batch_size]
        batches = [
            pool[rows].images.to(device) for rows in np.array_split(order, max(1, len(order) // self.batch_size))
        ]
        sums = [torch.zeros(self.draws, 2, layer.num_features, device=device) for layer in norms]

        def as_in_training(total: Tensor, layer: Any, inputs: tuple[Tensor]) -> None:
            across = [0, *range(2, inputs[0].ndim)]
            variance, mean = torch.var_mean(inputs[0], across, correction=0)
            layer.running_mean.copy_(mean)
            layer.running_var.copy_(variance)
            total += torch.stack([mean, inputs[0].var(across)])

        self._inner(batches[0][:2])  # a check of its outputs may take a pass, which must not count
        for draw in range(self.draws):
            weights = self.weights(draw)
            with ExitStack() as hooks:
                for layer, total in zip(norms, sums, strict=True):
                    hooks.enter_context(layer.register_forward_pre_hook(partial(as_in_training, total[draw])))
                for batch in batches:
                    self._run(batch, weights, [torch.empty_like(total[0]) for total in sums])
        self.statistics = tuple(total.cpu() / len(batches) for total in sums)
        return self

    def prepare(self, images: ImageSet) -> None:
        if not self.statistics:
            self.fit(images)

    def forward(self, images: Tensor) -> Tensor:
        snapshots: Any = snapshots_in(self.network)
        if snapshots.taken < len(snapshots.rows):
            raise InputError("SWAG's snapshots are not all taken: training has not run to its last step.")
        if len(self.statistics) != len(self._norms()):
            raise InputError("SWAG must be fitted on training images before it predicts.")
        statistics = [upload(each, images.device) for each in self.statistics]
        draws = [
            self._run(images, self.weights(draw), [each[draw] for each in statistics]) for draw in range(self.draws)
        ]
        return torch.cat(draws, 1)
