"""Lists what a release promises: public names with their arguments, and the commands' settings.

At a release, `python tests/formats/interface.py > tests/formats/released.json` renews the promise.
"""

import inspect
import json
import re
from importlib import import_module
from importlib.resources import files
from pathlib import Path

import yaml
from hydra.utils import get_object

import uq_lightning as uq

CONF = Path(str(files("uq_lightning.conf").joinpath("train.yaml"))).parent
PACKAGES = ("data", "flows", "metrics", "nn", "posthoc", "predictors", "smoothing")
# What `uq.load` and `predict` give. Of a model, the manual documents these methods alone.
MODELS = {"classifier.Classifier": ("predict", "accelerated", "table"), "flow.Flow": ("predict", "sample", "table")}
RECORDS = ("uq_lightning.predictions.Predictions", "uq_lightning.densities.Densities")


def arguments(function):
    """Each as `name` or `name=default`, with `*` before those that are by keyword only."""
    found = []
    for each in inspect.signature(function).parameters.values():
        stars = {each.KEYWORD_ONLY: "*, ", each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        default = "" if each.default is each.empty else "=" + re.sub(r" at 0x\w+", "", repr(each.default))
        if each.name != "self":  # a call cannot name `*args` or `**keywords`, so their names may change
            found.append(stars if stars in ("*", "**") else stars + each.name + default)
    return found


def member(owner, name):
    value = getattr(owner, name)
    return arguments(value) if callable(value) else None


def entries(path, *, methods):
    found = get_object(path)
    if not inspect.isclass(found):
        return {path: arguments(found)}
    listed = {path: None if issubclass(found, Exception) else arguments(found)}
    for owner in found.__mro__ if methods else ():
        if owner.__module__.startswith("uq_lightning"):
            names = (name for name in vars(owner) if name == "__call__" or not name.startswith(("_", "model_")))
            listed |= {f"{path}:{name}": member(found, name) for name in names}
    return listed


def keys(node, prefix=""):
    if not isinstance(node, dict):
        return []
    own = [(f"{prefix}{key}", value) for key, value in node.items() if key not in ("defaults", "hydra", "_target_")]
    return [name for key, value in own for name in (key, *keys(value, f"{key}."))]


def configs():
    texts = {path.relative_to(CONF).as_posix(): path.read_text(encoding="utf-8") for path in CONF.rglob("*.yaml")}
    targets = {target for text in texts.values() for target in re.findall(r"_target_: (uq_lightning\S+)", text)}
    return {name: keys(yaml.safe_load(text)) for name, text in texts.items()}, targets


def public_names(packages=PACKAGES):
    modules = [import_module(f"uq_lightning.{package}") for package in packages]
    return [f"{module.__name__}.{name}" for module in modules for name in module.__all__]


def listing():
    settings, targets = configs()
    names = {}
    for path in targets:
        names |= entries(path, methods=False)
    for path in (*public_names(), *RECORDS, *(f"{uq.__name__}.{name}" for name in ("load", "Inference", "InputError"))):
        names |= entries(path, methods=True)
    for kind, methods in MODELS.items():
        path = f"uq_lightning.models.{kind}"
        names |= {f"{path}:{name}": member(get_object(path), name) for name in methods}
    return {"names": names, "settings": settings}


if __name__ == "__main__":
    parts = (
        f' "{part}": {{\n'
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(each[key])}" for key in sorted(each))
        + "\n }"
        for part, each in listing().items()
    )
    print("{\n" + ",\n".join(parts) + "\n}")
