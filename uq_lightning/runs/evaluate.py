"""`uq.evaluate`: the metrics and the report of any network on any data, without a Trainer or a command."""

import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uq_lightning.core.errors import InputError
from uq_lightning.core.files import Outputs, digest_of, require_no_run
from uq_lightning.core.runtime import device_of, progress, seeded
from uq_lightning.core.task import Task
from uq_lightning.data.as_given import Undeclared, Unresized
from uq_lightning.data.batches import Unpack
from uq_lightning.data.classes import Classes
from uq_lightning.data.image_set import ImageSet, fingerprint
from uq_lightning.data.originals import repeats
from uq_lightning.data.pixel_range import are_pixels, require_pixels
from uq_lightning.data.preprocessing import Preprocessing, Resize
from uq_lightning.data.task_labels import HasClasses
from uq_lightning.evaluations import Density, Examples
from uq_lightning.evaluations.by_task import OF_A_RECORD
from uq_lightning.evaluations.context import Evaluation
from uq_lightning.evaluations.recording import Recording, need_images
from uq_lightning.models.given_data import GivenData, on_this_process
from uq_lightning.models.inputs import require_preprocessed
from uq_lightning.models.model import Model
from uq_lightning.models.provenance import unseen_mask
from uq_lightning.models.suitability import require_suitable
from uq_lightning.nn.own import Normalised, Statistic
from uq_lightning.predictors.base import Predictor
from uq_lightning.report.results import Results
from uq_lightning.report.tables import report_files
from uq_lightning.tasks.known import task_of


@torch.inference_mode(False)  # attacks and flows need gradients
def evaluate(
    network: nn.Module,
    dataset: Any,
    output_dir: str | os.PathLike[str] | None = None,
    *,
    evaluations: Iterable[Evaluation] | None = None,
    classes: Sequence[str] | Classes | None = None,
    patients: Sequence[object] | None = None,
    mean: Statistic | None = None,
    std: Statistic | None = None,
    unpack: Unpack | None = None,
    task: Task | None = None,
    keep_seen: bool = False,
) -> dict[str, float | None]:
    """Evaluate a network, and return `metrics.json`'s metrics with 95% intervals. Nothing is fitted or changed.

    Args:
        network: Any module from images to logits, a Predictor, or a model of `uq.load`. It runs on its own device.
        dataset: A Dataset, a DataLoader or a list of batches: pairs of images and labels, or dicts with the usual keys.
            Images may have any shape. A Dataset may give PIL images, which get a loaded model's preprocessing.
        output_dir: Where to write `report.html`, `metrics.json` and `predictions.csv`.
        evaluations: By default accuracy, calibration, referral and example images.
        classes: The classes' names, in the order of the network's outputs.
        patients: One for each item of the Dataset. By default they are found as in training: in its dicts, or in an
            `ImageFolder`'s paths. Intervals take a patient's images as one unit.
        mean: With `std`, how the data has normalised pixels in [0, 1].
        unpack: From a batch to its images and labels, where they are not in the usual places.
        task: `uq.tasks.Multilabel()`, `Regression()` or `Segmentation()`, for a network that has no such attribute.
        keep_seen: Also score the images that a loaded model has learnt from, and their patients' others.

    Example:
        ```python
        network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 6 * 10, 2))
        dataset = torch.utils.data.TensorDataset(torch.rand(20, 3, 6, 10), torch.arange(20) % 2)
        metrics = uq.evaluate(network, dataset)
        assert metrics["test/accuracy_low"] < metrics["test/accuracy"] < metrics["test/accuracy_high"]
        ```
    """
    if output_dir is not None:
        require_no_run(Path(output_dir))
    network = on_this_process(network)
    if (inner := getattr(network, "evaluated_model", None)) and not inner.has_draws:
        network = inner  # a FlowModule's outputs would pass for one logit
    normalised, device = Normalised(network, mean, std, task or task_of(inner or network)), device_of(network)
    model = model_around(network, normalised, classes)
    preprocessing = model.preprocessing if isinstance(network, Model) else None
    data = GivenData(dataset, model.task, normalised, preprocessing, unpack, labelled=model.has_draws)
    loading = data.loading
    loading.require_classes(model.classes.names)
    usual: Sequence[Evaluation] = OF_A_RECORD if model.has_draws else [Density()]
    chosen = list(usual if evaluations is None else evaluations)
    require_suitable(model, chosen)

    def grouped(images: ImageSet) -> ImageSet:
        images, note = data.with_patients(images, model.grouping, patients)
        notes.extend(filter(None, [note]))
        return images

    notes: list[str] = []
    outputs = None if output_dir is None else _outputs(Path(output_dir), model, chosen)
    recording = Recording(model, keep=need_images(chosen) and not loading.can_read_again)
    prints: dict[int, int] = {}
    all_pixels, count = True, 0
    with closing(recording), seeded(device, 0):
        with progress("Predicting", loading.size) as bar:
            for batch in data.batches():
                batch = batch._replace(images=batch.images.to(device))
                if preprocessing:
                    require_preprocessed(batch.images, preprocessing.shape)
                if need_images(chosen):
                    require_pixels(batch.images)
                all_pixels = all_pixels and are_pixels(batch.images)
                if outputs or len(model.provenance.seen):
                    prints |= dict(
                        zip(batch.positions.tolist(), map(fingerprint, batch.images.cpu().numpy()), strict=True)
                    )
                recording.measure(batch, lambda each: model.measure(each) | model.blank_column(each))
                bar.update(len(batch.images))
                count += len(batch.images)
        context = recording.context(shared=False, completed=grouped)
        if isinstance(model.task, HasClasses) and not model.classes:
            loading.require_folders(context.model.task.size)
        images = context.images
        if not all_pixels:
            notes.append(_NOT_PIXELS)
            warnings.warn(_NOT_PIXELS, stacklevel=3)
        elif loading.can_read_again:
            images = data.read_from_dataset(images)
            if _is_picture(images):
                _require_one_transform(loading.dataset, images, preprocessing, chosen)
            if evaluations is None and output_dir is not None and model.has_draws and _is_picture(images):
                chosen.append(Examples())
        if outputs:
            outputs.depend_on(images=prints, labels=images.labels, patients=images.groups, keep_seen=keep_seen)
        if ignored := count - len(images):
            notes.append(f"Images left out for an ignored label: {ignored:,}.")
        hashes = np.array([prints[item] for item in images.items] if prints else [], np.int64)
        context = replace(context.on(images), resamples=1000)
        kept, said = np.ones(len(images), bool), ""
        if len(model.provenance.seen) and not keep_seen:
            remedy = "keep_seen=True scores them all the same."
            kept, said = unseen_mask(
                hashes, images.groups, model.provenance.seen, blank=context.predictions.blank, remedy=remedy
            )
        if said:
            context, hashes = context.select(kept), hashes[kept]
            warnings.warn(said, stacklevel=3)
        results = Results.of(context, chosen, hashes, notes, [said] if said else [], left_out=int((~kept).sum()))
    if outputs:
        with outputs.writing() as draft:
            results.write(draft)
    return results.metrics


def _require_one_transform(
    dataset: Any, images: ImageSet, preprocessing: Preprocessing | None, evaluations: list[Evaluation]
) -> None:
    """Refuse a Dataset whose transform is known to differ from the model's, or from a compared folder's."""
    form: Any = (images.shape[1:], images.shape[0])
    if isinstance(preprocessing, Undeclared) and repeats(Unresized(*form), dataset, images):
        raise InputError(f"Give this Dataset the transform of the one that calibrated it. {preprocessing.refusal}.")
    reads_files = any(getattr(each, "reads_files", False) for each in evaluations)
    if reads_files and preprocessing is None and repeats(Resize(*form), dataset, images) is False:
        raise InputError(
            "The test images' transform does more than resize them, so a folder's images could be told from them by "
            "that alone. Give each set as a Dataset with the same transform."
        )


def _outputs(folder: Path, model: Model, evaluations: list[Evaluation]) -> Outputs:
    tensors = {name: each for name, each in model.state_dict().items() if isinstance(each, Tensor)}
    weights = {
        name: digest_of(each.cpu().flatten().view(torch.uint8).numpy().tobytes()) for name, each in tensors.items()
    }
    settings = [[type(each).__name__ for each in evaluations], model.classes.names]
    fitted = [step.fitted() for step in model.posthoc]
    return Outputs(folder, report_files(folder, model.posthoc), model=[weights, fitted], settings=settings)


_NOT_PIXELS = (
    "The images are not in [0, 1]. The metrics are of the network on them as they are; if they are normalised, give "
    "mean= and std= to see examples, and for anything that adds noise or augments."
)


def model_around(network: nn.Module, normalised: Normalised, classes: Sequence[str] | Classes | None) -> Model:
    own, task = task_of(network), task_of(normalised)
    if isinstance(network, Model | Predictor) and normalised.mean is not None:
        raise InputError(
            "A Predictor or a loaded model takes pixels in [0, 1], so leave the normalisation out of the data. A "
            "Predictor's network can do it: uq.nn.Normalised(network, mean, std)."
        )
    if isinstance(network, Model | Predictor) and type(task) is not type(own):
        raise InputError("A Predictor or a loaded model has its network's own task. Leave out task=.")
    if classes is not None and not isinstance(task, HasClasses):
        raise InputError("classes= is for a classifier. Findings are named by uq.tasks.Multilabel(names).")
    if isinstance(network, Model):
        if classes is not None:
            raise InputError("A loaded model has its own classes. Leave out classes=.")
        return network
    named = classes if isinstance(classes, Classes) else Classes(tuple(map(str, classes or ())))
    task = task.with_classes(named) if named and isinstance(task, HasClasses) else task
    return Model.around(network if isinstance(network, Predictor) else normalised, task)


def _is_picture(images: ImageSet) -> bool:
    return len(images.shape) == 3 and images.shape[0] in (1, 3)
