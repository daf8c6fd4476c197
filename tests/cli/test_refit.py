"""What a refit keeps, and which images may calibrate and test a model."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from formats.clinic import write_clinic
from support import BARE, metrics, predictions, run

import uq_lightning as uq
from uq_lightning.models.provenance import unseen_mask
from uq_lightning.posthoc import ReferByRate
from uq_lightning.runs.inherited_steps import inherited_steps

SMALL = (*BARE, "data=table", "data.label_column=label")
STEPS = "calibration=none familiarity.shrinkage=0.2 screening=specificity screening.specificity=0.6"


def data(folder):
    return f"data.images={folder}/images", f"data.labels={folder}/labels.csv"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    write_clinic(folder)
    assert run("uq-train", *SMALL, *data(folder), *STEPS.split(), "split.val=0.5", f"output_dir={folder}/run") == 0
    return folder / "run"


def refit(trained, folder, *settings):
    return run("uq-train", "model=refit", f"checkpoint={trained}", "evaluations=[]", *settings, f"output_dir={folder}")


def test_a_refit_keeps_each_step_that_is_not_named_and_adds_none(trained, tmp_path):
    assert refit(trained, tmp_path, "familiarity.rate=0.2", "referral=none") == 0
    check, rule = uq.load(tmp_path).posthoc
    assert (check.rate, check.shrinkage, rule.specificity) == (0.2, 0.2, 0.6)
    assert check.threshold < uq.load(trained).familiarity.threshold


def test_a_single_key_of_a_step_that_the_config_lacks_is_refused(trained, tmp_path, capsys):
    assert refit(trained, tmp_path, "screening.sensitivity=0.95") == 2
    assert "screening.sensitivity" in capsys.readouterr().err


def test_an_ensembles_members_must_agree_on_what_a_step_promises():
    assert (
        inherited_steps([[ReferByRate(0.1, threshold=1)], [ReferByRate(0.1, threshold=2)], []], ())["referral"][0].rate
        == 0.1
    )
    members = [[ReferByRate(0.1)], [ReferByRate(0.2)]]
    assert inherited_steps(members, ["referral"]) == {}
    with pytest.raises(uq.InputError, match="referral="):
        inherited_steps(members, ())


@pytest.mark.parametrize(
    ("is_alone", "count"), [(False, 36), (True, pytest.approx(1797 * 0.8 * (0.01 + 0.99 / 2), abs=2))]
)
def test_laplace_on_new_data_is_fitted_on_more_than_a_sliver(trained, digits_run, tmp_path, is_alone, count):
    """The bias's feature is 1, so its entry of the sum of φ φᵀ counts the images."""
    if is_alone:
        model, settings = shutil.copy(digits_run / "model.pt", tmp_path), ("data=digits",)
    else:
        write_clinic(tmp_path, shade=1)
        model, settings = trained, ("data=table", "data.label_column=label", *data(tmp_path))
    assert refit(model, tmp_path / "new", "predictor=laplace", "predictor.draws=2", *settings) == 0
    _, _, spreads, inward, _ = uq.load(tmp_path / "new").predictor.statistics
    assert round(float(inward[-1].square() @ spreads)) == count
    assert uq.load(tmp_path / "new").provenance.count == uq.load(model).provenance.count


def test_a_seen_image_takes_its_patient_with_it_and_a_blank_one_does_not():
    prints, groups = np.arange(6), np.arange(6) // 2
    kept, said = unseen_mask(prints, groups, np.array([1, 2]), blank=prints == 2)
    assert (kept.tolist(), said[:10]) == ([False] * 2 + [True] * 4, "1 of the 6")
    with pytest.raises(uq.InputError, match="keep_seen"):
        unseen_mask(prints, groups, prints[::2])


@pytest.mark.parametrize("split", ["split.seed=0", "split.folds=2"])
def test_copies_of_training_images_neither_calibrate_nor_test(tmp_path, split):
    write_clinic(tmp_path)
    for number in range(2, 20, 2):  # the first ten patients share a left eye
        shutil.copy(tmp_path / "images" / "00.png", tmp_path / "images" / f"{number:02}.png")
    assert run("uq-train", *SMALL, *data(tmp_path), split, "split.val=0.5", f"output_dir={tmp_path}/run") == 0
    found = metrics(tmp_path / "run")
    assert predictions(tmp_path / "run")["id"].astype(int).min() >= 20
    assert pd.read_csv(tmp_path / "run" / "calibration_predictions.csv")["id"].min() >= 20
    assert found["test/seen_images"] == 0 < found["test/left_out_images"]
    assert found["test/images"] + found["test/left_out_images"] == (60 if "folds" in split else 12)


def test_a_network_without_features_goes_without_the_check_unless_it_is_asked_for(tmp_path, monkeypatch, capsys):
    def refuse(*_):
        raise uq.InputError("It has no features.")

    monkeypatch.setattr("uq_lightning.models.model.features", refuse)
    assert run("uq-train", *BARE, "familiarity=distance", f"output_dir={tmp_path}") == 2
    assert "no features" in capsys.readouterr().err
    assert run("uq-train", *BARE, f"output_dir={tmp_path}") == 0
    assert uq.load(tmp_path).familiarity is None


def test_pictures_of_something_else_are_referred_by_default(digits_run):
    images = torch.rand(20, 1, 8, 8).round()
    assert uq.load(digits_run).predict(images).unfamiliar.mean() >= 0.9


def test_the_library_refers_blank_images_as_the_commands_do(digits_run):
    model, images = uq.load(digits_run), torch.zeros(20, 1, 8, 8)
    images[10:] = torch.rand(10, 1, 8, 8)
    seen = []

    def keep(trial):
        seen.append(trial.predictions)
        return uq.evaluations.ReportSection("Nothing")

    uq.evaluate(model, torch.utils.data.TensorDataset(images, torch.arange(20) % 10), evaluations=[keep])
    assert seen[0].blank.tolist() == [True] * 10 + [False] * 10
    assert seen[0].refer.tolist() == model.predict(images).refer.tolist()


@pytest.mark.parametrize(("setting", "status"), [("referral: {rate: 0.5}", 0), ("optimizer: {lr: 0.1}", 2)])
def test_a_setting_in_a_users_file_takes_effect_or_is_refused(trained, tmp_path, capsys, setting, status):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "base.yaml").write_text(f"# @package _global_\n{setting}\n")
    (tmp_path / "experiment" / "mine.yaml").write_text(
        "# @package _global_\ndefaults: [base, {override /model: refit}]\n"
    )
    line = ("--config-dir", tmp_path, "experiment=mine", f"checkpoint={trained}", "evaluations=[]")
    assert run("uq-train", *line, f"output_dir={tmp_path}/new") == status
    if status:
        assert "optimizer.lr would do nothing" in capsys.readouterr().err
    else:
        assert [step.rate for step in uq.load(tmp_path / "new").posthoc if isinstance(step, ReferByRate)] == [0.5]


def test_a_top_that_holds_every_class_is_refused_before_training(tmp_path, capsys):
    top = ("evaluations=certified", "sigma=0.25", "evaluations.certified.top=10")
    assert run("uq-train", *BARE, *top, f"output_dir={tmp_path}") == 2
    assert "needs more classes" in capsys.readouterr().err
    assert not (tmp_path / "checkpoints").exists()
