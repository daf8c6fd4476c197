"""A Trainer's validation and test loaders, and the keys of their metrics."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities import CombinedLoader
from torch import Tensor

from uq_lightning.callbacks.loggers import with_plain_keys
from uq_lightning.core.task import Task
from uq_lightning.data.batches import Numbering, Unpack, as_batch
from uq_lightning.data.image_set import Batch, ImageSet


class Loader:
    """One loader, during one validation or test.

    Attributes:
        source: Its images, where they can be read again and its batches say which they hold.
    """

    def __init__(self, trainer: Trainer, number: int) -> None:
        loaders = CombinedLoader(trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders).flattened
        dataset = getattr(loaders[number], "dataset", None)
        self.source = dataset if isinstance(dataset, ImageSet) else None
        self.prefix = "test/" if trainer.testing else "val/"
        self.suffix = f"/dataloader_idx_{number}" if len(loaders) > 1 else ""  # as Lightning's own keys have
        self._numbering = Numbering(loaders[number])

    def read(self, batch: Any, task: Task, unpack: Unpack | None = None) -> Batch:
        """The user's batch as a numbered `Batch`. Call it once for each of the loader's batches, in turn."""
        return batch if self.source is not None else self._numbering.numbered(as_batch(batch, task, unpack))

    def keyed(self, metrics: Mapping[str, float | None]) -> dict[str, float]:
        """The metrics under this loader's keys. Those that are undefined are left out."""
        return {self.prefix + name + self.suffix: value for name, value in metrics.items() if value is not None}


def log_metrics(module: LightningModule, metrics: Mapping[str, float]) -> None:
    """Log metrics that are the same on every process. No key may be logged twice in one validation."""
    dtype = torch.float32 if module.device.type == "mps" else torch.float64  # which has no double precision
    for key, value in with_plain_keys(metrics, module.loggers).items():
        logged = torch.tensor(value, dtype=dtype, device=module.device)
        # The largest of equal values is exact, where their mean might be rounded.
        module.log(key, logged, reduce_fx="max", sync_dist=True, add_dataloader_idx=False)


def log_before_module(module: LightningModule, metrics: Mapping[str, float]) -> None:
    """Log from a callback's epoch-end hook, so that the module can still log the same keys as its own.

    Lightning refuses a key that is logged in two ways in one hook. Of two hooks, it keeps the later entry's value.
    """
    hook, results = module._current_fx_name, module.trainer._results
    assert hook is not None
    assert results is not None
    module._current_fx_name = hook.replace("_end", "_start")
    try:
        log_metrics(module, metrics)
    finally:
        module._current_fx_name = hook
    for entry in [f"{hook}.{key}" for key in metrics if f"{hook}.{key}" in results]:  # from an earlier validation
        results[entry] = results.pop(entry)


def logged_since(trainer: Trainer, earlier: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The metrics logged since `earlier` was copied from `callback_metrics`, which never drops a stale one."""
    return {key: value for key, value in trainer.callback_metrics.items() if value is not earlier.get(key)}
