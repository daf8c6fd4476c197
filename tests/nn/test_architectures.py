import pytest
import timm
import torch
import torchvision

from uq_lightning import InputError
from uq_lightning.nn import BatchRenorm1d, BatchRenorm2d, PaperResNet50, SmallConvNet, Timm, Torchvision


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "architecture",
    [SmallConvNet(), Timm("resnet10t", False, True), Timm("test_vit", False), Torchvision("mobilenet_v3_small", False)],
)
def test_images_to_logits(architecture, channels):
    assert architecture.build(7, (channels, 48, 48))(torch.rand(2, channels, 48, 48)).shape == (2, 7)


def test_the_papers_network():
    network = PaperResNet50().build(5, (3, 70, 70))
    layers = list(network.modules())
    weighted = [layer for layer in layers if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear)]
    assert len(weighted) == 1 + 3 * 16 + 2  # no shortcut has weights
    assert sum(isinstance(layer, BatchRenorm1d | BatchRenorm2d) for layer in layers) == len(weighted)
    assert weighted[-2].weight.shape == (1024, 4096)
    assert network(torch.rand(2, 3, 70, 70)).shape == (2, 5)


def test_the_papers_network_scales_with_its_width_and_can_begin_as_its_shortcuts():
    body = PaperResNet50(width=4, zero_init_residual=True).build(5, (3, 70, 70)).body
    assert body.head[0].weight.shape == (64, 256)
    features = torch.rand(2, 16, 4, 4)
    torch.testing.assert_close(body.blocks[1](features), features)


def test_pretrained_timm_network_matches_timms_own():
    images = torch.rand(2, 3, 64, 64)
    try:
        theirs = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    except OSError:
        pytest.skip("the weights cannot be downloaded")
    ours = Timm("resnet18.a1_in1k", batch_renorm=True).build(1000, (3, 64, 64)).eval()
    normalise = torchvision.transforms.Normalize(theirs.pretrained_cfg["mean"], theirs.pretrained_cfg["std"])
    torch.testing.assert_close(ours(images), theirs(normalise(images)), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("classes", [1000, 3])
def test_pretrained_torchvision_weights_are_loaded(monkeypatch, classes):
    state = torchvision.models.resnet18().state_dict()
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: state)
    body = Torchvision("resnet18").build(classes, (3, 64, 64)).body
    assert torch.equal(body.layer4[1].conv2.weight, state["layer4.1.conv2.weight"])
    assert torch.equal(body.fc.weight, state["fc.weight"]) == (classes == 1000)


@pytest.mark.parametrize("architecture", [Timm("resnet5O"), Timm("hf-hub:someone/model"), Torchvision("resnet5O")])
def test_unknown_names_are_refused(architecture):
    with pytest.raises(InputError, match="has no network called"):
        architecture.build(2, (3, 32, 32))
