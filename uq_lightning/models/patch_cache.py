"""A frozen trunk's patches, computed once for each image. They are too large to hold, so each batch reads its own."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules.dropout import _DropoutNd

from uq_lightning.core.runtime import full_precision, upload
from uq_lightning.data.image_set import fingerprint
from uq_lightning.models.feature_store import cache_of_trunk
from uq_lightning.models.inference import Inference
from uq_lightning.models.model import Model
from uq_lightning.nn.patch_probe import PatchProbe
from uq_lightning.predictors.sampled import MonteCarloDropout


class PatchCache:
    """Knows an image by its pixels, and keeps only those among `fingerprints`: an augmented one never comes again."""

    def __init__(self, network: PatchProbe, folder: Path, fingerprints: np.ndarray) -> None:
        self.cache = cache_of_trunk(network, folder)
        self.wanted = set(fingerprints.tolist())

    def __deepcopy__(self, _: Any) -> Self:
        return self

    def __call__(self, network: PatchProbe, images: Tensor) -> Tensor:
        keys = [fingerprint(image) for image in images.float().cpu().numpy()]
        found = [self.cache.read(f"{key:014x}") if key in self.wanted else None for key in keys]
        if missing := [row for row, each in enumerate(found) if each is None]:
            with torch.no_grad(), full_precision(images.device):
                computed = network.body.trunk(network.normalised(images[missing].float()))
            for row, own in zip(missing, computed.permute(0, 2, 3, 1).half().cpu().numpy(), strict=True):
                found[row] = own = np.ascontiguousarray(own)
                if keys[row] in self.wanted:
                    self.cache.write(f"{keys[row]:014x}", own)
        return upload(torch.from_numpy(np.stack(found)), images.device).permute(0, 3, 1, 2).float()  # type: ignore[arg-type]


def cache_patches(model: Model, folder: Path | None, fingerprints: np.ndarray, inference: Inference) -> None:
    """Attach a cache to each probe for masks in a model, unless its predictor or its precision acts on the trunk."""
    for probe in _probes(model):
        has_dropout = any(isinstance(each, _DropoutNd) and each.p for each in probe.body.trunk.modules())
        spare_it = (
            each.calls_only or (isinstance(each, MonteCarloDropout) and not has_dropout) for each in model.layers
        )
        is_usable = inference == Inference() and all(spare_it)
        probe.cached = PatchCache(probe, folder, fingerprints) if folder and is_usable else None


def detach_caches(model: Model) -> None:
    for probe in _probes(model):
        probe.cached = None


def _probes(model: Model) -> set[PatchProbe]:
    layers = (*model.network.modules(), *model.deployment.network.modules())
    return {layer for layer in layers if isinstance(layer, PatchProbe)}
