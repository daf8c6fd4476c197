"""`sync_batchnorm` that leaves the network's function as it is."""

from lightning.pytorch import Trainer
from lightning.pytorch.plugins import TorchSyncBatchNorm
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from uq_lightning.core.errors import InputError
from uq_lightning.nn.batch_renorm import BatchRenorm


class SyncedNorms(TorchSyncBatchNorm):
    """Lightning's own conversion drops the activation that timm keeps inside a norm layer, and never restores it."""

    def __init__(self) -> None:
        self._replaced: list[tuple[nn.Module, str, nn.Module]] = []

    def apply(self, model: nn.Module) -> nn.Module:
        from timm.layers import convert_sync_batchnorm

        require_syncable(model)
        self._replaced = [
            (parent, name, layer)
            for parent in model.modules()
            for name, layer in parent.named_children()
            if isinstance(layer, _BatchNorm) and not isinstance(layer, nn.SyncBatchNorm)
        ]
        for parent, name, layer in self._replaced:
            setattr(parent, name, convert_sync_batchnorm(layer))
        return model

    def revert(self, model: nn.Module) -> nn.Module:
        for parent, name, layer in self._replaced:
            synced = parent.get_submodule(name)
            for key, tensor in (*synced.named_parameters(recurse=False), *synced.named_buffers(recurse=False)):
                setattr(layer, key, tensor)  # a move to another device has replaced the buffers
            setattr(parent, name, layer.train(synced.training))
        self._replaced = []
        return model


def require_syncable(network: nn.Module) -> None:
    """Refuse a norm layer that does more than its synchronised counterpart would."""
    from timm.layers import BatchNormAct2d

    for layer in network.modules():
        if isinstance(layer, BatchRenorm):
            raise InputError(
                "trainer.sync_batchnorm would replace the BatchRenorm layers. Set network.batch_renorm=false."
            )
        is_known = type(layer).forward in (_BatchNorm.forward, BatchNormAct2d.forward)
        if isinstance(layer, _BatchNorm) and not (is_known or isinstance(layer, nn.SyncBatchNorm)):
            raise InputError(f"sync_batchnorm would drop what {type(layer).__name__} does besides normalising.")


def mend_sync_batchnorm(trainer: Trainer) -> None:
    """In a Trainer that is made already, which offers no public way to change a plugin."""
    if type(getattr(trainer.strategy, "_layer_sync", None)) is TorchSyncBatchNorm:
        trainer.strategy._layer_sync = SyncedNorms()  # type: ignore[attr-defined]
