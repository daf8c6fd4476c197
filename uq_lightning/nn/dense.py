"""Whole networks that give logits for each pixel."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import settings, storable
from uq_lightning.nn.architectures import (
    Architecture,
    Network,
    PaperResNet50,
    Shape,
    SmallConvNet,
    Timm,
    Torchvision,
    load_torchvision_weights,
    require_known,
)
from uq_lightning.nn.backbone import Backbone
from uq_lightning.nn.patch_probe import patch_probe
from uq_lightning.nn.resnet import convolution
from uq_lightning.nn.stochastic import Randomised


def for_masks(architecture: Architecture) -> Architecture:
    """The segmentation variant of a classifier's architecture. Any other is taken to give masks as it is."""
    match architecture:
        case Randomised():
            return replace(architecture, base=for_masks(architecture.base))
        case SmallConvNet():
            return _Variant(architecture, _small_pyramid)
        case Timm():
            return _Variant(architecture, _timm_pyramid)
        case Torchvision():
            return _Variant(architecture, _torchvision_segmenter)
        case Backbone():
            return _Variant(architecture, patch_probe)
        case PaperResNet50():
            raise InputError("This network gives no masks. Use model=probe, or network=timm, torchvision or smp.")
    return architecture


class _Variant(Architecture):
    """The network that `create` makes from the settings of a classifier's architecture."""

    def __init__(self, given: Architecture, create: Callable[..., Network]) -> None:
        self.given, self.create, self.batch_renorm = given, create, given.batch_renorm

    def _create(self, classes: int, shape: Shape, fetch: bool) -> Network:
        return self.create(self.given, classes, shape, fetch)


class Pyramid(nn.Module):
    """A feature pyramid (Lin et al. 2017) on an `encoder` that gives its maps from the finest to the coarsest."""

    def __init__(self, encoder: nn.Module, channels: Sequence[int], width: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.encoder = encoder
        self.lateral = nn.ModuleList(nn.Conv2d(each, width, 1) for each in channels)
        self.mixing = nn.ModuleList(_block(width, width, 1) for _ in channels)
        self.head = nn.Sequential(nn.Dropout2d(dropout), nn.Conv2d(width, classes, 1))

    def forward(self, images: Tensor) -> Tensor:
        merged: Tensor | None = None
        for own, lateral, mixing in reversed(list(zip(self.encoder(images), self.lateral, self.mixing, strict=True))):
            own = lateral(own)
            merged = mixing(own if merged is None else own + F.interpolate(merged, own.shape[2:], mode="bilinear"))
        return self.head(merged)


class _Stages(nn.ModuleList):
    def forward(self, images: Tensor) -> list[Tensor]:
        return [images := stage(images) for stage in self]


def _block(inputs: int, width: int, stride: int) -> nn.Sequential:
    return nn.Sequential(*convolution(inputs, width, 3, stride), nn.ReLU(inplace=True))


def _small_pyramid(given: SmallConvNet, classes: int, shape: Shape, fetch: bool) -> Network:
    """A `SmallConvNet`'s stages under a feature pyramid."""
    stages = _Stages(
        nn.Sequential(
            _block(inputs, width, 2 if stage else 1), *(_block(width, width, 1) for _ in range(given.depth - 1))
        )
        for stage, (inputs, width) in enumerate(pairwise((shape[0], *given.widths)))
    )
    return Network(Pyramid(stages, given.widths, given.widths[0], classes, given.dropout))


def _timm_pyramid(given: Timm, classes: int, shape: Shape, fetch: bool) -> Network:
    """A timm network's last four stages under a feature pyramid, which ends at the finest of them."""
    try:
        plain = given.created(shape, fetch, features_only=True)
    except RuntimeError as error:
        raise InputError(f"timm gives no feature maps for {given.name}, so it cannot make masks. ({error})") from error
    channels = plain.body.feature_info.channels()  # type: ignore[union-attr,operator]
    body = Pyramid(_LastMaps(plain.body), channels[-4:], 96, classes, 0.1)
    return Network(body, plain.mean.flatten().tolist(), plain.std.flatten().tolist())


class _LastMaps(nn.Module):
    def __init__(self, timm: Any) -> None:
        super().__init__()
        self.timm, self.has_channels_last = timm, str(getattr(timm, "output_fmt", "")).endswith("NHWC")

    def forward(self, images: Tensor) -> list[Tensor]:
        return [each.permute(0, 3, 1, 2) if self.has_channels_last else each for each in self.timm(images)[-4:]]


def _torchvision_segmenter(given: Torchvision, classes: int, shape: Shape, fetch: bool) -> Network:
    """A network of `torchvision.models.segmentation`."""
    from torchvision import models

    known = models.list_models(models.segmentation)
    if given.name in models.list_models(models):
        raise InputError(f"For masks, torchvision has {', '.join(known)}. Set network.name to one of them.")
    require_known(given.name, known, "torchvision")
    weights = models.get_model_weights(given.name).DEFAULT
    body = models.get_model(given.name, weights=None, weights_backbone=None, num_classes=classes)
    if given.pretrained and fetch:
        load_torchvision_weights(body, weights, given.name)
    return Network(body, weights.transforms().mean, weights.transforms().std)


@storable
@settings
class SegmentationModel(Architecture):
    """A network of segmentation-models-pytorch, such as `unet`, `fpn`, `deeplabv3plus` or `segformer`.

    It needs `pip install 'uq-lightning[smp]'`.

    Attributes:
        encoder: A network of timm's registry, which gives it its pretrained weights.

    Example:
        ```python
        network = uq.nn.SegmentationModel("unet", "test_resnet", pretrained=False).build(classes=3, shape=(3, 32, 64))
        ```
    """

    name: str = "unet"
    encoder: str = "resnet18.a1_in1k"
    pretrained: bool = True
    batch_renorm: bool = False

    def _create(self, classes: int, shape: Shape, fetch: bool) -> Network:
        try:
            import segmentation_models_pytorch as smp
        except ImportError as error:
            raise InputError("network=smp needs `pip install 'uq-lightning[smp]'`.") from error
        require_known(self.name.lower(), list(smp.MODEL_ARCHITECTURES_MAPPING), "segmentation-models-pytorch")
        card = Timm(self.encoder, self.pretrained).card()
        weights = "imagenet" if self.pretrained and fetch else None  # timm's encoders take any word for their own
        body = smp.create_model(self.name, f"tu-{self.encoder}", weights, classes=classes)
        return Network(body, card.mean, card.std)
