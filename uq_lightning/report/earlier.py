"""What the config.yaml of an earlier release means, and the defaults that a run which it began goes on with."""

from collections.abc import Collection
from typing import Any

import pandas as pd

DEFAULTS = 2  # the edition of the default settings, which a run's environment.json keeps from its beginning

_RENAMED = {
    "uq_lightning.jobs.probing.ProbeSettings": "uq_lightning.runs.probing.ProbeSettings",
    "uq_lightning.training.RefitModule": "uq_lightning.training.Refit",
    "uq_lightning.training.Validate": "uq_lightning.callbacks.Evaluate",
}
# Keys that earlier releases did not write, with the values that stand for what they did. Null needs no entry.
_ADDED = {
    "data.encoding": "utf-8",
    "data.independent": False,
    "data.spare_masks": False,
    "evaluations.examples.maps": True,
    "keep_seen": True,
    "max_blank": 1.0,
    "preprocessing.normalise": True,
    "split.stratum": "highest",
}
# Keys whose default has changed: as it was, and as it is.
_CHANGED = {"preprocessing.keep": (1.0, None), "preprocessing.stretch": (False, None)}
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
    """By dotted keys."""
    return pd.json_normalize(config).astype(object).iloc[0].to_dict()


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
    return {key: value for key, value in settings.items() if value not in (None, [], _ADDED.get(key))}


def kept_defaults(stored: dict[str, Any], config: dict[str, Any], given: Collection[str]) -> dict[str, Any]:
    """By dotted key, the earlier defaults that a stored config has, where today's config has others.

    Args:
        given: The keys and groups on the command line. What the user names there is never put back.
    """
    theirs, ours = flat(stored), flat(config)
    kept = {key: value for key, value in _ADDED.items() if theirs.get(key, value) == value}
    kept |= {key: was for key, (was, now) in _CHANGED.items() if (theirs.get(key), ours.get(key)) == (was, now)}
    for group, option in _CHOSEN.items():
        if option and group not in given:
            kept |= {key: value for key, value in flat({group: option}).items() if theirs.get(key) == value}
    kept = {key: value for key, value in kept.items() if ours.get(key, value) != value and key not in given}
    named = {key.partition(".")[0] for key in given}
    unset = [group for group, option in _CHOSEN.items() if not (option or stored.get(group) or group in named)]
    return kept | {group: None for group in unset if config.get(group)}
