import pytest
import timm
import torch
from lightning.pytorch import Trainer
from torch import nn

import uq_lightning as uq
from uq_lightning.core.errors import InputError
from uq_lightning.training.synced_norms import SyncedNorms


@pytest.mark.parametrize("name", ["test_efficientnet", "mobilenetv3_small_050", "regnetx_002", "test_resnet"])
def test_the_network_computes_the_same_while_synced_and_is_itself_again_afterwards(name):
    network, images = timm.create_model(name, num_classes=3), torch.rand(4, 3, 32, 32)
    module = uq.training.ClassifierModule(network)
    module.trainer = Trainer(accelerator="cpu", strategy="ddp", devices=1, sync_batchnorm=True, logger=False)
    module.setup("fit")
    plugin, layers, expected = module.trainer.strategy._layer_sync, list(network.modules()), network(images)

    plugin.apply(module)
    norms = [layer for layer in network.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]
    assert norms
    assert all(isinstance(layer, nn.SyncBatchNorm) for layer in norms)
    torch.testing.assert_close(network(images), expected)
    network.double()(images.double())  # new buffers, as on another device
    trained = network.eval()(images.double())
    plugin.revert(module)
    assert list(network.modules()) == layers
    torch.testing.assert_close(network(images.double()), trained)


class Doubling(nn.BatchNorm2d):
    def forward(self, images):
        return 2 * super().forward(images)


@pytest.mark.parametrize(("layer", "message"), [(Doubling, "Doubling"), (uq.nn.BatchRenorm2d, "BatchRenorm")])
def test_a_layer_that_does_more_than_normalise_is_refused(layer, message):
    with pytest.raises(InputError, match=message):
        SyncedNorms().apply(nn.Sequential(layer(3)))
