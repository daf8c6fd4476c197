"""A batch that runs out of memory is halved, and gives what it would have given."""

import weakref
from functools import partial

import pandas as pd
import pytest
import torch
from small_memory import room_for, short_on_the_second_process
from support import QUICK, metrics, predictions, run
from torch import nn

import uq_lightning as uq
from uq_lightning.cli import launch
from uq_lightning.core.memory import Halving
from uq_lightning.models.inference import Inference


def network():
    return uq.nn.SmallConvNet(widths=(4,), hidden=8).build(classes=3, shape=(3, 8, 8)).eval()


def test_a_size_that_failed_is_not_tried_again():
    layer, halving, rows = nn.Linear(1, 1), Halving(), torch.rand(21, 1)
    with room_for(5) as failed:
        found = [halving.map(layer, rows) for _ in range(2)]
    assert failed == [21, 11, 6]
    torch.testing.assert_close(found, [layer(rows)] * 2)


def test_a_failed_parts_tensors_are_freed_before_the_next_try():
    held = []

    def work(rows):
        assert not any(tensor() is not None for tensor in held)
        if len(rows) > 1:
            activations, error = rows.clone(), MemoryError()  # the error and its frame now refer to each other
            held.append(weakref.ref(activations))
            raise error
        return rows

    assert Halving().map(work, torch.arange(4)).tolist() == [0, 1, 2, 3]
    assert len(held) == 2


def test_the_cpus_allocator_is_understood():
    def greedy(rows):
        return rows + torch.empty(2**60 if len(rows) > 2 else 0, dtype=torch.uint8).sum()

    assert Halving().map(greedy, torch.arange(7)).tolist() == list(range(7))


def test_one_row_that_does_not_fit_and_any_other_error_are_raised():
    with room_for(0) as failed, pytest.raises(torch.OutOfMemoryError):
        Halving().map(nn.Linear(1, 1), torch.rand(4, 1))
    assert failed == [4, 2, 1]
    halving = Halving(4)
    with pytest.raises(RuntimeError, match="shapes"):
        halving.map(nn.Linear(2, 1), torch.rand(4, 1))
    assert halving.size == 4


def test_a_certificate_has_the_same_noise_in_halved_batches():
    plain, images = nn.Sequential(nn.Flatten(), nn.Linear(3 * 5 * 5, 2)), torch.rand(3, 3, 5, 5)
    expected = uq.smoothing.certify(plain, images, 0.5, 500, alpha=0.3)
    with room_for(7) as failed:
        found = uq.smoothing.certify(plain, images, 0.5, 500, alpha=0.3)
    assert len(set(expected[1].tolist())) == 3
    assert [each.tolist() for each in found] == [each.tolist() for each in expected]
    assert failed == [100, 50, 25, 13]


def test_one_images_draws_are_halved():
    predictor, image = uq.predictors.TestTimeAugmentation(network(), uq.data.Augmentation()), torch.rand(1, 3, 8, 8)
    with room_for(3):
        found = predictor(image)
    torch.testing.assert_close(found, predictor(image))


def test_laplace_is_fitted_in_halves():
    plain, images = network(), torch.rand(30, 3, 8, 8)
    with room_for(8):
        found = uq.predictors.LastLayerLaplace(plain, prior_precision=1.0).fit(images)
    expected = uq.predictors.LastLayerLaplace(plain, prior_precision=1.0).fit(images)
    torch.testing.assert_close(found.covariance(images), expected.covariance(images), atol=1e-4, rtol=0)


def test_a_network_is_compiled_for_a_batch_that_fits(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    with room_for(40):
        assert Inference(compile=True).prepare(network(), (3, 8, 8)).size == 32


def test_a_flows_samples_and_likelihood_agree_within_the_solvers_tolerance(flow_run):
    flow = uq.load(flow_run)
    points = flow.sample(12)
    expected = flow.log_prob(points)
    with room_for(5):
        sampled, found = flow.sample(12), flow.log_prob(points)
    torch.testing.assert_close(sampled, points, atol=1e-3, rtol=0)
    torch.testing.assert_close(found, expected, atol=0, rtol=1e-3)


def test_evaluate_halves_a_users_own_batches():
    plain, batches = network(), [(torch.rand(30, 3, 8, 8), torch.arange(30) % 3)]
    evaluations = [uq.evaluations.Attacks(methods=["ddn"], steps=3, radii=[0.1])]
    with room_for(8):
        found = uq.evaluate(plain, batches, evaluations=evaluations)
    assert found == pytest.approx(uq.evaluate(plain, batches, evaluations=evaluations), abs=1e-4)


ROBUST = ("evaluations=[calibration,attacks,certified]", "sigma=0.25", "evaluations.attacks.steps=3")
ROBUST += ("evaluations.certified.draws=200", "evaluations.certified.max_images=8", "evaluations.attacks.max_images=40")


def assert_same_results(found, expected):
    ours, theirs = ({k: v for k, v in metrics(each).items() if not k.startswith("run/")} for each in (found, expected))
    assert ours == pytest.approx(theirs, abs=1e-4)
    pd.testing.assert_frame_equal(predictions(found), predictions(expected), atol=1e-4)


def test_a_whole_run_fits_the_memory_that_its_training_fitted(tmp_path):
    settings = (*QUICK[:-1], *ROBUST, "batch_size=16", "trainer.val_check_interval=1.0")
    assert run("uq-train", *settings, f"output_dir={tmp_path}/large") == 0
    with room_for(16):
        assert run("uq-train", *settings, f"output_dir={tmp_path}/small") == 0
    assert_same_results(tmp_path / "small", tmp_path / "large")


@pytest.mark.gpu
def test_attacks_fit_a_small_share_of_a_real_gpu():
    plain = uq.nn.SmallConvNet(widths=(64,), hidden=8).build(classes=3, shape=(3, 64, 64)).cuda().eval()
    batches = [(torch.rand(128, 3, 64, 64), torch.arange(128) % 3)]
    evaluate = partial(uq.evaluate, plain, batches, evaluations=[uq.evaluations.Attacks(methods=["ddn"], steps=5)])
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    expected, failures = evaluate(), torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.empty_cache()
    allowed = (torch.cuda.memory_reserved() + torch.cuda.max_memory_allocated()) / 2
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        assert evaluate() == pytest.approx(expected, rel=0.05, abs=1e-3)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures


def test_one_process_may_run_out_alone(digits_run, tmp_path, monkeypatch):
    settings = (f"checkpoint={digits_run}", "repeat=false", *ROBUST, "trainer.accelerator=cpu")
    assert run("uq-eval", *settings, f"output_dir={tmp_path}/one") == 0
    spawn = launch._spawn
    monkeypatch.setattr(launch, "_spawn", lambda work, *rest: spawn(partial(short_on_the_second_process, work), *rest))
    assert run("uq-eval", *settings, "trainer.devices=2", f"output_dir={tmp_path}/two") == 0
    assert_same_results(tmp_path / "two", tmp_path / "one")
