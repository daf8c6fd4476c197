"""Whole networks that give logits for each pixel."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from uq_lightning.core.errors import InputError
from uq_lightning.core.settings import Count, Fraction, settings, storable
from uq_lightning.nn.architectures import (
    Architecture,
    Network,
    PaperResNet50,
    Shape,
    SmallConvNet,
    Timm,
    Torchvision,
    require_known,
)
from uq_lightning.nn.backbone import Backbone
from uq_lightning.nn.patch_probe import PatchBackbone
from uq_lightning.nn.resnet import convolution
from uq_lightning.nn.stochastic import Randomised
from uq_lightning.nn.weights import set_weights


def for_masks(architecture: Architecture) -> Architecture:
    """The form that an architecture takes for a segmentation. Any other is taken to give masks as it is."""
    match architecture:
        case Randomised():
            return replace(architecture, base=for_masks(architecture.base))
        case SmallConvNet():
            return SmallPyramid(
                architecture.widths, architecture.depth, architecture.dropout, architecture.batch_renorm
            )
        case Timm():
            return TimmPyramid(architecture.name, architecture.pretrained, architecture.batch_renorm)
        case Torchvision():
            return TorchvisionSegmenter(architecture.name, architecture.pretrained, architecture.batch_renorm)
        case Backbone():
            return PatchBackbone(architecture)
        case PaperResNet50():
            raise InputError("This network gives no masks. Use model=probe, or network=timm, torchvision or smp.")
    return architecture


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


@settings
class SmallPyramid(Architecture):
    """What `SmallConvNet` is for masks."""

    widths: tuple[Count, ...]
    depth: Count
    dropout: Fraction
    batch_renorm: bool

    def _create(self, classes: int, shape: Shape, fetch: bool) -> Network:
        stages = _Stages(
            nn.Sequential(
                _block(inputs, width, 2 if stage else 1), *(_block(width, width, 1) for _ in range(self.depth - 1))
            )
            for stage, (inputs, width) in enumerate(pairwise((shape[0], *self.widths)))
        )
        return Network(Pyramid(stages, self.widths, self.widths[0], classes, self.dropout))


@settings
class TimmPyramid(Architecture):
    """What `Timm` is for masks: its last four stages under a feature pyramid, which ends at the finest of them."""

    name: str
    pretrained: bool
    batch_renorm: bool

    def _create(self, classes: int, shape: Shape, fetch: bool) -> Network:
        try:
            plain = Timm(self.name, self.pretrained).created(shape, fetch, features_only=True)
        except RuntimeError as error:
            raise InputError(
                f"timm gives no feature maps for {self.name}, so it cannot make masks. ({error})"
            ) from error
        channels = plain.body.feature_info.channels()  # type: ignore[union-attr,operator]
        body = Pyramid(_LastMaps(plain.body), channels[-4:], 96, classes, 0.1)
        return Network(body, plain.mean.flatten().tolist(), plain.std.flatten().tolist())


class _LastMaps(nn.Module):
    def __init__(self, timm: Any) -> None:
        super().__init__()
        self.timm, self.has_channels_last = timm, str(getattr(timm, "output_fmt", "")).endswith("NHWC")

    def forward(self, images: Tensor) -> list[Tensor]:
        return [each.permute(0, 3, 1, 2) if self.has_channels_last else each for each in self.timm(images)[-4:]]


@settings
class TorchvisionSegmenter(Architecture):
    """What `Torchvision` is for masks: one of `torchvision.models.segmentation`."""

    name: str
    pretrained: bool
    batch_renorm: bool

    def _create(self, classes: int, shape: Shape, fetch: bool) -> Network:
        from torchvision import models

        known = models.list_models(models.segmentation)
        if self.name in models.list_models(models):
            raise InputError(f"For masks, torchvision has {', '.join(known)}. Set network.name to one of them.")
        require_known(self.name, known, "torchvision")
        weights = models.get_model_weights(self.name).DEFAULT
        body = models.get_model(self.name, weights=None, weights_backbone=None, num_classes=classes)
        if self.pretrained and fetch:
            own, state = body.state_dict(), weights.get_state_dict(check_hash=True)
            set_weights(
                body, {key: state[key] if state[key].shape == value.shape else value for key, value in own.items()}
            )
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
