"""A probe for masks: a small head on a frozen backbone's patches."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from uq_lightning.core.errors import InputError
from uq_lightning.nn.architectures import Network, Shape, Timm
from uq_lightning.nn.backbone import Backbone, Probe, Trunk

_WIDTH, _BLOCKS, _DROPOUT = 128, 2, 0.1
_CELLS = 4  # along each side of a patch


def patch_probe(given: Backbone, classes: int, shape: Shape, fetch: bool) -> Network:
    """A backbone whose patches are not pooled, under a head for masks."""
    if given.disc or given.statistics != Backbone().statistics:
        raise InputError("A probe for masks pools no patches, so network.disc and statistics would do nothing.")
    plain = Timm(given.name, given.pretrained and not given.weights).created(shape, fetch, num_classes=0)
    trunk = PatchTrunk(plain.body, given.depths, (), disc=False).eval()
    if not trunk.stages:
        raise InputError(f"timm gives no feature maps for {given.name}, so it cannot make masks.")
    with given.failing_at(shape), torch.no_grad():
        size = trunk(torch.zeros(1, 3, *shape[1:])).shape[1]
    body = Probe(trunk, PatchHead(size, classes))
    return PatchProbe(body, plain.mean.flatten().tolist(), plain.std.flatten().tolist())


class PatchTrunk(Trunk):
    """A backbone from normalised images to its feature maps, joined as `[B, D, h, w]` at the finest size."""

    def forward(self, images: Tensor) -> Tensor:
        maps = self.timm.forward_intermediates(images, indices=self.stages, norm=self.norm, intermediates_only=True)
        size = maps[0].shape[2:]
        return torch.cat(
            [each if each.shape[2:] == size else F.interpolate(each, size, mode="bilinear") for each in maps], 1
        )


class PatchHead(nn.Module):
    """A segmentation head: it standardises patches, mixes neighbours, and gives logits for cells of each patch."""

    centre: Tensor
    scale: Tensor

    def __init__(self, size: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(size, 1, 1))
        self.register_buffer("scale", torch.ones(size, 1, 1))
        self.dropout, self.first = nn.Dropout2d(_DROPOUT), nn.Conv2d(size, _WIDTH, 1)
        self.dropout.takes_features = True  # type: ignore[assignment]
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(_WIDTH, _WIDTH, 5, padding=2, groups=_WIDTH),
                nn.GroupNorm(1, _WIDTH),
                nn.Conv2d(_WIDTH, 2 * _WIDTH, 1),
                nn.GELU(),
                nn.Conv2d(2 * _WIDTH, _WIDTH, 1),
            )
            for _ in range(_BLOCKS)
        )
        self.last = nn.Conv2d(_WIDTH, classes * _CELLS**2, 1)

    def standardise_by(self, mean: Tensor, mean_square: Tensor) -> None:
        """Set the standardisation, from each feature's moments `[D]` over the training patches."""
        self.centre.copy_(mean[:, None, None])
        spread = (mean_square - mean.square()).clamp(min=0).sqrt()[:, None, None]
        self.scale.copy_(spread.clamp(min=1e-2 * spread.mean() + 1e-12))

    def forward(self, patches: Tensor) -> Tensor:
        standardised = torch.addcmul(-self.centre / self.scale, patches, 1 / self.scale)
        hidden = F.gelu(self.first(self.dropout(standardised)))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return F.pixel_shuffle(self.last(F.gelu(hidden)), _CELLS)


class PatchProbe(Network):
    """A segmentation network on a frozen backbone. `cached` supplies its patches, once a cache is attached."""

    body: Probe
    cached: Callable[["PatchProbe", Tensor], Tensor] | None = None

    def patches(self, images: Tensor) -> Tensor:
        if self.cached and not images.requires_grad:
            return self.cached(self, images)
        patches = self.body.trunk(self.normalised(images))
        return patches if patches.requires_grad else patches.half().to(patches.dtype)  # as a cache holds them

    def forward(self, images: Tensor) -> Tensor:
        return self.body.head(self.patches(images))
