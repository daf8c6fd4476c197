"""What a kind of run does not read is refused, in a sweep before any job is launched."""

import pytest
from support import run


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ("model=probe network=timm network.batch_renorm=true", "network.batch_renorm"),
        ("model=probe task=multilabel +network.ordinal=true", "network.ordinal"),
        ("model=probe task=segmentation augmentation=mirror", "augmentation"),
        ("model=probe monitor.metric=val/ece", "monitor.metric"),
        ("model=refit checkpoint={} model.weights=own.pt", "model.weights"),
    ],
)
def test_each_is_refused_by_name(digits_run, tmp_path, capsys, settings, key):
    assert run("uq-train", "-m", *settings.format(digits_run).split(), f"output_dir={tmp_path}") == 2
    said = capsys.readouterr().err
    assert f"{key} would do nothing" in said
    assert "No job was launched" in said
