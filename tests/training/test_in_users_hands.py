"""The three modules where a user's own network, mode or data differs from what the commands give them."""

import copy
import math

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from stock import examples, loader, network, trainer
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import uq_lightning as uq
from uq_lightning.training import ClassifierModule, FlowMatchingModule, FlowModule, HeatModule

IMAGES, LABELS = examples()
POINTS = torch.randn(32, 2, generator=torch.Generator().manual_seed(0))
FLOWS = pytest.mark.parametrize("kind", [FlowModule, FlowMatchingModule])


class Field(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Tanh(), nn.Linear(8, 2))

    def forward(self, time, z):
        return self.layers(z)


@FLOWS
def test_a_flow_gives_the_same_in_any_mode_and_is_left_as_it_was(kind):
    module = kind(Field())
    trainer(max_epochs=1).fit(module, DataLoader(POINTS, 16))
    resting, state = copy.deepcopy(module).eval(), copy.deepcopy(module.state_dict())
    samples, bits = resting.model.sample(4), resting(POINTS[:4])
    for mode in (torch.enable_grad, torch.inference_mode):
        with mode():
            torch.testing.assert_close(module.train().model.sample(4), samples)
            torch.testing.assert_close(module(POINTS[:4].clone()), bits)
    torch.testing.assert_close(module.state_dict(), state)
    assert all(layer.training for layer in module.modules())


def test_a_blocks_divergence_under_inference_mode_is_its_fields_trace():
    class Linear(nn.Linear):
        def forward(self, time, z):
            return super().forward(z)

    field = Linear(2, 2)
    with torch.inference_mode():
        moved = uq.flows.ContinuousFlow(field)(POINTS.clone(), uq.flows.Solver(), None)
    torch.testing.assert_close(moved.log_determinant, field.weight.detach().trace().expand(32))


def test_an_adjoint_differentiates_the_field_that_was_solved():
    flow = uq.flows.ContinuousFlow(Field())
    direct, adjoint = (
        torch.autograd.grad(flow(POINTS, uq.flows.Solver("rk4", 0.1, adjoint=each), None).end.sum(), flow.parameters())
        for each in (False, True)
    )
    torch.testing.assert_close(adjoint, direct, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("kind", [FlowModule, FlowMatchingModule, ClassifierModule, HeatModule])
def test_bad_data_is_named_as_the_cause(kind, value):
    is_flow = kind in (FlowModule, FlowMatchingModule)
    data = (POINTS if is_flow else IMAGES).clone()
    data[9, 0] = value
    module = kind(Field() if is_flow else network())
    with pytest.raises(uq.InputError, match=r"batch of step 2 holds a missing"):
        trainer(max_epochs=1).fit(module, DataLoader(list(zip(data, LABELS, strict=False)), 8))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_neither_batch_renorms_gradients_nor_its_statistics(reentrant):
    plain = nn.Sequential(nn.Conv2d(3, 4, 3), uq.nn.BatchRenorm2d(4, momentum=0.5), nn.ReLU(), nn.Conv2d(4, 2, 1))
    saving = copy.deepcopy(plain)
    batches = [each.clone().requires_grad_() for each in (IMAGES[:4], IMAGES[4:8], IMAGES[:4])]  # the first comes twice
    sum(weight * plain(each).square().mean() for weight, each in enumerate(batches, 1)).backward()
    outputs = [checkpoint(saving, each, use_reentrant=reentrant) for each in batches]
    sum(weight * each.square().mean() for weight, each in enumerate(outputs, 1)).backward()
    torch.testing.assert_close(*([each.grad for each in net.parameters()] for net in (saving, plain)))
    torch.testing.assert_close(saving.state_dict(), plain.state_dict())


def test_the_schedule_moves_only_the_renorm_limits_that_the_user_left_open():
    norms = uq.nn.BatchRenorm2d(3, r_max=3.0), uq.nn.BatchRenorm2d(3), uq.nn.BatchRenorm2d(3)
    uq.nn.set_renorm_limits(norms[1], 1.5, 0.5)
    trainer(max_steps=2).fit(ClassifierModule(nn.Sequential(*norms, network())), loader())
    r_max, d_max = uq.nn.renorm_limits(0.5)
    assert [each.limits for each in norms] == [(3.0, d_max), (1.5, 0.5), (r_max, d_max)]


def test_after_several_implicit_steps_agreement_is_with_the_first_teacher():
    teacher = network().eval()
    loss = uq.smoothing.HeatLoss(2.0, fit="logits", factor=0.25, noisy=1.0, steps=3)
    module = HeatModule(teacher, lambda weights: torch.optim.Adam(weights, 0.3), loss=loss, seed=0)
    (fitting := trainer(max_epochs=3)).fit(module, loader(), loader())
    agreement = (module.eval()(IMAGES).argmax(1) == teacher(IMAGES).argmax(1)).double().mean()
    assert agreement < 0.9
    assert fitting.callback_metrics["val/teacher_agreement"] == pytest.approx(agreement)


def test_the_validation_at_which_training_stops_early_is_measured():
    measured = []

    def note(context):
        measured.append(fitting.current_epoch)
        return uq.evaluations.Calibration()(context)

    callbacks = [uq.callbacks.Evaluate([note], every_n_validations=9), EarlyStopping("val/nll", 99, patience=2)]
    fitting = trainer(*callbacks, max_epochs=20, num_sanity_val_steps=0)
    fitting.fit(ClassifierModule(network()), loader(), loader())
    assert measured == [fitting.current_epoch - 1] == [2]
