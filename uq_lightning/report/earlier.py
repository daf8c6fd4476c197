"""What the config.yaml of an earlier release means, and the defaults that a run which it began goes on with."""

from collections.abc import Collection
from typing import Any

import pandas as pd

DEFAULTS = 3  # the edition of the default settings, which a run's environment.json keeps from its beginning

_RENAMED = {
    "uq_lightning.jobs.probing.ProbeSettings": "uq_lightning.runs.probing.ProbeSettings",
    "uq_lightning.training.RefitModule": "uq_lightning.training.Refit",
    "uq_lightning.training.Validate": "uq_lightning.callbacks.Evaluate",
}
# The options of `callbacks` that 0.2 and earlier spelt out as an `Evaluate`: today's class, and its evaluations.
_SPELT_OUT = {
    "calibration": ("Calibration", ["Calibration", "Onsets"]),
    "augmentation": ("TestTimeAugmentation", ["Discrimination", "Onsets", "Referral"]),
    "certified": ("CertifiedAccuracy", ["CertifiedAccuracy"]),
}
# Keys that earlier releases did not write, with the values that stand for what they did. Null needs no entry.
_ADDED = {
    "callbacks.augmentation.pooling": "median",
    "callbacks.augmentation.sequence": "random",
    "callbacks.certified.alpha": 0.001,
    "callbacks.certified.staged": True,
    "data.encoding": "utf-8",
    "data.independent": False,
    "data.spare_masks": False,
    "evaluations.examples.maps": True,
    "keep_seen": True,
    "max_blank": 1.0,
    "model.loss.consistency": 0.0,
    "model.loss.rising": False,
    "network.width": 64,
    "network.zero_init_residual": False,
    "predictor.pooling": "median",
    "predictor.sequence": "random",
    "predictor.tolerance": 0.0,
    "preprocessing.normalise": True,
    "split.stratum": "highest",
}
# Keys whose default has changed: as it was, and as it is.
_CHANGED = {"preprocessing.keep": (1.0, None), "preprocessing.stretch": (False, None)}
# Likewise, in the third edition.
_CHANGED_SINCE_SECOND: dict[str, tuple[Any, Any]] = {
    "callbacks.augmentation.sequence": ("random", "sobol"),
    "callbacks.augmentation.uncertainty": ("iqr", "margin"),
    "predictor.sequence": ("random", "sobol"),
    "predictor.uncertainty": ("iqr", "onset1_iqr"),
}
# What 0.2 and earlier had by default for a flow, or in `digits_flow`, where 0.3 has something else.
_OF_FLOWS = {
    "model.kinetic": 0.01,
    "model.jacobian": 0.01,
    "model.max_gap": None,
    "model.likelihood.divergence": "hutchinson",
    "preprocessing.size": 2,
    "solver.step": 0.25,
    "batch_size": 128,
    "optimizer.lr": 5e-3,
    "trainer.max_steps": 800,
    "trainer.val_check_interval": 0.1,
}
# Groups whose default option has changed, with the settings of the one that was. None is the option `none`.
_CHOSEN: dict[str, dict[str, Any] | None] = {
    "augmentation": {
        "crop": 0.5,
        "crop_margin": 0.15,
        "horizontal_flip": 0.5,
        "brightness": 0.1,
        "hue": 0.02,
        "saturation": [0.8, 1.2],
        "contrast": [0.8, 1.2],
    },
    "familiarity": None,
    "schedule": {"final": 0.0},  # with randomness=swag
}


def flat(config: dict[str, Any]) -> dict[str, Any]:
    """By dotted keys, with the callbacks as today's options write them."""
    callbacks = {name: _named(name, each) for name, each in (config.get("callbacks") or {}).items() if each}
    return pd.json_normalize(config | {"callbacks": callbacks}).astype(object).iloc[0].to_dict()


def _named(option: str, callback: dict[str, Any]) -> dict[str, Any]:
    (kind, spelt_out), evaluations = _SPELT_OUT.get(option, ("", None)), callback.get("evaluations") or []
    if [str(each.get("_target_")).rpartition(".")[2] for each in evaluations] != spelt_out:
        return callback
    own = callback | (callback.get("predictor") or evaluations[0]) | {"_target_": f"uq_lightning.callbacks.{kind}"}
    own |= {"skip_unreachable": True} if option == "certified" else {}
    return {key: value for key, value in own.items() if key not in ("evaluations", "predictor", "_partial_")}


def meaning(config: dict[str, Any]) -> dict[str, Any]:
    """The settings by their dotted keys, alike for every release.

    One that is null, empty or as `_ADDED` has it is left out, so that a new key does not make an old run another.
    """
    settings = {
        key: _RENAMED.get(value, value) if isinstance(value, str) else value for key, value in flat(config).items()
    }
    if settings.get("preprocessing._target_") == "uq_lightning.data.Resize":  # what null stands for
        keep, stretch = settings.get("preprocessing.keep"), settings.get("preprocessing.stretch")
        settings["preprocessing.keep"] = 1.0 if keep is None else keep
        settings["preprocessing.stretch"] = keep is None if stretch is None else stretch
    if settings.get("model.loss.fit") != "divergence" or settings.get("model.loss.temperature") == 8:
        settings.pop("model.loss.temperature", None)  # it did nothing, or is what null stands for
    return {key: value for key, value in settings.items() if value not in (None, [], _ADDED.get(key))}


def kept_defaults(
    stored: dict[str, Any], config: dict[str, Any], given: Collection[str], edition: int = 1
) -> dict[str, Any]:
    """By dotted key, the earlier defaults that a stored config has, where today's config has others.

    Args:
        given: The keys and groups on the command line. What the user names there is never put back.
        edition: Of the defaults that the stored run began with.
    """
    theirs, ours = _ADDED | flat(stored), flat(config)
    changed = _CHANGED_SINCE_SECOND.items()
    kept = {key: was for key, (was, now) in changed if (theirs.get(key), ours.get(key)) == (was, now)}
    kept = {key: value for key, value in kept.items() if key not in given}
    if "model.likelihood.alpha" in theirs:
        unnamed = {
            key: was for key, was in _OF_FLOWS.items() if not {key, key.partition(".")[0]} & set(given) - {"model"}
        }
        kept |= {key: was for key, was in unnamed.items() if theirs.get(key) == was != ours.get(key, was)}
    if edition > 1:
        return kept
    kept |= {key: value for key, value in _ADDED.items() if theirs[key] == value and ours.get(key) is not None}
    kept |= {key: was for key, (was, now) in _CHANGED.items() if (theirs.get(key), ours.get(key)) == (was, now)}
    for group, option in _CHOSEN.items():
        if option and group not in given:
            kept |= {key: value for key, value in flat({group: option}).items() if theirs.get(key) == value}
    kept = {key: value for key, value in kept.items() if ours.get(key, value) != value and key not in given}
    named = {key.partition(".")[0] for key in given}
    unset = [group for group, option in _CHOSEN.items() if not (option or stored.get(group) or group in named)]
    return kept | {group: None for group in unset if config.get(group)}
