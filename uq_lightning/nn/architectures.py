"""Recipes for networks. A model file stores the recipe and the weights, never the code."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.settings import Count, Fraction, settings, storable
from uq_lightning.nn.batch_renorm import convert_batch_renorm
from uq_lightning.nn.outputs import main_output
from uq_lightning.nn.patches import require_whole_patches, size_of
from uq_lightning.nn.resnet import ResNet50, convolution
from uq_lightning.nn.weights import needed_keys, set_weights

Shape = tuple[int, ...]


class Network(nn.Module):
    """Images `[B, 3 or 1, H, W]` in [0, 1] to logits `[B, C]`.

    Normalisation is the first layer, so that noise, radii and attacks are always in pixel units.

    Example:
        ```python
        body = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 2))
        logits = uq.nn.Network(body, mean=[0.45], std=[0.225])(torch.rand(4, 3, 8, 8))
        ```
    """

    mean: Tensor
    std: Tensor

    def __init__(self, body: nn.Module, mean: Sequence[float] = (0.5,), std: Sequence[float] = (0.25,)) -> None:
        super().__init__()
        # Three means broadcast a grey image to the three channels that a pretrained network expects.
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))
        self.body = body
        self.units: nn.Module = nn.Identity()  # a regressor puts its own here

    def forward(self, images: Tensor) -> Tensor:
        return self.units(main_output(self.body(self.normalised(images))))

    def normalised(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)


class Architecture(ABC):
    """A recipe for a network. Its images and weights are in the channels-last format, so use `reshape`, not `view`.

    Example:
        ```python
        class Linear(uq.nn.Architecture):  # and @uq.storable, for a model file
            def _create(self, classes, shape, fetch):
                return uq.nn.Network(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(np.prod(shape), classes)))


        network = Linear().build(classes=2, shape=(3, 8, 8))
        ```
    """

    batch_renorm = False

    def build(self, classes: int, shape: Shape, *, fetch: bool = True) -> Network:
        """A network for images of `shape`.

        Turn `fetch` off for a network whose weights exist already. Pretrained ones are then neither read nor
        downloaded, and a size that is no multiple of its patches is taken, as it was in training.
        """
        try:
            network = self._create(classes, shape, fetch)
        except OSError as error:
            raise InputError(
                f"The pretrained weights could not be fetched. Run once with internet access, or set "
                f"network.pretrained=false. ({str(error).splitlines()[0]})"
            ) from error
        if self.batch_renorm:
            convert_batch_renorm(network)
        return network.to(memory_format=torch.channels_last)

    def pretrained_classes(self) -> tuple[str, ...]:
        """The classes of the pretrained head, in order, if there is one. ImageNet's are named by WordNet id."""
        return ()

    @abstractmethod
    def _create(self, classes: int, shape: Shape, fetch: bool) -> Network: ...


@storable
@settings
class PaperResNet50(Architecture):
    """The ResNet50 of Ayhan and Berens (2018).

    Attributes:
        width: The stem's channels, with which every other layer scales.
        zero_init_residual: Each block begins as its shortcut (Goyal et al. 2017), which speeds a short training.

    Example:
        ```python
        network = uq.nn.PaperResNet50().build(classes=5, shape=(3, 512, 512))
        ```
    """

    batch_renorm: bool = True
    width: Annotated[Count, Field(multiple_of=2)] = 64  # a shortcut is padded alike on both sides
    zero_init_residual: bool = False

    def _create(self, classes: int, shape: Shape, fetch: bool) -> Network:
        return Network(ResNet50(classes, shape[0], self.width, self.zero_init_residual), mean=(0.0,), std=(1.0,))


@storable
@settings
class SmallConvNet(Architecture):
    """A CNN for small images: `depth` 3 × 3 convolutions for each width, halving the side between widths.

    Example:
        ```python
        network = uq.nn.SmallConvNet(widths=(8, 16)).build(classes=10, shape=(1, 28, 28))
        assert network(torch.rand(4, 1, 28, 28)).shape == (4, 10)
        ```
    """

    widths: tuple[Count, ...] = (32, 64)
    depth: Count = 2
    hidden: Count = 128
    dropout: Fraction = 0.0
    batch_renorm: bool = True

    def _create(self, classes: int, shape: Shape, fetch: bool) -> Network:
        inputs, *sides = shape
        layers: list[nn.Module] = []
        for stage, width in enumerate(self.widths):
            for layer in range(self.depth):
                stride = 2 if stage > 0 and layer == 0 else 1
                layers += [*convolution(inputs, width, 3, stride), nn.ReLU(inplace=True)]
                inputs, sides = width, [-(-side // stride) for side in sides]
        if max(sides) > 8:  # or the head would grow with the image's area
            sides = [min(side, 8) for side in sides]
            layers.append(nn.AdaptiveAvgPool2d((sides[0], sides[1])))
        head = [nn.Linear(inputs * math.prod(sides), self.hidden), nn.ReLU(), nn.Dropout(self.dropout)]
        return Network(nn.Sequential(*layers, nn.Flatten(), *head, nn.Linear(self.hidden, classes)))


@storable
@settings
class Timm(Architecture):
    """A network of timm's registry. Its pretrained head is kept where the number of classes matches.

    Example:
        ```python
        network = uq.nn.Timm("resnet18", pretrained=False).build(classes=5, shape=(3, 224, 224))
        ```
    """

    name: str
    pretrained: bool = True
    batch_renorm: bool = False

    def pretrained_classes(self) -> tuple[str, ...]:
        from timm.data import ImageNetInfo, infer_imagenet_subset

        if not (self.pretrained and (card := self.card()) and card.has_weights):
            return ()
        subset = infer_imagenet_subset(card.to_dict())
        return tuple(ImageNetInfo(subset).label_names() if subset else map(str, range(card.num_classes)))

    def card(self) -> Any:
        import timm

        # Not `timm.is_model`: this also keeps out `hf-hub:` and `local-dir:` names, which fetch and read files.
        require_known(self.name, timm.list_models() + timm.list_pretrained(), "timm")
        return timm.models.get_pretrained_cfg(self.name)

    def _create(self, classes: int, shape: Shape, fetch: bool) -> Network:
        return self.created(shape, fetch, num_classes=classes)

    def created(self, shape: Shape, fetch: bool, **given: Any) -> Network:
        """Create the network, with these further arguments of `timm.create_model`."""
        import timm

        card = self.card()
        if self.pretrained and not (card and card.has_weights):
            raise InputError(f"timm has no pretrained weights for {self.name}. Set network.pretrained=false.")
        options: dict[str, Any] = {"img_size": size_of(shape)} if card and card.fixed_input_size else {}
        try:
            body: Any = timm.create_model(self.name, self.pretrained and fetch, **given, **options)
        except AssertionError as error:
            if not options:
                raise
            raise InputError(
                f"{self.name} cannot take {size_of(shape)} px. It was made for "
                f"preprocessing.size={card.input_size[-1]}."
            ) from error
        if fetch:
            require_whole_patches(body, self.name, shape)
        return Network(body, body.pretrained_cfg["mean"], body.pretrained_cfg["std"])


@storable
@settings
class Torchvision(Architecture):
    """A classifier of `torchvision.models`. Its pretrained head is kept where the number of classes matches.

    Example:
        ```python
        network = uq.nn.Torchvision("resnet18", pretrained=False).build(classes=5, shape=(3, 224, 224))
        ```
    """

    name: str
    pretrained: bool = True
    batch_renorm: bool = False

    def pretrained_classes(self) -> tuple[str, ...]:
        from timm.data import ImageNetInfo

        return tuple(ImageNetInfo().label_names()) if self.pretrained else ()

    def _create(self, classes: int, shape: Shape, fetch: bool) -> Network:
        from torchvision import models

        require_known(self.name, models.list_models(models), "torchvision")
        weights = models.get_model_weights(self.name).DEFAULT
        # The Inception networks have auxiliary heads, and weights that were trained on another input scale.
        inception = self.name in ("googlenet", "inception_v3")
        options = {"aux_logits": False, "transform_input": self.pretrained, "init_weights": True} if inception else {}
        if self.name == "vit_h_14":
            options["image_size"] = weights.meta["min_size"][0]
        body = models.get_model(self.name, num_classes=classes, **options)
        if fetch:
            require_whole_patches(body, self.name, shape)
        if self.pretrained and fetch:
            load_torchvision_weights(body, weights, self.name)
        return Network(body, weights.transforms().mean, weights.transforms().std)


def require_known(name: str, known: list[str], library: str) -> None:
    if name not in known:
        near = get_close_matches(name, known)
        hint = f" Nearest: {listing(near)}." if near else ""
        raise InputError(f"{library} has no network called {name!r}.{hint}")


def load_torchvision_weights(body: nn.Module, weights: Any, name: str) -> None:
    """Load published weights. A head for another number of classes keeps its own."""
    own, state = body.state_dict(), weights.get_state_dict(check_hash=True)
    # DenseNet's files spell `norm1` as `norm.1`.
    stored = {key.replace(".", ""): value for key, value in state.items()}
    found = {key: stored.get(key.replace(".", "")) for key in needed_keys(own)}
    if missing := [key for key, value in found.items() if value is None]:
        raise InputError(f"torchvision's weights for {name} lack {listing(missing)}.")
    fitting = {key: value for key, value in found.items() if value is not None and value.shape == own[key].shape}
    set_weights(body, own | fitting)
