"""What users' networks really give and take."""

import pytest
import timm
import torch
from stock import GENTLE, examples, network, normalise
from torch import nn

import uq_lightning as uq
from uq_lightning.nn.folding import fold_norms

IMAGES, LABELS = examples()
PREDICTORS = {
    "one pass": uq.predictors.OnePass,
    "augmentation": lambda own: uq.predictors.TestTimeAugmentation(own, GENTLE, draws=3),
    "noise": lambda own: uq.predictors.NoiseAverage(own, 0.1, draws=3),
    "dropout": lambda own: uq.predictors.MonteCarloDropout(own, draws=3),
    "batch norm": lambda own: uq.predictors.MonteCarloBatchNorm(own, draws=3, batch_size=4).fit(IMAGES),
    "ensemble": lambda own: uq.predictors.Ensemble([own, own]),
}
USES = {name: lambda own, images, make=make: make(own)(images) for name, make in PREDICTORS.items()}
USES["attack"] = lambda own, images: uq.smoothing.pgd(own, images, LABELS % 2, 0.1, steps=2)
USES["certify"] = lambda own, images: uq.smoothing.certify(own, images, 0.25, draws=50)


class Then(nn.Sequential):
    def __init__(self, classes, last):
        super().__init__(network(classes))
        self.last = last

    def forward(self, images):
        return self.last(super().forward(images))


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("last", [lambda z: z, lambda z: z.squeeze()], ids=["column", "vector"])
def test_one_logit_is_the_two_logits_0_and_z(use, last):
    two = Then(1, lambda z: torch.cat([0 * z, z], 1))
    torch.testing.assert_close(USES[use](Then(1, last), IMAGES), USES[use](two, IMAGES))


@pytest.mark.parametrize("use", [*PREDICTORS, "attack"])
def test_probabilities_are_refused_and_their_logarithm_is_not(use):
    for own in (Then(3, lambda z: z.softmax(1)), Then(1, torch.sigmoid), Then(3, torch.sigmoid)):
        with pytest.raises(uq.InputError, match="gives probabilities"):
            USES[use](own, IMAGES)
    torch.testing.assert_close(USES[use](Then(3, lambda z: z.log_softmax(1)), IMAGES), USES[use](network(), IMAGES))


def test_small_logits_do_not_pass_for_probabilities():
    own = Then(1, lambda z: 0.5 + z / 1000).eval()
    torch.testing.assert_close(uq.predictors.OnePass(own)(IMAGES)[:, 0, 1:].exp(), own(IMAGES).sigmoid())


def test_the_certificate_of_a_softmax_network_holds():
    with pytest.warns(UserWarning, match="gives probabilities"):
        found = USES["certify"](Then(3, lambda z: z.softmax(1)), IMAGES)
    torch.testing.assert_close(found, USES["certify"](network(), IMAGES))


def test_one_probability_cannot_be_certified():
    with pytest.raises(uq.InputError, match="gives probabilities"):
        USES["certify"](Then(1, torch.sigmoid), IMAGES)


@pytest.mark.parametrize("use", USES)
def test_outputs_of_another_form_are_named(use):
    for last, message in ((lambda z: (z, z), "a tuple"), (lambda z: z[..., None], r"gives \[\d+, 3, 1\]")):
        with pytest.raises(uq.InputError, match=message):
            USES[use](Then(3, last), IMAGES)


@pytest.mark.parametrize("use", ["augmentation", "noise", "attack", "certify"])
def test_what_works_in_pixel_units_refuses_normalised_images(use):
    with pytest.raises(uq.InputError, match=r"Pixels must be in \[0, 1\].*Normalised"):
        USES[use](network(), normalise(IMAGES))


def test_one_pass_suits_normalised_images():
    own, images = network().eval(), normalise(IMAGES)
    torch.testing.assert_close(USES["one pass"](own, images)[:, 0], own(images).log_softmax(1))


def test_folding_is_skipped_where_it_would_change_the_outputs():
    class Gated(nn.Module):
        def __init__(self, gate):
            super().__init__()
            self.gate, self.convolution, self.norm = gate, nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)
            self.norm.running_mean.normal_()

        def forward(self, images):
            hidden = self.convolution(images)
            return (self.norm(hidden) * (hidden > 0 if self.gate else 1)).mean((2, 3))

    for gate in (False, True):
        own = Gated(gate).eval()
        folded = fold_norms(own, (3, 4, 6))
        torch.testing.assert_close(folded(IMAGES), own(IMAGES))
        assert isinstance(folded.norm, nn.BatchNorm2d) == gate


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_features_are_timms_pre_logits(name):
    own, images = timm.create_model(name), torch.rand(2, 3, 160, 160)
    found = uq.nn.features(own, images)
    assert own.training
    torch.testing.assert_close(found, own.eval().forward_head(own.forward_features(images), pre_logits=True))


def test_a_network_whose_last_listed_layer_is_not_its_head_has_no_features():
    class HeadFirst(nn.Module):
        def __init__(self):
            super().__init__()
            self.head, self.body = nn.Linear(5, 2), nn.Conv2d(3, 5, 1)

        def forward(self, images):
            return self.head(self.body(images).mean((2, 3)))

    with pytest.raises(uq.InputError, match="Define the head last"):
        uq.nn.features(HeadFirst(), IMAGES)
