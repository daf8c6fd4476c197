"""A smoothing job's settings: where its teacher comes from, and a user's own loss."""

from typing import Any

from hydra.core.hydra_config import HydraConfig

from uq_lightning.core.errors import InputError, listing

_OF_WEIGHTS = ("weights", "mean", "std", "part")


def with_teacher(config: dict[str, Any], given: list[str]) -> dict[str, Any]:
    """The config, with a `teacher` only if the job must make one: by training it, or from `model.weights`.

    A pretrained network teaches as it is, except in a study, whose baselines are all trained on the data.
    """
    model, teacher = dict(config["model"]), config["teacher"] or {}
    if "study" in config and "loss" not in model:  # a baseline of a study, whose other jobs have a teacher
        return config | {"teacher": None}
    written = [key for key in given if key.startswith(("teacher", "network@teacher"))]
    of_weights = {key: model.pop(key) for key in _OF_WEIGHTS} if {"loss", "weights"} <= set(model) else {}
    if config["checkpoint"] and (idle := written + [f"model.{key}" for key, each in of_weights.items() if each]):
        raise InputError(f"The checkpoint is the teacher, so {listing(idle)} would do nothing.")
    if of_weights.get("weights"):
        if idle := [key for key in written if "teacher.network" not in key]:
            raise InputError(f"model.weights is the teacher, so {listing(idle)} would do nothing.")
        if "student" in model and "network" not in teacher:
            raise InputError(
                "Here network= describes the student. Name the network of model.weights too, as with "
                "network@teacher.network=module teacher.network._target_=lab.Net."
            )
        teacher = {key: teacher[key] for key in {"network"} & set(teacher)} | of_weights
    elif any(of_weights.values()) or "network" in teacher:
        raise InputError("model.mean, model.std, model.part and teacher.network need model.weights.")
    elif config["checkpoint"] or (config["network"].get("pretrained") and not written and "study" not in config):
        teacher = {}
    if teacher and config["split"].get("folds"):
        raise InputError("One teacher may have seen every fold. Leave out split.folds.")
    return config | {"model": model, "teacher": teacher or None}


def with_own_loss(config: dict[str, Any], given: list[str]) -> dict[str, Any]:
    """A loss with another `_target_` has the keys that the user writes, and not those of the one that it replaces."""
    loss = config["model"].get("loss")
    if not (isinstance(loss, dict) and {"model.loss", "model.loss._target_"} & set(given)):
        return config
    if loss["_target_"].endswith(".HeatLoss"):
        return config
    if any("model.loss={" in word for word in HydraConfig.get().overrides.task):  # which hides its keys from `given`
        raise InputError("Give a loss key by key: model.loss._target_=lab.mine +model.loss.name=value.")
    written = {key.split(".")[2] for key in given if key.startswith("model.loss.")}
    own = {key: value for key, value in loss.items() if key in written or key.startswith("_")}
    return config | {"model": config["model"] | {"loss": own}}
