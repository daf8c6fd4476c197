import signal

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from support import SCORED, metrics, predictions, run, save_image

import uq_lightning as uq
from uq_lightning.data import Digits
from uq_lightning.data.image_set import ImageSet
from uq_lightning.evaluations import CertifiedAccuracy
from uq_lightning.evaluations.context import EvaluationContext
from uq_lightning.training import HeatModule

CERTIFIED = ("evaluations=certified", "evaluations.certified.draws=400")
NOTHING = ("evaluations=[]", "callbacks=[]")


def heat(teacher, folder, *settings):
    quick = ("trainer.val_check_interval=0.5", "trainer.accelerator=cpu")
    return "experiment=digits_heat", f"checkpoint={teacher}/model.pt", *quick, *settings, f"output_dir={folder}"


def test_smoothing_certifies_more_and_refits_the_teachers_steps(digits_run, tmp_path):
    settings = ("evaluations=[discrimination,certified]", "evaluations.discrimination.max_classes=0", CERTIFIED[1])
    settings += ("callbacks=[certified,attacks]", "radii=[0,0.25,0.75]", "trainer.max_steps=150")
    settings += ("trainer.val_check_interval=1.0",)
    assert run("uq-train", *heat(digits_run, tmp_path / "heat", *settings)) == 0
    certify = (*CERTIFIED, "sigma=0.25", "repeat=false")
    assert run("uq-eval", f"checkpoint={digits_run}/model.pt", *certify, f"output_dir={tmp_path}/teacher") == 0
    student, teacher = metrics(tmp_path / "heat"), metrics(digits_run) | metrics(tmp_path / "teacher")
    assert student["test/certified_accuracy@0.25"] > teacher["test/certified_accuracy@0.25"]
    assert student["test/accuracy"] > teacher["test/accuracy"] - 0.03
    assert student["posthoc/temperature"] != teacher["posthoc/temperature"]
    # No attack gets inside a certified radius, and none needs the distance between two digits, which is about 3.
    assert 0.25 < student["val/attack_distance_median"] < 2
    assert 0 < student["val/certified_accuracy@0.25"] < student["val/certified_accuracy@0"]
    assert student["test/certified_accuracy@0.75"] is None  # 400 staged draws cannot reach it
    assert "test/certified_radius_median" not in student
    assert uq.load(tmp_path / "heat").predictor(torch.rand(2, 1, 8, 8)).shape == (2, 1, 10)
    assert all(
        text in (tmp_path / "heat" / "report.html").read_text() for text in ("σ = 0.25", "α = 0.001", "400 draws")
    )


def test_fixed_draws_give_the_radii(digits_run, tmp_path):
    settings = ("evaluations=[certified,attacks]", "sigma=0.12", "evaluations.certified.staged=false", CERTIFIED[1])
    settings += ("evaluations.attacks.steps=10", "evaluations.attacks.max_images=9", "repeat=false")
    assert run("uq-eval", f"checkpoint={digits_run}/model.pt", *settings, f"output_dir={tmp_path}") == 0
    scores, figures = pd.read_csv(tmp_path / "scores.csv"), metrics(tmp_path)
    radii = scores["certified_radius"].where(scores["certified_class"] == predictions(tmp_path)["label"].astype(int), 0)
    assert figures["test/certified_accuracy@0.12"] == pytest.approx((radii >= 0.12).mean())
    assert figures["test/abstention_rate"] == pytest.approx(scores["certified_class"].isna().mean())
    assert [figures[f"test/certified_radius_{name}"] for name in ("median", "mean", "max")] == pytest.approx(
        radii.agg(["median", "mean", "max"]).tolist()
    )
    attacked = scores.dropna(subset="distance_to_other_class")
    assert len(attacked) == 9
    assert (
        figures["test/radius_estimate_refuted"]
        == (attacked["distance_to_other_class"] < attacked["radius_estimate"]).mean()
    )


def test_several_implicit_steps_resume_exactly(digits_run, tmp_path, monkeypatch):
    settings = ("model=heat_script", "model.loss.projections=2", "trainer.max_steps=20", *NOTHING)
    assert run("uq-train", *heat(digits_run, tmp_path / "whole", *settings)) == 0
    losses, teachers = HeatModule.losses, []

    def interrupted(module, teacher, images):
        values = losses(module, teacher, images)
        teachers.append(teacher.body[0].weight.sum().item())
        if module.global_step == 13:
            signal.raise_signal(signal.SIGTERM)
        return values

    monkeypatch.setattr(HeatModule, "losses", interrupted)
    assert [run("uq-train", *heat(digits_run, tmp_path / "parts", *settings)) for _ in range(2)] == [143, 0]
    assert (np.flatnonzero(np.diff(teachers)) + 1).tolist() == [4, 8, 12, 16]
    torch.testing.assert_close(*(uq.load(tmp_path / name).state_dict() for name in ("whole", "parts")), atol=0, rtol=0)


def test_no_labels_are_needed(digits_run, tmp_path):
    for number, pixels in enumerate(Digits().read().pixels[:40, 0]):
        save_image(tmp_path / "images" / f"{number}.png", 15 * pixels)
    data = ("data=unlabelled", f"data.images={tmp_path}/images", "trainer.max_steps=4")
    data += (CERTIFIED[1], "evaluations.attacks.steps=10")
    assert run("uq-train", *heat(digits_run, tmp_path / "run", *data)) == 0
    figures = metrics(tmp_path / "run")
    assert figures["test/certified_share@0"] == pytest.approx(1 - figures["test/abstention_rate"])
    assert figures["test/certified_share@0"] >= 0.25
    assert not {"test/accuracy", "test/certified_accuracy@0", "posthoc/temperature"} & set(figures)


def test_two_processes_certify_as_one_does(digits_run, tmp_path):
    settings = ("trainer.devices=2", "trainer.max_steps=6", "model.loss.factor=0.1", *CERTIFIED)
    settings += ("callbacks=[certified]", "callbacks.certified.max_images=33")
    assert run("uq-train", *heat(digits_run, tmp_path / "two", *settings)) == 0
    assert run("uq-eval", f"checkpoint={tmp_path}/two/model.pt", f"output_dir={tmp_path}/one") == 0
    model, two = uq.load(tmp_path / "two"), metrics(tmp_path / "two")
    catalogue = model.provenance.catalogue(model.task)
    images = ImageSet.of(catalogue, model.preprocessing, model.task).subset(catalogue.rows["split"].to_numpy() == "val")
    expected = CertifiedAccuracy(0.25, draws=1000, max_images=33)(EvaluationContext(model, images, 0)).flat("val/")
    expected |= {key: value for key, value in metrics(tmp_path / "one").items() if "certified" in key}
    assert {key: two[key] for key in expected} == expected


@pytest.mark.parametrize("perturbation", ["noise", "smoothadv", "adversarial"])
def test_baselines_train_and_can_be_smoothed(digits_run, tmp_path, perturbation):
    assert run("uq-train", *SCORED, f"perturbation={perturbation}", f"output_dir={tmp_path}/base") == 0
    assert metrics(tmp_path / "base")["test/accuracy"] > 0.3
    assert metrics(tmp_path / "base")["val/nll"] != metrics(digits_run)["val/nll"]
    assert run("uq-train", *heat(tmp_path / "base", tmp_path / "heat", "trainer.max_steps=2", *NOTHING)) == 0
    assert metrics(tmp_path / "heat")["val/teacher_agreement"] > 0.7


def test_a_lipschitz_student_without_a_teacher_says_what_to_run_first(tmp_path, capsys):
    assert run("uq-train", "model=heat_lipschitz", "preprocessing=digits", f"output_dir={tmp_path}") == 2
    assert "uq-train experiment=digits output_dir=RUN" in capsys.readouterr().err


def test_the_imagenet_recipe_on_a_small_folder(tmp_path):
    try:
        head = timm.create_model("resnet50.a1_in1k", pretrained=True).fc.weight
    except OSError:
        pytest.skip("the weights cannot be downloaded")
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (8, 40, 50, 3))):
        save_image(tmp_path / "images" / ("n01440764", "n02123045")[number % 2] / f"{number}.JPEG", pixels)
    small = ("preprocessing.size=32", "trainer.max_steps=2", "batch_size=2", "trainer.val_check_interval=2")
    small += ("evaluations.certified.draws=200", "evaluations.attacks.steps=5", "calibration=none", "callbacks=[]")
    data = (f"data.images={tmp_path}/images", f"output_dir={tmp_path}/run")
    assert run("uq-train", "experiment=imagenet_heat", *small, *data) == 0
    model = uq.load(tmp_path / "run")
    assert model.classes.names[281] == "n02123045"
    assert 0 < (model.network.body.fc.weight - head).abs().max() < 1e-3
    found = metrics(tmp_path / "run")
    assert 200 >= found["test/certified_passes"] - 100 >= 100  # after the draws that choose the classes
    assert found["test/certified_radius_ceiling"] == uq.evaluations.CertifiedAccuracy(0.25, draws=200, top=5).ceiling
    assert "test/certified_accuracy@0.125_high" in found  # this radius is below the ceiling, and is measured
    assert found["test/certified_accuracy@0.25"] is None  # past the ceiling of so few draws
    assert "Certified top-5 accuracy" in (tmp_path / "run" / "report.html").read_text()
