"""The classifier that a smoothing job first trains, or makes of a user's weights, where it is given no checkpoint."""

from pathlib import Path
from typing import Any

from uq_lightning.runs.run_folder import TEACHER, moved

_SHARED = ("seed", "checkpoint", "cache", "max_blank", "workers", "imports", "keep_seen", "data", "task", "split")
_SHARED += ("classes", "preprocessing", "network", "sampler")  # type: ignore[assignment]


def teachers_folder(config: dict[str, Any]) -> Path:
    return Path(str(config["output_dir"]), TEACHER)


def of_teacher(config: dict[str, Any]) -> dict[str, Any]:
    """The config of a plain classifier on the job's own data and splits, with no rules and no report to speak of."""
    own = {key: config[key] for key in _SHARED} | {"output_dir": config["output_dir"], "logger": None}
    teacher = config["teacher"]
    if teacher.get("weights"):
        own["network"] = teacher.get("network", own["network"])
        of_weights = {key: teacher[key] for key in ("weights", "mean", "std", "part")}
        own["model"] = {"_target_": "uq_lightning.training.Refit", "_partial_": True, **of_weights}
        own["trainer"] = config["trainer"] | {"max_steps": 0}
        own["monitor"] = config["monitor"] | {"metric": None, "mode": None}
    else:
        own["model"] = {
            "_target_": "uq_lightning.training.ClassifierModule",
            "_partial_": True,
            "optimizer": config["optimizer"] | teacher["optimizer"],
            "schedule": config["schedule"],
            "augmentation": config["augmentation"],
        }
        own["trainer"] = config["trainer"] | {"max_steps": teacher["max_steps"], "val_check_interval": 0.1}
        own["monitor"] = config["monitor"] | {"metric": "val/nll", "mode": None}
    own["inference"] = {"_target_": config["inference"]["_target_"]}
    own |= {"predictor": None, "familiarity": None, "screening": None, "posthoc": [], "by": []}
    return moved(own | {"callbacks": {}, "evaluations": {}}, str(teachers_folder(config)))
