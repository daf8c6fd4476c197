"""Cut down the work of every command that a test runs in its own process."""

from functools import partial

from uq_lightning.cli import evaluate, train

# These are the slowest part of so small a run.
USUAL = ("calibration", "referral", "examples", "onsets", "augmentation", "discrimination")
MOST = {"max_images": 2, "count": 2, "size": 32, "max_classes": 0, "draws": 2}


def cut(value, key=""):
    if key == "data" or (key == "preprocessing" and "Vectors" in str(value)):
        return value
    if isinstance(value, dict):
        certifies = "radii" in value and "draws" in value  # which two draws could not
        enough = {"draws": max(64, MOST["draws"])} if certifies else {}
        return {name: cut(each, name) for name, each in value.items()} | enough
    if isinstance(value, list):
        return [4] if key in ("widths", "hidden", "severities") else list(map(cut, value))
    if key == "name" and str(value).startswith(("resnet", "vit_")):
        return "test_resnet"
    if key in MOST and (value or key != "draws"):  # no draws means the checkpoint's own
        return min(value or MOST[key], MOST[key])
    return {"pretrained": False, "val_check_interval": 1.0}.get(key, value)


def cut_down(resolve, left_out, composed):
    config = cut(resolve(composed))
    for settings in (config["trainer"], config.get("teacher") or {}):
        if settings.get("max_steps"):
            settings["max_steps"] = 2
    for group in {"callbacks", "evaluations"} & set(config):
        config[group] = {name: each for name, each in config[group].items() if name not in left_out}
    return config


def shorten(monkeypatch, keeps_figures):
    """Two steps of a tiny network, with or without the usual callbacks and evaluations."""
    for command in (train, evaluate):
        monkeypatch.setattr(command, "resolve", partial(cut_down, command.resolve, () if keeps_figures else USUAL))
