import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import FLOW, metrics, predictions, run, save_image

import uq_lightning as uq
from uq_lightning.data import Digits
from uq_lightning.flows import Solver
from uq_lightning.report.earlier import kept_defaults
from uq_lightning.training import FlowModule

UNDRAWN = ("callbacks=[]", "evaluations=[density]")
EXPLOITED = ("solver.method=midpoint", "model.kinetic=0", "model.jacobian=0", "trainer.max_steps=90")


def test_the_run_folder(flow_run):
    figures, logged = metrics(flow_run), pd.read_csv(next(flow_run.glob("logs/*/metrics.csv")))
    assert abs(figures["val/solver_gap"]) < 0.02
    assert set(logged["train/function_evaluations_forward"].dropna()) == {4}
    penalties = 0.6 * logged["train/kinetic_energy"] + 0.3 * logged["train/jacobian_norm"]
    assert (logged["train/loss"] - logged["train/bits_per_dim"] - penalties).abs().max() < 1e-5
    samples = np.asarray(Image.open(flow_run / "charts" / "val" / "samples.png").convert("L")) / 255
    assert samples.mean() == pytest.approx(Digits().read().pixels.mean() / 16, abs=0.15)
    assert all(text in (flow_run / "report.html").read_text() for text in ("Samples", "Real images", "Kinetic energy"))


def test_prediction_flags_an_unfamiliar_image(flow_run, tmp_path):
    familiar = predictions(flow_run).sort_values("novelty").iloc[0]
    save_image(tmp_path / "images" / "digit.png", (Digits().read().pixels[int(familiar["id"]), 0] * (255 / 16)).round())
    save_image(tmp_path / "images" / "white.png", np.full((8, 8), 255))
    assert (
        run("uq-predict", f"checkpoint={flow_run}/model.pt", f"input={tmp_path}/images", f"output_dir={tmp_path}") == 0
    )
    table = predictions(tmp_path)
    assert list(table) == ["id", "bits_per_dim", "novelty", "refer", "reason"]
    assert table["refer"].tolist() == [0, 1]
    assert table["bits_per_dim"][0] == pytest.approx(familiar["bits_per_dim"], abs=1e-3)


def test_sampling(flow_run, tmp_path, capsys):
    def drawn(name, *settings):
        assert run("uq-sample", f"checkpoint={flow_run}/model.pt", *settings, f"output_dir={tmp_path / name}") == 0
        return np.stack([np.asarray(Image.open(path), float) for path in sorted((tmp_path / name).glob("*.png"))])

    many = drawn("many", "count=70")
    assert many.shape == (70, 8, 8)
    assert len(np.unique(many, axis=0)) == 70
    assert np.abs(many.mean(0) / 255 - Digits().read().pixels.mean(0) / 16).mean() < 0.1
    assert np.array_equal(drawn("few", "count=2"), many[:2])
    assert not np.array_equal(drawn("other", "count=2", "seed=1"), many[:2])
    assert drawn("cold", "count=3", "temperature=0").std(0).max() == 0
    assert run("uq-sample", f"checkpoint={flow_run}/model.pt", f"output_dir={tmp_path}/few") == 2
    assert "not the same settings" in capsys.readouterr().err


def test_the_wrong_kind_of_model_is_refused(flow_run, digits_run, tmp_path, capsys):
    assert run("uq-sample", f"checkpoint={digits_run}/model.pt", f"output_dir={tmp_path}") == 2
    assert "this is a classifier" in capsys.readouterr().err
    assert run("uq-eval", f"checkpoint={flow_run}/model.pt", "evaluations=referral", f"output_dir={tmp_path}") == 2
    assert "Referral cannot be used with a flow" in capsys.readouterr().err


def test_a_coarse_solver_is_warned_of(tmp_path, capsys):
    assert run("uq-train", *FLOW, *UNDRAWN, *EXPLOITED, "model.max_gap=null", f"output_dir={tmp_path}") == 0
    assert "disagree by" in capsys.readouterr().err
    assert "disagree by" in (tmp_path / "report.html").read_text()


def test_an_exploited_solver_is_refined_and_a_run_that_fails_resumes_exactly(tmp_path, monkeypatch, capsys):
    command = ("uq-train", *FLOW, *UNDRAWN, *EXPLOITED, "model.max_gap=0.02", "trainer.val_check_interval=30")
    step = FlowModule.training_step
    assert run(*command, f"output_dir={tmp_path}/whole") == 0
    logged = pd.read_csv(next(tmp_path.glob("whole/logs/*/metrics.csv"))).set_index("step")
    work = logged["train/function_evaluations_forward"].dropna()
    assert work.iloc[0] < work.loc[:60].iloc[-1]
    assert abs(metrics(tmp_path / "whole")["val/solver_gap"]) < 0.04

    def failing(module, *arguments):
        if module.global_step == 70:
            module.solver = Solver(max_steps=1, tolerance=1e-7)
        return step(module, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(FlowModule, "training_step", failing)
        assert run(*command, f"output_dir={tmp_path}/cut") == 2
    assert "passed its solver's max_steps" in capsys.readouterr().err
    assert run(*command, f"output_dir={tmp_path}/cut") == 0
    assert "Resuming at step 60" in capsys.readouterr().out
    torch.testing.assert_close(*(uq.load(tmp_path / name).state_dict() for name in ("cut", "whole")), atol=0, rtol=0)


def test_a_run_of_an_earlier_release_keeps_its_solver_and_penalties():
    def config(kinetic, step, **others):
        return {"model": {"kinetic": kinetic, "likelihood": {"alpha": 0.05}, **others}, "solver": {"step": step}}

    stored, today = config(0.01, 0.25), config(0.1, 1.0, max_gap=0.05)
    kept = {"model.kinetic": 0.01, "model.max_gap": None}
    assert kept_defaults(stored, today, {"model"}, edition=2) == kept | {"solver.step": 0.25}
    assert kept_defaults(stored, today, {"solver"}, edition=2) == kept


def test_two_processes_with_the_adaptive_adjoint(tmp_path):
    settings = ("solver=dopri5", "trainer.devices=2", "trainer.max_steps=4", f"output_dir={tmp_path}/two")
    assert run("uq-train", *FLOW, *settings) == 0
    assert run("uq-eval", f"checkpoint={tmp_path}/two/model.pt", f"output_dir={tmp_path}/one") == 0
    assert metrics(tmp_path / "two")["test/bits_per_dim"] == pytest.approx(
        metrics(tmp_path / "one")["test/bits_per_dim"], abs=1e-4
    )
    assert pd.read_csv(next(tmp_path.glob("two/logs/*/metrics.csv")))["train/function_evaluations_backward"].min() > 6


def test_a_toy_density(tmp_path):
    small = ("data.count=500", "network.hidden=[8]", "trainer.max_steps=2", "trainer.val_check_interval=2")
    assert run("uq-train", "experiment=toy_flow", *small, f"output_dir={tmp_path}") == 0
    assert all(
        text in (tmp_path / "report.html").read_text() for text in ("It integrates to 0.9", "Paths to the normal")
    )
    assert run("uq-sample", f"checkpoint={tmp_path}/model.pt", "count=5", f"output_dir={tmp_path}/out") == 0
    assert pd.read_csv(tmp_path / "out" / "samples.csv").shape == (5, 2)


@pytest.mark.parametrize(
    ("name", "shape"), [("mnist", (1, 28, 28)), ("cifar10", (3, 32, 32)), ("imagenet64", (3, 64, 64))]
)
def test_published_recipes_take_a_few_steps(tmp_path, name, shape):
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (6, 64, 64, 3))):
        save_image(tmp_path / "images" / f"{number}.png", pixels)
    data = ("data=unlabelled", f"data.images={tmp_path}/images", f"output_dir={tmp_path}/run")
    small = ("network.hidden=[4]", "network.blocks=1", "batch_size=2", "trainer.max_steps=2")
    assert run("uq-train", f"experiment={name}_flow", *small, "trainer.val_check_interval=2", *UNDRAWN, *data) == 0
    assert 7 < metrics(tmp_path / "run")["test/bits_per_dim"] < 9
    assert 0 < metrics(tmp_path / "run")["val/kinetic_energy"] < 0.01  # it starts at rest, and has had two steps
    assert uq.load(tmp_path / "run").sample(1).shape == (1, *shape)
