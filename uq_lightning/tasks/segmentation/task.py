"""The task of a segmentation."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field, StrictInt
from torch import Tensor, nn
from torch.nn import functional as F

from uq_lightning.core.errors import InputError, UndefinedError, listing
from uq_lightning.core.metric_spec import MetricSpec
from uq_lightning.core.record import Record
from uq_lightning.core.settings import NonNegative, settings, storable
from uq_lightning.core.staging import Staging
from uq_lightning.core.task import Pooling, Task
from uq_lightning.data.augmentation import Augmentation
from uq_lightning.data.catalogue import Catalogue, Source
from uq_lightning.data.class_table import is_background
from uq_lightning.data.image_set import Batch, ImageSet
from uq_lightning.evaluations.by_task import SHARED_METRICS, Calibration, TaskEvaluations
from uq_lightning.io.images.masks import COLOUR
from uq_lightning.metrics.pixels import IGNORED, count_pixels, mean_iou
from uq_lightning.models.abilities import network_with_task
from uq_lightning.models.model import Model
from uq_lightning.models.results import declared_scores, with_shared_columns
from uq_lightning.nn.architectures import Architecture
from uq_lightning.nn.dense import for_masks
from uq_lightning.nn.outputs import require_logits
from uq_lightning.posthoc.step import Step
from uq_lightning.posthoc.temperature import TemperatureScaling
from uq_lightning.predictors.base import OnePass
from uq_lightning.tasks.exporting import Column, Export, Writers, attributes
from uq_lightning.tasks.segmentation.columns import DERIVED, PixelRules, at_size, overlaps_of, summarise_image
from uq_lightning.tasks.segmentation.evaluations import (
    calibration,
    labelled_pixels,
    outer_masks,
    overlap,
    per_pixel,
    referral,
    require_bins,
)
from uq_lightning.tasks.segmentation.examples import examples
from uq_lightning.tasks.segmentation.exported import image_columns, pictures
from uq_lightning.tasks.segmentation.labels import with_masks
from uq_lightning.tasks.segmentation.legend import Legend
from uq_lightning.tasks.segmentation.saved import saved_metrics, saved_names
from uq_lightning.tasks.segmentation.steps import OuterMasks, PixelTemperature

MOST_VALUES = 2**30  # draws × classes × pixels of one image


@storable
@settings
class Segmentation(Task):
    """Labels `[B, H, W]` are each pixel's class, and outputs are logits `[B, C, H, W]` or a coarser grid of them.

    They may come in a dict, under `out` or `logits`. One channel is the logit of the object. A draw is each cell's
    log-probabilities, and draws pool by their mean probability.

    Its record keeps no pixel. It has each image's `expected_dice`, `uncertainty`, which is 1 less that, and with labels
    `dice`; and the counts from which the metrics follow exactly.

    Attributes:
        names: The classes. Dice leaves out the first if it is called `background`, or if there are only two.
        ignore: The value of pixels that have no label, or several; or their names in a class table.
        values: Each class's value in the mask files. By default those of the data.
        smeared: Whether a pixel's class is the one with the nearest value. By default it is so for JPEG masks, and
            for black and white ones with many greys between.
        dice_weight: The weight of the soft Dice loss, beside the cross-entropy.
        bins: The number of equal-width bins for the calibration errors.

    Example:
        ```python
        network = torch.nn.Conv2d(3, 4, 1)
        data = torch.utils.data.TensorDataset(torch.rand(6, 3, 8, 12), torch.randint(4, (6, 8, 12)))
        print(uq.evaluate(network, data, task=uq.tasks.Segmentation(ignore=255))["test/miou"])
        ```
    """

    names: tuple[str, ...] = ()
    ignore: StrictInt | str | tuple[StrictInt | str, ...] | None = None
    values: tuple[int, ...] = ()
    smeared: bool | None = None
    dice_weight: NonNegative = 1.0
    bins: Annotated[int, Field(gt=0, le=100)] = 15

    title = "a segmentation"
    stratum = "highest"  # a patient's rarest class, to which the reader gives the highest stratum
    columns = ("top", "classwise", "losses", "masses", "overlaps")
    decisions = ("outer",)
    derived: ClassVar = DERIVED
    metrics: ClassVar = {
        "dice": MetricSpec("Dice", True, lambda record: record.dice),
        "miou": MetricSpec("mean IoU", True),
        "nll": MetricSpec("negative log-likelihood", False),
        **SHARED_METRICS,
        "classwise_ece": MetricSpec("class-wise ECE", False, main=False),
        "dice@{}": MetricSpec("Dice once the share {} is referred", True, main=False),
        "set_missed": MetricSpec("of the object, missed by the outer masks", None, main=False),
        "set_area": MetricSpec("outer masks' area over the object's", False, main=False),
    }
    evaluations = TaskEvaluations(
        discrimination=overlap, calibration=calibration, referral=referral, sets=outer_masks, examples=examples
    )
    saved_names = staticmethod(saved_names)
    saved_metrics = staticmethod(saved_metrics)

    def __post_init__(self) -> None:
        if len(set(self.names)) < len(self.names):
            raise InputError(f"A class is named twice in {listing(self.names)}.")
        if len(self.names) == 2 and is_background(self.names[1]):
            raise InputError(f"Of two classes, the background must be the first, and these are {listing(self.names)}.")
        if self.values and (len(set(self.values)) < len(self.values) or len(self.names) not in (0, len(self.values))):
            raise InputError("task.values needs another value for each of the classes.")

    @property
    def ignored(self) -> tuple[int | str, ...]:
        return self.ignore if isinstance(self.ignore, tuple) else () if self.ignore is None else (self.ignore,)

    @property
    def first_object(self) -> int:
        """The position of the first class that is no background."""
        return int(self.size == 2 or is_background(self.names[0]))

    @property
    def stored_values(self) -> tuple[int, ...]:
        return self.values or tuple(range(self.size))

    # Labels

    def read(self, source: Source) -> Catalogue:
        catalogue = source.read_masks()
        if "label" not in catalogue.rows:
            return catalogue
        return with_masks(catalogue, self.names, self.values, self.ignored, self.smeared)

    def bind(self, catalogue: Catalogue) -> Self:
        return replace(self, names=tuple(catalogue.classes or ()), values=tuple(catalogue.class_table))

    def with_size(self, size: int) -> Self:
        if self.size not in (0, size):
            raise InputError(f"The network gives {size} classes, and {self.size} are named.")
        return replace(self, names=self.names or tuple(map(str, range(size))))

    @property
    def size(self) -> int:
        return len(self.names)

    def encode(self, labels: Sequence[str]) -> np.ndarray:
        """Each class's share of an image's labelled pixels. The mask itself is read with its batch."""
        return self._shares(np.array([label.split() for label in labels], float))

    def targets(self, labels: Tensor) -> Tensor:
        """Each pixel's class, from masks that hold the `values` or else class numbers. Negative values are ignored."""
        if labels.ndim == 4:
            if labels.shape[1] > 1 and (labels.sum(1) == 1).all():  # one-hot
                return labels.float().argmax(1)
            labels = labels.squeeze(1)
        if labels.ndim != 3 or (labels.is_floating_point() and (labels % 1 != 0).any()):
            raise InputError(
                f"Masks must be [B, H, W] with a whole number for each pixel's class. These are {labels.dtype} "
                f"{list(labels.shape)}, from {labels.min()} to {labels.max()}. ToTensor divides a mask by 255."
            )
        labels, ignored = labels.long().clamp(min=IGNORED), [each for each in self.ignored if isinstance(each, int)]
        if not self.values or max(self.values) >= COLOUR:
            for value in ignored:
                labels = labels.masked_fill(labels == value, IGNORED)
            return labels
        known = Legend.of_values(self.values, self.names, [*ignored, IGNORED]).classes
        present, places = labels.unique(return_inverse=True)
        if strays := [value for value in present.tolist() if value not in known]:
            raise InputError(f"A mask holds {listing(strays)}, and the classes' values are {listing(self.values, 20)}.")
        return present.new_tensor([known[value] for value in present.tolist()])[places]

    def is_labelled(self, labels: np.ndarray) -> np.ndarray:
        return np.asarray(labels.any(1))

    def recorded_labels(self, labels: Tensor) -> Tensor:
        if labels.ndim != 3:
            return labels
        # A mean would copy the masks as floats, and such copies fragment the heap as a long validation goes on.
        return torch.stack([(mask >= 0).count_nonzero() / mask.numel() for mask in labels])[:, None]

    def require_labels(self, labels: Tensor | np.ndarray, size: int) -> None:
        if labels.ndim == 3 and (highest := int(labels.max())) >= size:
            raise InputError(
                f"A mask holds {highest}, and the network's classes run from 0 to {size - 1}. If it marks pixels "
                f"without a label, use Segmentation(ignore={highest}). Masks of 0 and 255 must be made 0 and 1."
            )

    @staticmethod
    def _shares(counts: np.ndarray) -> np.ndarray:
        return counts / counts.sum(1, keepdims=True).clip(min=1)

    # The network and its training

    def build(self, architecture: Architecture, shape: tuple[int, ...], *, fetch: bool) -> nn.Module:
        return network_with_task(self, for_masks(architecture), shape, fetch=fetch)

    def check(self, model: Model, parts: Sequence[object]) -> None:
        if not model.preprocessing.keeps_whole_picture:
            raise InputError(
                "A mask is of the whole picture, which this preprocessing crops. Use preprocessing=resize alone."
            )
        if any(not isinstance(getattr(layer, "augment", Augmentation()), Augmentation) for layer in model.layers):
            raise InputError("A mask's draws must be moved back, which takes a uq.data.Augmentation.")
        if (values := model.values_per_image * math.prod(model.preprocessing.shape[1:])) > MOST_VALUES:
            raise InputError(
                f"Draws × classes × pixels is {values:,}, and {MOST_VALUES:,} is the most. Take fewer draws."
            )
        for part in parts:
            if isinstance(part, Calibration):
                require_bins(part, self.bins)
            if isinstance(part, Step) and "log_probs" in part.reads:
                raise InputError(
                    f"{type(part).__name__} cannot be used with a segmentation, which takes calibration=temperature, "
                    "referral=rate and sets=masks."
                )

    def prepare(self, network: nn.Module, splits: Mapping[str, ImageSet]) -> None:
        labels = splits["train"].labels
        if labels is not None and labels.any(0).sum() < 2:
            raise InputError("The training masks hold one class alone, so there is nothing to learn.")

    def outputs(self, given: object, count: int) -> Tensor:
        if not isinstance(given, Tensor) or given.ndim not in (3, 4) or given.shape[0] != count:
            actual = list(given.shape) if isinstance(given, Tensor) else f"a {type(given).__name__}"
            raise InputError(
                "For masks a network must give logits [B, C, H, W], alone or under `out` or `logits` in a dict. For "
                f"B = {count} this one gives {actual}."
            )
        logits = given[:, None] if given.ndim == 3 else given
        return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits

    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """Cross-entropy plus soft Dice, on the outputs' own grid, with the label at each cell's centre.

        Dice is of each image for one kind of object, and else of the batch, since most images lack a rare class.
        """
        if targets.shape[1:] != outputs.shape[2:]:
            targets = F.interpolate(targets[:, None].float(), outputs.shape[2:], mode="nearest-exact")[:, 0].long()
        log_probs, known = outputs.float().contiguous().log_softmax(1), (targets != IGNORED)[:, None]
        truth = torch.zeros_like(log_probs).scatter_(1, targets.clamp(min=0)[:, None], 1) * known
        wanted = truth.lerp(known / outputs.shape[1], smoothing) if smoothing else truth
        loss = -(wanted * log_probs).sum() / known.sum().clamp(min=1)
        if not self.dice_weight:
            return loss
        probs, axes = log_probs.exp() * known, (2, 3) if outputs.shape[1] == 2 else (0, 2, 3)
        dice = (2 * (probs * truth).sum(axes) + 1) / (probs.sum(axes) + truth.sum(axes) + 1)
        return loss + self.dice_weight * (1 - dice.mean())

    # Prediction

    def link(self, outputs: Tensor) -> Tensor:
        return outputs.float().log_softmax(-3)

    def mean(self, draws: Tensor) -> Tensor:
        """The logarithm of the mean probability."""
        return draws[:, 0] if draws.shape[1] == 1 else draws.logsumexp(1) - math.log(draws.shape[1])

    def plain(self, pooled: Tensor) -> Tensor:
        return pooled.exp()

    def at_input_size(self, pooled: Tensor, images: Tensor) -> Tensor:
        return self.link(at_size(pooled, images.shape[2:]))

    def summarise(self, predictor: Pooling, draws: Tensor) -> dict[str, Tensor]:
        """The record's columns without labels or post-hoc steps, at the draws' own size."""
        rows = [summarise_image(logits, None, self.bins, PixelRules(None, None)) for logits in predictor.pool(draws)]
        return {name: torch.stack([row[name] for row in rows]) for name in rows[0]}

    def median(self, draws: Tensor) -> Tensor:
        """Pool by the mean: draws are moved back only roughly, and at an edge a median would take one draw's side."""
        return self.mean(draws)

    def measure(
        self, model: Model, batch: Batch, outputs: Tensor | None, source: ImageSet | None, files: Staging | None
    ) -> dict[str, Tensor]:
        """Predict a batch and count its pixels: at each picture's own size if the `source` is known, else as given."""
        if batch.labels.ndim == 2:
            raise UndefinedError("it needs the masks, and only their classes' shares are at hand")
        predictor, rules, rows = model.wrap(model.deployment.network), PixelRules.of(model), []
        familiar: dict[str, Tensor] = {}
        if type(predictor) is OnePass and outputs is not None:  # logits will do, which spares a copy of them
            plain = self.outputs(outputs, len(batch.images))[:, None]
            require_logits(predictor.network, batch.images, plain[:, 0])
        else:
            plain, familiar = model.first_pass(predictor, batch.images)
        for number, position in enumerate(batch.positions.tolist()):
            image, labels = batch.images[number, None], batch.labels[number] if batch.labels.ndim == 3 else None
            if source is not None and source.targets:
                labels = torch.from_numpy(source.targets(source.items[position])).to(image.device)
            size = labels.shape if labels is not None else source.own_size(position) if source else image.shape[2:]
            # One image at a time, since its draws alone may be a gigabyte.
            draws = plain[number, None] if type(predictor) is OnePass else predictor(image)
            logits = at_size(predictor.pool(draws), tuple(size))[0]
            if labels is not None:
                self.require_labels(labels[None], len(logits))
            row = summarise_image(logits, labels, self.bins, rules) | {"draws": torch.tensor(draws.shape[1])}
            row["one_pass"] = row["overlaps"]
            if draws.shape[1] > 1 and labels is not None:
                row["one_pass"] = overlaps_of(count_pixels(at_size(plain[number, :1], tuple(size))[0], labels, bins=1))
            rows.append(row | {name: each[0] for name, each in predictor.scores(draws).items()})
            if files and source:
                for folder, picture in pictures(*rules.maps(logits), self.stored_values).items():
                    picture.save(files.path(folder, source.ids[position]), compress_level=1)
        return {name: torch.stack([row[name].cpu() for row in rows]) for name in rows[0]} | familiar

    def folders(self, steps: Iterable[Step]) -> tuple[str, ...]:
        return "masks", "uncertainty", *["outer_masks"] * any(isinstance(step, OuterMasks) for step in steps)

    def adapted(self, steps: Iterable[Step]) -> tuple[Step, ...]:
        """The steps with the temperature in its pixel form, and first, since it acts before pixels are counted."""
        own = (PixelTemperature() if type(step) in (TemperatureScaling, PixelTemperature) else step for step in steps)
        return tuple(sorted(own, key=lambda step: not step.changes_summary))

    # Results

    def validation_metrics(self, record: Record) -> dict[str, float]:
        if not (pixels := labelled_pixels(record)).any():
            return {}
        nll = per_pixel(record.losses[:, 0], pixels)
        return {"dice": float(record.dice.mean()), "miou": mean_iou(record.overlaps), "nll": nll}

    def table(self, record: Record) -> pd.DataFrame:
        first = {"expected_dice": record.expected_dice, "uncertainty": record.uncertainty}
        last = {} if record.outer is None else {"outer_area": np.divide(*record.outer.sum(1).T)}
        last |= self._by_class("area", self._shares(record.masses[..., 0]))
        if record.labels is not None:
            first = {"dice": record.dice} | first
            last |= self._by_class("label", self._shares(record.overlaps[..., 2]))
        return with_shared_columns(record, first, last)

    def scores(self, record: Record) -> dict[str, np.ndarray]:
        if record.labels is None:
            return declared_scores(record)
        both, predicted, true = np.moveaxis(record.overlaps, -1, 0)
        pixels = self._by_class("intersection", both) | self._by_class("union", predicted + true - both)
        return declared_scores(record) | pixels

    def _by_class(self, kind: str, values: np.ndarray) -> dict[str, np.ndarray]:
        return {f"{kind}_{name}": own for name, own in zip(self.names, values.T, strict=True)}

    def export(self) -> Export:
        writers: Writers = {
            PixelTemperature: lambda step: {"temperature": step.temperature or 1.0},
            OuterMasks: lambda step: {"outer_masks": attributes(step, "threshold", "chosen")},
        }
        columns = (
            Column("`expected_dice`, `uncertainty`", "The Dice that its mask is expected to have, and 1 less that."),
            Column(
                "`area_…`",
                "Each class's share of the picture. The mask itself is in `OUT_masks/`, and "
                "each pixel's entropy in `OUT_uncertainty/`.",
            ),
            Column("`outer_area`", "The share that is in its outer mask, in `OUT_outer_masks/`.", "outer_masks"),
        )
        export = Export("segmentation", image_columns, writers, "a mask of these classes", columns, self.names)
        own = {"values": list(self.stored_values), "first_object": self.first_object}
        return replace(export, settings=own, tolerance=5e-3)  # rounding may tip a pixel, and a small picture has few
