"""The task that the page on extending writes in one file, on images whose count of spots can be learnt."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import poisson
from support import metrics, predictions, run

import uq_lightning as uq

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"


def write_spots(count):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"image": [f"i{n}.png" for n in range(count)], "label": random.integers(0, 8, count)})
    Path("spots").mkdir()
    for name, spots in table.to_numpy():
        pixels = random.normal(80, 8, 64)
        pixels[random.permutation(64)[:spots]] += 140
        Image.fromarray(pixels.reshape(8, 8).clip(0, 255).astype(np.uint8)).save(f"spots/{name}")
    table.assign(patient=np.arange(count) // 2).to_csv("counts.csv", index=False)


def test_it_trains_calibrates_reports_and_predicts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in re.findall(r'```\w+ title="(.+?)"\n(.*?)```', PAGE.read_text(encoding="utf-8"), re.S):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content, encoding="utf-8")
    write_spots(300)
    data = ["data=table", "data.images=spots", "data.labels=counts.csv", "preprocessing.size=8"]
    small = ["network=small", "augmentation=none", "predictor=one_pass", "callbacks=[]", "trainer.max_steps=100"]
    assert run("uq-train", "--config-dir", "configs", "task=counting", *data, *small, "output_dir=run") == 0

    tested, found = predictions(Path("run")), metrics(Path("run"))
    labels = tested["label"].astype(int)
    assert found["test/mae"] == pytest.approx((labels - tested["rate"]).abs().mean())
    assert found["test/nll"] == pytest.approx(-poisson.logpmf(labels, tested["rate"]).mean())
    assert found["test/mae_low"] < found["test/mae"] < found["test/mae_high"] < 1  # a constant would give 2
    assert "Mean absolute error" in Path("run/report.html").read_text(encoding="utf-8")

    assert run("uq-eval", "checkpoint=run", "imports=[counting]", "rows=val", "keep_seen=true", "output_dir=val") == 0
    fitted_on = predictions(Path("val"))
    assert fitted_on["rate"].sum() == pytest.approx(fitted_on["label"].astype(int).sum(), rel=1e-5)
    assert uq.load("run", imports=["counting"]).posthoc[0].factor != 1

    assert run("uq-predict", "checkpoint=run", "imports=[counting]", "input=spots", "output_dir=new") == 0
    rates = predictions(Path("new")).set_index("id")["rate"]
    np.testing.assert_allclose(rates[tested["id"]], tested["rate"], rtol=1e-5)
