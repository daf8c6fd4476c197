import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from support import QUICK, metrics, predictions, run, save_image

from uq_lightning.report.tables import write_csv

CLASSES = ("<script>alert(1)<", "=1+1", "$x_1^$")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_report_in_a_browser(tmp_path):
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (60, 8, 8))):
        save_image(tmp_path / "images" / CLASSES[number % 3] / f"<b>{number}.png", pixels)
    data = ("data=folder", f"data.images={tmp_path}/images", "evaluations.discrimination.max_classes=3")
    assert run("uq-train", *QUICK, *data, f"output_dir={tmp_path}/run") == 0
    assert "'=1+1" in set(predictions(tmp_path / "run")["label"])
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, events = browser.new_page(viewport={"width": 400, "height": 800}), []
        for event in ("request", "dialog", "pageerror", "console"):
            page.on(event, lambda happened: events.append(happened))
        page.set_content((tmp_path / "run" / "report.html").read_text(encoding="utf-8"))
        assert not events
        headlines = ["Accuracy", "Calibration error (ECE)", "Referred", "Unfamiliar images"]
        assert page.locator(".headline h3").all_inner_texts() == headlines
        assert page.locator(".headline b").first.inner_text() == f"{metrics(tmp_path / 'run')['test/accuracy']:.1%}"
        assert page.evaluate("document.images.length > 20 && [...document.images].every(image => image.naturalWidth)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert all(text in page.inner_text("body") for text in (*CLASSES, "<b>", "Confident mistakes"))


def test_formulas_are_written_as_text(tmp_path):
    write_csv(pd.DataFrame({"id": ["=a", "@b", "-1+c", "-1", "d-e"], "value": -0.5}), tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_text().split() == [
        "id,value",
        *(f"{text},-0.5" for text in ("'=a", "'@b", "'-1+c", "-1", "d-e")),
    ]
