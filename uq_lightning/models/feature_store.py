"""A frozen trunk's features, computed once for each image."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from uq_lightning.data.gathering import collect
from uq_lightning.data.image_set import Batch, ImageSet
from uq_lightning.files import replacing
from uq_lightning.nn.architectures import Network
from uq_lightning.nn.backbone import Probe
from uq_lightning.runtime import device_of, evaluating, from_first_process, progress, rank_and_world

log = logging.getLogger(__name__)

_IMAGES_AT_ONCE = 4096  # gathered from the processes in one message


class FeatureStore:
    """Holds a job's features in memory, and under `folder` in a file for each image, named by its pixels.

    The folder's name is a hash of the trunk's weights and settings, so other weights can never be served these.
    """

    def __init__(self, network: Network, folder: Path) -> None:
        assert isinstance(network.body, Probe)
        self.network, self.trunk, self.size = network, network.body.trunk, len(network.body.head.centre)
        digest = hashlib.sha256(ascii((self.trunk, self.trunk.stages, self.trunk.statistics, self.trunk.disc)).encode())
        for tensor in (network.mean, network.std, *self.trunk.state_dict().values()):
            digest.update(tensor.detach().cpu().contiguous().numpy().tobytes())
        self.folder = folder / "features" / digest.hexdigest()[:32]
        self._known: dict[int, np.ndarray] = {}
        self._has_warned = False

    def of(self, images: ImageSet, fingerprints: np.ndarray) -> Tensor:
        """`[N, D]`. Every process of a distributed job must call it, and they divide what is not known yet."""
        keys = fingerprints.tolist()
        self._known |= from_first_process(lambda: self._stored(set(keys) - set(self._known)))
        _, first = np.unique(fingerprints, return_index=True)
        missing = np.sort([row for row in first if keys[row] not in self._known]).astype(int)
        with progress("Computing features", len(missing)) as bar:
            for start in range(0, len(missing), _IMAGES_AT_ONCE):
                rows = missing[start : start + _IMAGES_AT_ONCE]
                self._compute(images.subset(rows), fingerprints[rows], bar)
        return torch.from_numpy(np.stack([self._known[key] for key in keys]))

    def _path(self, key: int) -> Path:
        name = f"{key:014x}"
        return self.folder / name[:2] / f"{name}.npy"

    def _stored(self, keys: set[int]) -> dict[int, np.ndarray]:
        found = {}
        for key in keys:
            with suppress(OSError, EOFError, ValueError):  # absent, or cut short by a power failure
                if (row := np.load(self._path(key))).shape == (self.size,):
                    found[key] = row
        return found

    def _compute(self, images: ImageSet, keys: np.ndarray, bar: tqdm) -> None:
        def measure(batch: Batch) -> dict[str, Tensor]:
            with evaluating(self.network):
                features = self.trunk(self.network.normalised(batch.images))
            for position, row in zip(batch.positions.tolist(), features.cpu().numpy(), strict=True):
                self._write(int(keys[position]), row)
            bar.update(min(len(features) * rank_and_world()[1], bar.total - bar.n))
            return {"features": features}

        values = collect(measure, images, device_of(self.network), "", shared=True)
        self._known |= dict(zip(keys.tolist(), values["features"], strict=True))

    def _write(self, key: int, row: np.ndarray) -> None:
        try:
            with replacing(self._path(key), durable=False) as file:
                np.save(file, row)
        except OSError as error:
            if not self._has_warned:
                log.warning("Features are not kept for the next run. Move the cache with cache=FOLDER. %s", error)
            self._has_warned = True
