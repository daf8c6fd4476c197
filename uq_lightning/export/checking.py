"""Checking that an export gives the same results as the model that it was made from."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from uq_lightning.core.errors import InputError, listing
from uq_lightning.data.catalogue import read_catalogue
from uq_lightning.data.folders import Unlabelled
from uq_lightning.data.image_set import ImageSet
from uq_lightning.data.readers import FileReader
from uq_lightning.export.exported import Exported
from uq_lightning.export.rules import export_of
from uq_lightning.models.deciding import decided, image_rows
from uq_lightning.models.model import Model


def images_for(model: Model, given: Path | None, count: int) -> tuple[ImageSet, str]:
    """About `count` images of whole patients to check the export on, and a phrase that describes them."""
    catalogue, origin = None, model.provenance
    if given:
        catalogue, called = Unlabelled(given).grouped_as(model.grouping).read(), "images that were given"
    elif origin.source:
        with suppress(InputError):
            catalogue = read_catalogue(model.task, origin.source.as_trained())
            called = "images of its own data (it has no test split at hand)"
            own = origin.catalogue(model.task)
            catalogue, called = replace(own, rows=own.rows[own.rows["split"] == "test"]), "held-out images"
    if catalogue is None:
        noise = torch.rand(min(count, 8), *model.preprocessing.shape, generator=torch.Generator().manual_seed(0))
        called = "images of noise, as its data is not at hand (give real ones with input=FOLDER)"
        return ImageSet.in_memory(noise), called
    images = ImageSet.of(catalogue, model.preprocessing, None)
    order = np.random.default_rng(0).permutation(images.groups.max() + 1)
    patients = order[: 1 + np.searchsorted(np.bincount(images.groups)[order].cumsum(), count)]
    return replace(images.subset(np.isin(images.groups, patients)), tolerant=True), called


def check(model: Model, folder: Path, images: ImageSet, called: str) -> str:
    """Compare the export with the model, and give the result as a sentence. An export that differs is refused."""
    (record, patients), exported = decided(model, model.accelerated().predict_raw(images), images), Exported(folder)
    read = exported.read if isinstance(images.read, FileReader) else images.read
    known = {"id": images.ids.tolist()} | ({} if images.columns is None else images.columns.to_dict("list"))
    rows, their_patients, site_features = exported.predict(
        known, lambda position: read(images.items[position]), images.own_size
    )
    tolerance = export_of(model.task).tolerance
    largest = _largest_difference(image_rows(model, record, images), pd.DataFrame(rows), tolerance)
    if site_features and (own := model.site_features(record)) is not None:
        ours, theirs = (each.set_index("patient").sort_index() for each in (pd.DataFrame(site_features), own))
        if not np.allclose(ours, theirs, rtol=1e-2, atol=0.05):  # they are rounded to hundredths
            raise InputError("The export differs from the model in its site features, so it was not written.")
    whose = ""
    if patients is not None:
        _largest_difference(patients, pd.DataFrame(their_patients), tolerance)
        whose = ", also for each patient"
    masks = " Masks are compared by their areas, and not pixel by pixel." if exported.model["pictures"] else ""
    return (
        f"Checked against the model on {len(images):,} {called}: no probability or estimate differs by more "
        f"than {largest:.1e}, and every decision is the same{whose}.{masks}"
    )


def _largest_difference(expected: pd.DataFrame, actual: pd.DataFrame, tolerance: float) -> float:
    largest, wrong = 0.0, []
    for name in expected:
        ours, theirs = actual[name], expected[name]
        if pd.api.types.is_float_dtype(theirs):
            mine, others = (each.to_numpy(float, na_value=np.nan) for each in (ours, theirs))
            differ = ~((mine == others) | (np.isnan(mine) & np.isnan(others)))
            scale = np.abs(others[np.isfinite(others)]).max(initial=1)
            gap = float(np.abs(mine[differ] - others[differ]).max(initial=0) / scale)
            # A score may add up the differences of many probabilities.
            if name != "uncertainty":
                largest = max(largest, gap * scale)
            if not gap <= tolerance * (10 if name == "uncertainty" else 1):
                wrong.append(f"{name} by {gap:.1e}")
        elif count := int((ours.astype(object).fillna("") != theirs.astype(object).fillna("")).sum()):
            wrong.append(f"{name} in {count} of {len(ours)} rows")
    if wrong:
        raise InputError(f"The export differs from the model, so it was not written: {listing(wrong)}.")
    return largest
