"""Caching what a frozen backbone gives for each image: its pooled features, or for masks its patches."""

import hashlib
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules.dropout import _DropoutNd
from tqdm import tqdm

from uq_lightning.core.runtime import (
    device_of,
    evaluating,
    from_first_process,
    full_precision,
    progress,
    rank_and_world,
    upload,
)
from uq_lightning.data.cache import Cache
from uq_lightning.data.gathering import collect
from uq_lightning.data.image_set import Batch, ImageSet, fingerprint
from uq_lightning.models.inference import Inference
from uq_lightning.models.model import Model
from uq_lightning.nn.architectures import Network
from uq_lightning.nn.backbone import Probe
from uq_lightning.nn.patch_probe import PatchProbe
from uq_lightning.predictors.sampled import MonteCarloDropout

_IMAGES_AT_ONCE = 4096  # gathered from the processes in one message


def cache_of_trunk(network: Network, folder: Path) -> Cache:
    """A backbone's cache, named by a hash of its weights and settings so that no other can read its entries."""
    trunk = cast(Probe, network.body).trunk
    digest = hashlib.sha256(ascii((trunk, trunk.stages, trunk.statistics, trunk.disc)).encode())
    for tensor in (network.mean, network.std, *trunk.state_dict().values()):
        digest.update(tensor.detach().cpu().contiguous().numpy().tobytes())
    return Cache(folder, f"features/{digest.hexdigest()[:32]}")


class FeatureStore:
    """Computes a probe's features once, and keeps them by each image's pixels: under `folder`, or in memory."""

    def __init__(self, network: Network, folder: Path | None, batch_size: int = 32) -> None:
        assert isinstance(network.body, Probe)
        self.network, self.trunk, self.size = network, network.body.trunk, len(network.body.head.centre)
        self.cache = folder and cache_of_trunk(network, folder)
        self.batch_size = batch_size
        self._unwritten: dict[int, np.ndarray] = {}  # or each fold of a run would compute them again

    def of(self, images: ImageSet, fingerprints: np.ndarray) -> Tensor:
        """The images' features `[N, D]`. Every process must call it, and they divide those that are not cached."""
        matrix, missing = from_first_process(lambda: self._stored(fingerprints))
        with progress("Computing features", len(missing)) as bar:
            for start in range(0, len(missing), _IMAGES_AT_ONCE):
                rows = missing[start : start + _IMAGES_AT_ONCE]
                matrix[rows] = self._compute(images.subset(rows), fingerprints[rows], bar)
        return torch.from_numpy(matrix)

    def _read(self, key: int) -> np.ndarray | None:
        return self._unwritten.get(key) if key in self._unwritten or not self.cache else self.cache.read(f"{key:014x}")

    def _stored(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The feature matrix as far as it is cached, and the rows that are still to be computed."""
        matrix, missing = np.empty((len(keys), self.size), np.float32), []
        for row, key in enumerate(keys.tolist()):
            if (features := self._read(key)) is None:
                missing.append(row)
            else:
                matrix[row] = features
        return matrix, np.array(missing, int)

    def _compute(self, images: ImageSet, keys: np.ndarray, bar: tqdm) -> np.ndarray:
        def measure(batch: Batch) -> dict[str, Tensor]:
            with evaluating(self.network):
                features = self.trunk(self.network.normalised(batch.images))
            for position, row in zip(batch.positions.tolist(), features.cpu().numpy(), strict=True):
                self._write(int(keys[position]), row)
            bar.update(min(len(features) * rank_and_world()[1], bar.total - bar.n))
            return {"features": features}

        found = collect(measure, images, device_of(self.network), "", shared=True, most=self.batch_size)["features"]
        for key, row in zip(keys.tolist(), found, strict=True):
            if rank_and_world()[0] == 0 and self._read(key) is None:  # each node may have a cache of its own
                self._write(key, row)
        return found

    def _write(self, key: int, row: np.ndarray) -> None:
        if not (self.cache and self.cache.write(f"{key:014x}", row)):
            self._unwritten[key] = row


class PatchCache:
    """Caches the patches of the images with these `fingerprints`, and so of no augmented one, batch by batch."""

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
