"""A pretrained timm network as a source of features, under a linear head."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import settings, storable
from uq_lightning.nn.architectures import Architecture, Network, Shape, Timm
from uq_lightning.nn.heads import Head
from uq_lightning.nn.patches import size_of

Statistic = Literal["mean", "std", "max"]


@storable
@settings
class Backbone(Architecture):
    """Any network of timm's registry. Its features are its own pooled output, and statistics of its patches.

    Attributes:
        weights: A local file that takes the place of the published weights, such as RETFound's.
        depths: After which blocks or stages the patches are pooled, as shares of them all.
        statistics: Over the patches, at each depth. The deviation notices a few unusual patches, as lesions are.
        disc: Use only the patches inside the inscribed circle. A plain vision transformer then skips the others.
        ordinal: Whether the head gives one score, which cut points divide into grades. `model=probe` sets it for
            ordered classes.

    Example:
        ```python
        network = uq.nn.Backbone("test_vit", pretrained=False, disc=True).build(classes=5, shape=(3, 64, 64))
        assert uq.nn.features(network, torch.rand(2, 3, 64, 64)).shape == (2, 64 + 3 * 2 * 64)
        ```
    """

    name: str = "vit_small_patch14_dinov2.lvd142m"
    pretrained: bool = True
    weights: Path | None = None
    depths: tuple[Annotated[float, Field(gt=0, le=1)], ...] = (0.67, 0.83, 1.0)
    statistics: Annotated[tuple[Statistic, ...], Field(min_length=1)] = ("mean", "std")
    disc: bool = False
    ordinal: bool = False

    def _create(self, classes: int, shape: Shape, fetch: bool) -> Network:
        """Build the probe. Any local `weights` are loaded afterwards, by `model=probe`."""
        published = Timm(self.name, self.pretrained and not self.weights)
        with self.failing_at(shape):
            plain = published._create(0, shape, fetch)
            trunk = Trunk(plain.body, self.depths, self.statistics, self.disc).eval()
            with torch.no_grad():
                size = trunk(torch.zeros(1, 3, *shape[1:])).shape[1]
        body = Probe(trunk, Head(size, classes, ordinal=self.ordinal))
        return Network(body, plain.mean.flatten().tolist(), plain.std.flatten().tolist())

    @contextmanager
    def failing_at(self, shape: Shape) -> Iterator[None]:
        """Turn timm's errors in a trial pass inside the block into a refusal of this image size."""
        try:
            yield
        except (AssertionError, RuntimeError) as error:
            raise InputError(
                f"{self.name} fails at {size_of(shape)} px; check preprocessing.size. ({error})"
            ) from error


class Trunk(nn.Module):
    """A timm backbone with pooling, from normalised images to features `[B, D]`."""

    def __init__(self, timm: Any, depths: tuple[float, ...], statistics: tuple[Statistic, ...], disc: bool) -> None:
        from timm.models import Hiera, VisionTransformer
        from timm.models.hieradet_sam2 import HieraDet

        super().__init__()
        self.timm, self.statistics, self.disc = timm, statistics, disc
        # Not every family can give its inner maps. Those that cannot have their own output alone.
        stages = len(getattr(timm, "feature_info", ())) if hasattr(timm, "forward_intermediates") else 0
        self.stages = sorted({max(round(depth * stages), 1) - 1 for depth in depths}) if stages else []
        self.norm = not isinstance(timm, Hiera | HieraDet)  # which have no last norm layer for their maps
        self.skips_patches = disc and type(timm) is VisionTransformer and bool(self.stages)
        if self.skips_patches:
            timm.patch_drop = _KeepDisc(timm.num_prefix_tokens, timm.patch_embed.grid_size)

    def forward(self, images: Tensor) -> Tensor:
        own, maps = self.maps(images)
        return self.pooled(own, [patches for patches, _ in maps])

    def maps(self, images: Tensor) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """The network's own output; and for each depth its patches `[B, N, C]`, with their places `[H, W]`."""
        if not self.stages:
            return self.timm(images), []
        if self.skips_patches:
            last, tokens = self.timm.forward_intermediates(images, indices=self.stages, norm=True, output_fmt="NLC")
            return self.timm.forward_head(last, pre_logits=True), [(each, self.timm.patch_drop.mask) for each in tokens]
        last, grids = self.timm.forward_intermediates(images, indices=self.stages, norm=self.norm)
        maps = []
        for grid in grids:
            mask = _disc(*grid.shape[2:]) if self.disc else np.ones(grid.shape[2:], bool)
            patches = grid.flatten(2).transpose(1, 2)
            maps.append((patches[:, np.flatnonzero(mask).tolist()] if self.disc else patches, torch.tensor(mask)))
        return self.timm.forward_head(last, pre_logits=True), maps

    def pooled(self, own: Tensor, patches: list[Tensor]) -> Tensor:
        parts = [_STATISTICS[name](each.float()) for each in patches for name in self.statistics]
        return torch.cat([own.float().flatten(1), *parts], 1)

    def blocks(self) -> list[nn.Module]:
        """The network's blocks or stages, from first to last."""
        stages = getattr(self.timm, "feature_info", ())
        names = dict.fromkeys(stage["module"] for stage in stages)
        if not names:
            raise InputError(
                f"timm does not list the blocks of {type(self.timm).__name__}, so none can be trained alone."
            )
        return [self.timm.get_submodule(name) for name in names]


_STATISTICS = {
    "mean": lambda patches: patches.mean(1),
    "max": lambda patches: patches.amax(1),
    # Not `std`, whose gradient is NaN for a channel that is constant.
    "std": lambda patches: ((patches - patches.mean(1, keepdim=True)).square().mean(1) + 1e-12).sqrt(),
}


class Probe(nn.Module):
    """A trunk and a head. Whatever is frozen also stays in evaluation mode, so that its norm layers keep still."""

    def __init__(self, trunk: Trunk, head: nn.Module) -> None:
        super().__init__()
        self.trunk = trunk
        self.head: Any = head

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.trunk(images))

    def train_only_last(self, count: int) -> None:
        """Freeze the trunk but for its last `count` blocks."""
        blocks = self.trunk.blocks()
        if count > len(blocks):
            raise InputError(f"model.blocks={count} is more than the {len(blocks)} that this backbone has.")
        self.trunk.requires_grad_(False)
        for block in blocks[len(blocks) - count :]:
            block.requires_grad_()
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.trunk.modules():
            weights = list(layer.parameters())
            if weights and not any(weight.requires_grad for weight in weights):
                layer.eval()
        return self


class _KeepDisc(nn.Module):
    """Drops a vision transformer's patches outside the disc. As `patch_drop`, it runs after positions are added."""

    def __init__(self, prefix: int, grid: tuple[int, int]) -> None:
        super().__init__()
        self.mask = torch.tensor(_disc(*grid))
        self.kept = torch.cat([torch.arange(prefix), prefix + self.mask.flatten().nonzero()[:, 0]])

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, self.kept]


def _disc(height: int, width: int) -> np.ndarray:
    """The cells whose centre lies in the inscribed circle."""
    down, across = ((np.arange(count) + 0.5) / count * 2 - 1 for count in (height, width))
    return np.hypot(down[:, None], across) <= 1
