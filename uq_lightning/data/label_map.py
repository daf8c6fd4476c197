"""Mapping another site's labels onto a model's classes, and reading labels that say only yes or no to disease."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Annotated

from pydantic import BeforeValidator

from uq_lightning.core.errors import InputError, listing
from uq_lightning.data.catalogue import Catalogue
from uq_lightning.data.classes import Classes
from uq_lightning.io.tables.names import DISEASE, class_key

_ANSWERS = {
    **dict.fromkeys(("no", "n", "false", "negative", "neg", "non-referable", "nonreferable", "not referable"), "no"),
    **dict.fromkeys(("yes", "y", "true", "positive", "pos", "referable"), "yes"),
}


def _as_text(given: object) -> object:
    """Convert a label map's keys and values to text, since Hydra reads 2 as a number and true as a truth value."""
    if not isinstance(given, Mapping):
        return given or {}
    return {str(key): "" if value is None else str(value) for key, value in given.items()}


LabelMap = Annotated[dict[str, str], BeforeValidator(_as_text)]


def mapped(labels: Iterable[str], label_map: Mapping[str, str]) -> list[str]:
    """Apply `label_map` to the labels. A label that it does not name stays as it is."""
    labels, keys = list(labels), {class_key(key): value for key, value in label_map.items()}
    if not keys:
        return labels
    if len(keys) < len(label_map):
        raise InputError(f"data.label_map names a label twice: {listing(label_map)}.")
    found = {label: class_key(label) for label in sorted(set(labels))}
    if keys.keys().isdisjoint(found.values()):
        raise InputError(f"data.label_map names none of the labels, which are {listing(map(repr, found))}.")
    return [keys.get(found[label], label) for label in labels]


def refuse_yes_or_no_as_grades(catalogue: Catalogue, classes: Classes) -> None:
    """Refuse labels of only 0 and 1 for a grader. Most mean "referable", and as grades all would be healthy."""
    labels = set(map(class_key, set(catalogue.rows.get("label", ()))))
    if "1" in labels and labels <= {"0", "1"} and len(classes) > 2 and not catalogue.is_mapped:
        raise InputError(
            f"The labels are only 0 and 1, and the model's grades are {listing(classes.names)}. If they say whether a "
            "patient has the disease, add 'data.label_map={0:no,1:yes}', which uq-eval and uq-adapt take for a model "
            "with a screening rule. If they are the grades 0 and 1, add 'data.label_map={0:0,1:1}'."
        )


def answers_in(labels: Iterable[str], classes: Classes) -> list[str] | None:
    """Read each label as `yes` or `no`. None if any label is neither, or if they are the model's own classes."""
    labels = list(labels)
    keys = {label: class_key(label) for label in set(labels)}
    if (
        not keys
        or not set(keys.values()) <= _ANSWERS.keys()
        or set(keys.values()) <= set(map(class_key, classes.names))
    ):
        return None
    return [_ANSWERS[keys[label]] for label in labels]


def with_answers(catalogue: Catalogue, classes: Classes) -> Catalogue:
    """For a screening model, move labels of yes and no to the column `DISEASE`, so the images have no class."""
    if (answers := answers_in(catalogue.rows.get("label", ()), classes)) is None:
        return catalogue
    note = "The labels say only whether there is disease, so nothing is measured of the model's own classes."
    rows = catalogue.rows.drop(columns="label").assign(**{DISEASE: answers})
    return replace(catalogue, rows=rows, notes=[*catalogue.notes, note])
