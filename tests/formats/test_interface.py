"""Programs and command lines that were written from the last release's manual keep working."""

import inspect
import json
from pathlib import Path

import pytest
from formats.interface import ROOT, arguments, configs, member
from hydra.utils import get_object

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text(encoding="utf-8"))
# Broken on purpose: a name of `released.json` or a `file:key`, and the words by which CHANGELOG.md gives its upgrade.
BROKEN = {
    "uq_lightning.training.Refit": "`uq.training.Refit` has no `seed`",
    "callbacks/augmentation.yaml:augmentation.predictor": "`callbacks.augmentation.draws`",
    **{
        f"callbacks/{name}.yaml:{name.removesuffix('_top5')}.evaluations": "`callbacks.certified.draws`"
        for name in ("augmentation", "calibration", "certified", "certified_top5")
    },
    "uq_lightning.evaluations.Findings": "`uq.evaluations.Findings`",
    "uq_lightning.evaluations.Trial": "`uq.evaluations.Trial`",
    **{f"uq_lightning.models.Model:{name}": "`SavableModel`" for name in ("export", "save")},
    **{
        f"uq_lightning.evaluations.{name}:name": "TaskEvaluations"
        for name in "Calibration Density Discrimination Examples Onsets Referral Samples Screening Sets".split()  # noqa: SIM905
    },
    **{
        f"uq_lightning.tasks.{member}": "they are protocols"
        for member in (
            *(f"Task:{name}" for name in ("evaluations", "export", "read", "sample", "scores", "table")),
            *(f"{task}:sample" for task in ("Multiclass", "Multilabel", "Regression", "Segmentation")),  # all refused
            "DensityEstimation:export",
        )
    },
}


def breaks(before, now):
    """The arguments with which a call that worked would now fail. Changed defaults are in CHANGELOG.md."""

    def name(argument):
        return argument.removeprefix("*, ").partition("=")[0]

    present, places = {name(each): each for each in now}, [name(each) for each in now if not each.startswith("*, ")]
    broken = [each for each in now if name(each) not in map(name, before) and "=" not in each and name(each)[0] != "*"]
    for place, each in enumerate(before):
        moved = not each.startswith(("*, ", "**")) and places[place : place + 1] != [name(each)]
        if name(each) not in present or moved or ("=" in each and "=" not in present[name(each)]):
            broken.append(each)
    return broken


@pytest.mark.parametrize(
    ("now", "broken"),
    [
        (["a=0", "b=1", "d=3", "c=2", "*, e=4", "**"], []),
        (["b=1", "a", "*, c=2"], ["a", "b=1"]),
        (["a", "b=5", "*, c"], ["*, c=2"]),
        (["a", "*, b=1", "*, d"], ["*, d", "b=1", "*, c=2"]),
    ],
)
def test_what_breaks_a_call(now, broken):
    assert breaks(["a", "b=1", "*, c=2"], now) == broken


def test_every_public_name_takes_the_arguments_that_it_took():
    broken = {}
    for path, before in RELEASED["names"].items():
        owner, _, name = path.partition(":")
        try:
            found = get_object(owner)
        except ImportError:
            broken[path] = "is gone"
            continue
        if name and not hasattr(found, name):
            broken[path] = "is gone"
        elif before is not None:
            broken[path] = breaks(before, member(found, name) if name else arguments(found))
        elif name and inspect.isfunction(getattr(found, name)):
            broken[path] = "was an attribute"
    assert {path: why for path, why in broken.items() if why and path not in BROKEN} == {}
    assert all(broken.get(path) for path in BROKEN.keys() & RELEASED["names"])


def test_every_option_and_setting_of_the_commands_is_still_there():
    settings = configs()
    assert set(RELEASED["settings"]) <= set(settings)
    lost = {f"{name}:{key}" for name, keys in RELEASED["settings"].items() for key in set(keys) - set(settings[name])}
    excused = BROKEN.keys() - RELEASED["names"].keys()
    assert {key for key in lost if not any(key.startswith(f"{each}.") for each in excused)} == excused


def test_what_is_broken_on_purpose_is_in_the_changelog():
    unreleased = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8").split("\n## ")[1]
    assert [words for words in BROKEN.values() if words not in unreleased] == []
