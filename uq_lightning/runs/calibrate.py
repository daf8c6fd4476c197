"""`uq.calibrate`: post-hoc steps for any network, on any data, without a Trainer or a command."""

import copy
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import TensorDataset

from uq_lightning.core.errors import InputError
from uq_lightning.core.runtime import device_of, seeded
from uq_lightning.core.task import Task
from uq_lightning.data.as_given import Undeclared, Unresized
from uq_lightning.data.batches import Unpack
from uq_lightning.data.catalogue import STRATUM
from uq_lightning.data.classes import Classes
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.originals import parts_of, repeats
from uq_lightning.data.preprocessing import Preprocessing, Resize
from uq_lightning.data.splits import Splitting, deciles_of
from uq_lightning.data.task_labels import HasClasses
from uq_lightning.models.abilities import HasDensity
from uq_lightning.models.given_data import GivenData, on_this_process
from uq_lightning.models.given_images import GivenImages
from uq_lightning.models.model import Model
from uq_lightning.models.provenance import Provenance
from uq_lightning.models.suitability import require_suitable
from uq_lightning.nn.own import Normalised, Statistic, Supplied
from uq_lightning.posthoc.step import Step, steps_for
from uq_lightning.predictors.base import OnePass, Predictor
from uq_lightning.runs.calibration import fit_familiarity_reference
from uq_lightning.runs.evaluate import model_around
from uq_lightning.runs.splits import HELD_OUT
from uq_lightning.storage.model import SavableModel
from uq_lightning.tasks.known import task_of


@torch.inference_mode(False)  # or the copy of the network could give no gradients
def calibrate(
    network: nn.Module,
    dataset: Any,
    steps: Iterable[Step],
    *,
    predictor: Callable[[nn.Module], Predictor] = OnePass,
    train: Any = None,
    preprocessing: Preprocessing | None = None,
    classes: Sequence[str] | Classes | None = None,
    patients: Sequence[object] | None = None,
    mean: Statistic | None = None,
    std: Statistic | None = None,
    unpack: Unpack | None = None,
    task: Task | None = None,
    seed: int = 0,
) -> SavableModel:
    """Fit copies of these post-hoc steps in order, and return them as a model with a copy of the network.

    It has `predict`, `save` and `export`, and `uq.evaluate` takes it. Like any model it takes pixels in [0, 1].

    Args:
        dataset: Images that the network was not trained on, in any form that `uq.evaluate` takes. Where some steps
            calibrate and others decide, each kind gets half of the patients, with the labels in proportion.
        predictor: Makes the predictor from the network, as `partial(uq.predictors.MonteCarloDropout, draws=8)` does.
        train: Training images in the same form. They and their patients are kept out of the calibration, and out of
            `uq.evaluate`. A familiarity check, or a predictor such as Laplace, needs them.
        preprocessing: How the Dataset's images were made from files, which `predict` and an export repeat. Without it
            the model takes only those files of which the Dataset shows how to read them.
        seed: For dividing the patients. The other arguments are those of `uq.evaluate`.

    Example:
        ```python
        network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 6 * 10, 2))
        dataset = torch.utils.data.TensorDataset(torch.rand(40, 3, 6, 10), torch.arange(40) % 2)
        model = uq.calibrate(network, dataset, [uq.posthoc.TemperatureScaling(), uq.posthoc.ConformalSets(0.9)])
        assert model.predict(torch.rand(5, 3, 6, 10)).sets.shape == (5, 2)
        ```
    """
    if isinstance(network, Model | Predictor):
        raise InputError(
            "uq.calibrate takes a plain network, and any predictor as predictor=. For a loaded model, use uq-adapt or "
            "`uq-train model=refit`."
        )
    network = on_this_process(network)
    inner = getattr(network, "evaluated_model", None)
    task, network = task or task_of(inner or network), inner.network if inner else network
    if isinstance(task, HasDensity):
        raise InputError(f"uq.calibrate is for networks that learn from labels, and this is {task.title}.")
    normalised = Normalised(copy.deepcopy(network).eval(), mean, std, task)
    around = model_around(network, normalised, classes)

    def read(source: object, named: Sequence[object] | None, *, refuse_doubt: bool) -> GivenImages:
        data = GivenData(source, around.task, normalised, preprocessing, unpack)
        data.loading.require_classes(around.classes.names)
        images, _ = data.with_patients(data.image_set(), {}, named, refuse_doubt=refuse_doubt)
        return GivenImages(data.loading, images)

    with seeded(device_of(network), 0):
        given = read(dataset, patients, refuse_doubt=True)
        training = None if train is None else read(train, None, refuse_doubt=False)
        trained = (inner or around).provenance.trained
        trained = np.union1d(trained, training.fingerprints) if training else trained
        images, left_out = given.untrained(trained, training, by_name=patients is None)
        images = images.subset(task.is_labelled(images.labels)) if images.labels is not None else images
        sized = around.with_inferred_shapes(images, None, shared=False)
        if isinstance(task, HasClasses) and not around.classes:
            given.loading.require_folders(sized.task.size)
        recipe, for_files = Supplied.of(normalised), _file_preprocessing(given, preprocessing)
        model = SavableModel.supplied(recipe, normalised.network, sized.task, for_files).bare(predictor)
        model.posthoc = steps_for(model.task, copy.deepcopy(tuple(steps)))
        require_suitable(model, model.posthoc, images)
        _learn_from_training_images(model, training.images if training else None)
        splits = _held_out_splits(images, model, seed)
        model.fit_summary_steps(splits)
        val = model.predict_raw(splits["val"])
        calibration = val if splits["calibration"] is splits["val"] else model.predict_raw(splits["calibration"])
        model.fit_steps({"val": val, "calibration": calibration}, splits)
    seen = np.union1d(trained, given.fingerprints)
    model.provenance = Provenance(trained=trained, seen=seen, foreign=True)
    for text in filter(None, (left_out, *(step.warning() for step in model.posthoc))):
        warnings.warn(text, stacklevel=3)
    return model.eval()


def _file_preprocessing(given: GivenImages, declared: Preprocessing | None) -> Preprocessing:
    """The preprocessing for files: as declared, as the Dataset's own pictures show, or else one that refuses."""
    images, dataset = given.images, given.loading.indexed
    if declared is not None:
        if declared.shape != images.shape:
            raise InputError(f"The preprocessing gives {list(declared.shape)}, and the data has {list(images.shape)}.")
        if repeats(declared, dataset, images) is False:
            raise InputError(
                "The preprocessing does not make the Dataset's images from its own pictures, so files would be "
                "predicted wrongly. Match it to the Dataset's transform, or leave it out and predict tensors."
            )
        return declared
    if len(images.shape) != 3 or images.shape[0] not in (1, 3):
        raise InputError(f"uq.calibrate takes images [1 or 3, H, W], and these are {list(images.shape)}.")
    form: Any = (images.shape[1:], images.shape[0])
    if all(type(part) in (TensorDataset, list, tuple) for part in parts_of(given.loading.dataset)):
        return Unresized(*form)
    fitting = (each for each in (Unresized(*form), Resize(*form)) if repeats(each, dataset, images))
    return next(fitting, Undeclared(*form))


def _learn_from_training_images(model: Model, train: ImageSet | None) -> None:
    if not (model.needs_training_images or model.familiarity):
        return
    if train is None:
        learner = type(model.predictor).__name__ if model.needs_training_images else "FeatureDistance"
        raise InputError(f"{learner} learns from the training images. Give them, or a sample of them, as train=.")
    model.prepare(train)
    if model.familiarity:
        fit_familiarity_reference(model, model.familiarity, train, shared=False)


def _held_out_splits(images: ImageSet, model: Model, seed: int) -> dict[str, ImageSet]:
    """Halve the patients into `val` and `calibration` if steps need both: a guarantee needs unused patients."""
    if images.labels is None and (needy := [step for step in model.posthoc if step.needs_labels]):
        raise InputError(f"{type(needy[0]).__name__} needs labels, and the data has none.")
    if len({step.split for step in model.posthoc}) < 2:
        return dict.fromkeys(HELD_OUT, images)
    labels = np.zeros(len(images), int) if images.labels is None else images.labels
    strata = labels if labels.ndim == 1 else labels[:, labels.clip(min=0).sum(0).argmin()]
    if strata.dtype.kind == "f":
        strata = deciles_of(strata)
    rows = pd.DataFrame({"id": images.ids, "patient": images.groups, "label": "", STRATUM: strata.astype(int)})
    is_apart = Splitting(seed=seed, stratum=model.task.stratum).calibration_among(rows)
    return {"val": images.subset(~is_apart), "calibration": images.subset(is_apart)}
