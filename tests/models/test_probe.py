"""The probe's parts, against scikit-learn, closed forms and timm."""

import numpy as np
import pytest
import timm
import torch
from sklearn.linear_model import Ridge
from torch import nn

import uq_lightning as uq
from uq_lightning.models import head_fitting
from uq_lightning.models.head_fitting import fit_head
from uq_lightning.models.importing import load_backbone
from uq_lightning.nn.heads import CutPoints, Head
from uq_lightning.nn.saliency import saliency_maps
from uq_lightning.tasks import Multiclass


@pytest.mark.parametrize("size", [6, 90])
def test_the_head_is_ridge_regression_and_leaves_whole_patients_out(size):
    features, groups, labels = 3 * torch.randn(60, size) + 5, np.arange(60) % 17, np.arange(60) % 3
    features[:, 0] += 9 * torch.from_numpy(labels)
    head = Head(size, 3, ordinal=False)
    left_out = fit_head(Multiclass(), head, features, labels, groups, 0.5, torch.nn.Identity())
    rows, targets = head.standardised(features).double().numpy(), np.eye(3)[labels]
    whole = Ridge(0.5 * size).fit(rows, targets).predict(rows)
    logits = head(features).detach().numpy()
    slope = logits.sum(1).mean()  # the indicators' predictions sum to 1
    assert logits / slope == pytest.approx(whole, abs=1e-4)
    for own in (groups == 0, groups == 16):
        without = Ridge(0.5 * size).fit(rows[~own], targets[~own]).predict(rows[own])
        assert left_out.logits[own].numpy() / slope == pytest.approx(without, abs=1e-4)


@pytest.mark.parametrize(("size", "penalty", "most"), [(6, 0.5, 60), (90, 0.5, 60), (6, None, 60), (90, None, 40)])
def test_each_finding_is_fitted_on_its_unmasked_rows_alone(size, penalty, most, monkeypatch):
    monkeypatch.setattr(head_fitting, "MOST_LEFT_OUT", most)
    monkeypatch.setattr(head_fitting, "PENALTIES", (0.01, 0.3, 10.0))
    features, groups = 3 * torch.randn(60, size) + 5, np.arange(60) % 11
    labels = (features[:, :4] + torch.randn(60, 4) * torch.tensor([0, 9, 1, 1]) > 5).long()
    known = torch.rand(60, 1) < torch.tensor([0.75, 0.75, 0.4, 1])
    ridge = head_fitting.Ridge(features, groups)
    fit = ridge.fit_each(labels.where(known, -1), known, penalty)
    rows = ridge.spectrum.standardised(features).numpy()

    def refitted(truth, among, share):
        return Ridge(share * size).fit(rows[among], truth[among]).predict(rows)

    for number, (truth, mask) in enumerate(zip(labels.T.numpy(), known.T.numpy(), strict=True)):
        left_out = {}
        for share in [penalty] if penalty else head_fitting.PENALTIES:
            each = np.array([refitted(truth, mask & (groups != group), share) for group in range(11)])
            left_out[share] = each[groups, np.arange(60)][ridge.rows]
        errors = {share: ((each - truth[ridge.rows])[mask[ridge.rows]] ** 2).mean() for share, each in left_out.items()}
        best = min(errors, key=errors.get)
        assert fit.scores[:, number].numpy() == pytest.approx(left_out[best], abs=1e-6)
        scores = rows @ fit.weights[number].numpy() + fit.offset[number].item()
        assert scores == pytest.approx(refitted(truth, mask, best), abs=1e-6)


def test_noise_that_a_patients_images_share_gives_no_confidence():
    groups = np.repeat(range(40), 4)
    features, head = torch.randn(40, 300)[groups] + 0.1 * torch.randn(160, 300), Head(300, 2, ordinal=True)
    fit_head(Multiclass(), head, features, groups % 2, groups, None, torch.nn.Identity())
    assert (head(torch.randn(200, 300)).exp() - 0.5).abs().mean() < 0.1


def test_an_ordinal_head_recovers_proportional_odds():
    features, cuts = torch.randn(6000, 3), torch.tensor([-1.0, 0.0, 2.0])
    below = (cuts - 2 * features[:, :1]).sigmoid()
    grades, head = (torch.rand(6000, 1) > below).sum(1).numpy(), Head(3, 4, ordinal=True)
    fit_head(Multiclass(), head, features, grades, np.arange(6000), None, torch.nn.Identity())
    assert (head(features).exp().cumsum(1)[:, :3] - below).abs().mean() < 0.015


def test_cut_points_lose_nothing_in_the_tails():
    log_probs = CutPoints(4)(torch.tensor([[-200.0], [0.3], [200.0]]))
    torch.testing.assert_close(log_probs.logsumexp(1), torch.zeros(3), atol=1e-6, rtol=0)
    assert log_probs[2, 0].item() == pytest.approx(-200)
    # Far out, each class's log-probability falls by one for each unit of the score.
    further = CutPoints(4)(torch.tensor([[-300.0], [300.0]]))
    assert (log_probs[[0, 2]] - further).flatten().tolist() == pytest.approx([0, *[100] * 6, 0], abs=1e-3)


@pytest.mark.parametrize("disc", [False, True])
@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_convnext", "test_efficientnet"])
def test_any_family_gives_features_and_a_map(name, disc):
    network = uq.nn.Backbone(name, pretrained=False, disc=disc).build(3, (1, 128, 128)).eval()
    images = torch.rand(2, 1, 128, 128)
    found, own = uq.nn.features(network, images), network.body.trunk.timm(network.normalised(images))
    torch.testing.assert_close(found[:, : own.shape[1]], own, atol=1e-4, rtol=0)
    assert found.shape[1] > 2 * own.shape[1]
    assert saliency_maps(network, images, lambda logits: logits[:, 0]).amax((1, 2)).tolist() == [1, 1]


def test_a_transformer_does_not_see_outside_the_disc():
    network = uq.nn.Backbone("test_vit", pretrained=False, disc=True).build(2, (3, 64, 64)).eval()
    images = torch.rand(1, 3, 64, 64).repeat(3, 1, 1, 1)
    images[1, :, :16, :16], images[2, :, 16:32, :16] = 1, 1
    same, cornered, other = network(images)
    assert torch.allclose(same, cornered, atol=1e-6)
    assert not torch.allclose(same, other, atol=1e-4)


def test_a_map_marks_the_region_that_raises_the_score():
    network = nn.Sequential(nn.Conv2d(1, 1, 4, 4, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    nn.init.ones_(network[0].weight)
    image = torch.zeros(1, 1, 16, 32)
    image[..., 4:8, 20:24] = 1
    (regions,) = saliency_maps(network, image, lambda logits: logits[:, 1])
    assert regions[5:7, 21:23].min() == 1
    assert regions[:, :16].max() == 0


def test_local_weights_as_a_masked_autoencoder_saves_them(tmp_path):
    source = timm.create_model("test_vit", num_classes=0)  # for 160 px
    torch.save({"model": source.state_dict() | {"decoder_embed.weight": torch.ones(2)}}, tmp_path / "mae.pth")
    network = uq.nn.Backbone("test_vit", weights=tmp_path / "mae.pth").build(2, (3, 64, 64))
    load_backbone(network, tmp_path / "mae.pth")
    torch.testing.assert_close(network.body.trunk.timm.blocks.state_dict(), source.blocks.state_dict())
    with pytest.raises(uq.InputError, match="not of this backbone"):
        load_backbone(uq.nn.Backbone("test_resnet", pretrained=False).build(2, (3, 64, 64)), tmp_path / "mae.pth")
