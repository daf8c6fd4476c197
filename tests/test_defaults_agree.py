"""A class that a config builds does the same when it is called from Python without those arguments."""

import inspect
import re
from functools import partial

import torch
import yaml
from formats.interface import CONF
from hydra.utils import get_object, instantiate

# By `file:key`, where they differ on purpose.
EXCEPTIONS = (
    r".*:(sigma|radii|batch_size)|logger/wandb:.*",  # of the whole run, which a call cannot know
    r"model/.*:augmentation",  # a user's loader may augment already
    # A command keeps to a budget on data of any size. A call measures all that it is given, and as in the paper.
    r".*:(max_images|every_n_validations)|callbacks/attacks:(methods|steps)|(callbacks|evaluations)/certified:draws",
    r"callbacks/certified:skip_unreachable",  # a call's radii are its own
    r"solver/.*:(method|adjoint)",  # the group is for training; `Solver()` is for likelihoods, and takes no gradient
    r"screening/sensitivity:sensitivity",  # a call must say which of the two it aims at
    r"(augmentation/fundus_paper|model/(probe|lipschitz|heat_lipschitz)):.*",  # variants, and no base option
)


def read(name):
    return yaml.safe_load((CONF / f"{name}.yaml").read_text(encoding="utf-8")) or {}


def chosen(name):
    """The option that this file picks for each group."""
    entries = (entry for entry in read(name).get("defaults", ()) if isinstance(entry, dict))
    return {group.removeprefix("override /"): option for entry in entries for group, option in entry.items()}


def with_bases(group, option):
    own = read(f"{group}/{option}")
    bases = [read(f"{group}/{base}") for base in own.pop("defaults", ()) if base != "_self_"]
    return {key: value for each in (*bases, own) for key, value in each.items()}


def nodes(node):
    """Those that name a class of this package."""
    if isinstance(node, dict) and str(node.get("_target_")).startswith("uq_lightning."):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from nodes(child)


def plain(value):
    if isinstance(value, partial):  # an optimiser
        return value.func, value([torch.zeros(1)]).defaults
    return list(value) if isinstance(value, tuple) else value


def differences(name):
    options = chosen("train") | chosen(name)
    for node in nodes(read(name)):
        kind = get_object(node["_target_"])
        parameters = inspect.signature(kind).parameters
        if "options" in parameters:  # which a callback passes on
            parameters = inspect.signature(kind.__base__).parameters | parameters
        for key, value in node.items():
            if key not in parameters or (default := parameters[key].default) is inspect.Parameter.empty:
                continue
            if repr(default) == "<factory>":
                default, value = kind.__dataclass_fields__[key].default_factory(), value or {}
            if isinstance(value, str) and (group := value[2:-1]) in options:
                value = with_bases(group, options[group])
                value = value.get(group, value)  # the option `none`
            if isinstance(value, dict) and "_target_" in value:
                if "${" in str(value):  # compared as a node of its own
                    continue
                value = instantiate(value, _convert_="all")
            if plain(value) != plain(default):
                yield f"{name}:{key}"


def test_every_groups_options_have_the_defaults_of_their_classes():
    names = [path.relative_to(CONF).with_suffix("").as_posix() for path in CONF.rglob("*.yaml")]
    found = {key for name in names if not name.startswith(("hydra/", "experiment/")) for key in differences(name)}
    assert {key for key in found if not re.fullmatch("|".join(EXCEPTIONS), key)} == set()
    assert [pattern for pattern in EXCEPTIONS if not any(re.fullmatch(pattern, key) for key in found)] == []
