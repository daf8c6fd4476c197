"""Calibration takes the outputs of the module's own step where they are the right ones, and only there."""

import pytest
import torch
from stock import Stock, among, by_hand, examples, loader, network, normalise, three, validated

from uq_lightning import InputError
from uq_lightning.callbacks import Calibration

IMAGES, LABELS = examples()


def module_with(step, forward=lambda model, images: model(images)):
    class Own(Stock):
        def forward(self, images):
            return forward(self.model, images)

        def validation_step(self, batch, batch_idx):
            step(self, batch[0])

    return Own()


def in_training_mode(module, images):
    module.model[2].train()
    module(images)
    module.eval()


def with_other_weights(module, images):
    torch.func.functional_call(module, {"model.3.bias": torch.tensor([9.0, 0, 0])}, images)


def twice(module, images):
    module(images)
    with module.model.register_forward_hook(lambda *given: -given[2]):
        module(images)


@pytest.mark.parametrize(
    ("step", "extra"),
    [
        (lambda module, images: module(images), 0),
        (lambda module, images: (module(images.clone()), module(images.flip(3))), 21),
        (lambda module, images: module.model(images), 1),
        (lambda module, images: module.forward(images), 0),
    ],
)
def test_it_costs_no_second_pass(step, extra):
    module, passed = module_with(step), []
    module.model[0].register_forward_hook(lambda _, given, __: passed.append(len(given[0])))
    validated(module, loader(), Calibration())
    assert sum(passed) == 21 + extra


STEPS = {
    "none": lambda module, images: None,
    "whole": lambda module, images: module(images),
    "part": lambda module, images: module.model(images),
    "outputs changed": lambda module, images: module(images).mul_(3),
    "images changed": lambda module, images: (module(images.clone()), module(images.add_(1))),
    "training mode": in_training_mode,
    "other weights": with_other_weights,
    "twice": twice,
}
FORWARDS = {
    "plain": lambda model, images: model(images),
    "scaled": lambda model, images: model(images) / 2,
    "scaled in place": lambda model, images: model(images).div_(2),
    "normalising": lambda model, images: model(normalise(images)),
    "normalising in place": lambda model, images: model(images.sub_(0.5).mul_(2)),
}


@pytest.mark.parametrize("forward", FORWARDS)
def test_the_figures_are_those_of_forward_on_the_batch_where_the_step_scores_nothing(forward):
    expected = by_hand(FORWARDS[forward](network().eval(), IMAGES.clone()), LABELS)
    for name, step in STEPS.items():
        found = validated(module_with(step, FORWARDS[forward]), loader(), Calibration())
        assert among(found, expected) == pytest.approx(expected, rel=1e-5), name


def test_a_network_that_works_in_place_does_not_spoil_the_images():
    modules = (
        module_with(STEPS["whole"], forward)
        for forward in (FORWARDS["normalising in place"], lambda model, images: model((images - 0.5) * 2))
    )
    first, second = (validated(module, loader(), *three()) for module in modules)
    assert first == second


def test_a_step_that_calls_its_network_on_other_images_alone_is_refused():
    with pytest.raises(InputError, match=r"other images than the batch's.*network="):
        validated(module_with(lambda module, images: module(normalise(images))), loader(), Calibration())
