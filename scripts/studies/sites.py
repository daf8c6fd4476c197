"""A screening probe at a second site: how often it is noticed, what adapting gives, and how soon the monitor tells.

Usage: python scripts/studies/sites.py RUN IMAGES LABELS [notice] [adapt] [watch] [calibrations]

RUN is a cross-validated probe with a screening rule, and IMAGES and LABELS are the other site's. Features come from the
run's cache. `calibrations` passes corrupted images through the backbone, which takes the time.
"""

import copy
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import yaml
from runs import print_table

import uq_lightning as uq
from uq_lightning.core.errors import InputError
from uq_lightning.metrics import expected_calibration_error, negative_log_likelihood
from uq_lightning.models.feature_store import FeatureStore
from uq_lightning.models.head_fitting import fit_head
from uq_lightning.monitoring.alarms import Alarms
from uq_lightning.monitoring.cases import Cases
from uq_lightning.monitoring.own_results import read_own
from uq_lightning.posthoc.applying import apply_step, fit_step
from uq_lightning.report.tables import write_reference
from uq_lightning.runs.adaptation import Adaptation, require_enough_patients
from uq_lightning.runs.probing import head_of_probe, record_from_features, record_of, standardised
from uq_lightning.runs.splits import HELD_OUT, Surveyed

SPLITS, SAMPLES, CHOICES, STREAMS = 4, 250, 100, 25
SIZES, GRADED, SECOND_CAMERA = (2, 5, 10, 40, 100), (40, 80, 150), 40
RANDOM = np.random.default_rng(0)


class Study:
    """Both sites' images in one set, the home's first."""

    def __init__(self, run, images, labels):
        self.model, cache = uq.load(run), Path(yaml.safe_load((run / "config.yaml").read_bytes())["cache"])
        self.store = FeatureStore(self.model.network, cache)
        home, away = (
            Surveyed.of(source.read(), self.model, cache, 0)
            for source in (self.model.provenance.source, uq.data.Table(images, labels))
        )
        both = home.images.beside(away.images)
        eyes = np.concatenate([each.images.columns.get("eye", each.images.ids) for each in (home, away)])
        both = replace(both, columns=home.images.columns.iloc[:0, :0].assign(patient=both.groups.astype(str), eye=eyes))
        parts = ("fingerprints", "blank", "exposure")
        self.all = Surveyed(both, *(np.concatenate([getattr(home, name), getattr(away, name)]) for name in parts))
        self.features = self.store.of(both, self.all.fingerprints)
        self.home, self.away = (np.unique(each) for each in np.split(both.groups, [len(home.images)]))
        self.ill = np.unique(both.groups[self.model.posthoc[-1].truth(both)])

    def rows(self, patients):
        return np.flatnonzero(np.isin(self.all.images.groups, patients))

    def trained_on(self, patients):
        """As the run's own model was, and its calibration record."""
        trunk, rows = self.model.network.body.trunk, self.rows(patients)
        model, shown = copy.deepcopy(self.model, {id(trunk): trunk}), self.all.subset(rows)
        left_out = fit_head(
            model.task,
            head_of_probe(model),
            self.features[rows],
            shown.images.labels,
            shown.images.groups,
            None,
            model.network.units,
        )
        familiar = model.familiarity.fit_training_images(
            standardised(model, self.features[rows]), shown.images, shown.exposure
        )
        record = record_of(model, shown, left_out.logits, familiar)
        model.fit_steps(dict.fromkeys(HELD_OUT, record), dict.fromkeys(HELD_OUT, shown.images))
        return model, model.apply_steps(record)

    def raw(self, model, patients):
        return record_from_features(model, self.features[self.rows(patients)], self.all.subset(self.rows(patients)))

    def splits(self):
        """Each quarter of the home's patients in turn, and the others."""
        for held_out in np.array_split(RANDOM.permutation(self.home), SPLITS):
            yield held_out, np.setdiff1d(self.home, held_out)


def noticed(model, raw, size):
    """The share of samples of so many patients that are taken for another site. Past all of them, they repeat."""
    by_patient = [np.flatnonzero(raw.groups == each) for each in np.unique(raw.groups)]
    found = []
    for _ in range(SAMPLES):
        chosen = [by_patient[each] for each in RANDOM.choice(len(by_patient), size, replace=size > len(by_patient))]
        sample = replace(raw.select(np.concatenate(chosen)), groups=np.repeat(range(size), list(map(len, chosen))))
        found.append(model.apply_steps(sample, [model.familiarity]).another_site[0])
    return np.mean(found)


def notice(study):
    shares = {}
    for held_out, train in study.splits():
        few = RANDOM.choice(study.away, SECOND_CAMERA, replace=False)
        one, two = study.trained_on(train)[0], study.trained_on(np.r_[train, few])[0]
        inputs = {
            "The second site": (one, study.away),
            "Held out at home": (one, held_out),
            "The ill alone": (one, np.intersect1d(held_out, study.ill)),
            "The healthy alone": (one, np.setdiff1d(held_out, study.ill)),
            "Trained on both: the second site": (two, np.setdiff1d(study.away, few)),
            "Trained on both: held out at home": (two, held_out),
        }
        for name, (model, patients) in inputs.items():
            raw = study.raw(model, patients)
            distance = model.apply_steps(raw).site_distance[0]
            shares.setdefault(name, []).append([distance, *(noticed(model, raw, size) for size in (*SIZES, 400))])
    means = {name: np.mean(each, 0) for name, each in shares.items()}
    print_table(
        [
            {"Input": name, "Distance": f"{distance:.1f}"}
            | {size: f"{share:.1%}" for size, share in zip((*SIZES, 400), others, strict=True)}
            for name, (distance, *others) in means.items()
        ]
    )


def adapt(study):
    model, local = study.model, study.all.subset(study.rows(study.away))
    raw, rows = study.raw(model, study.away), []
    ways = {
        "Rules alone": Adaptation(model, local, raw, None),
        "With the head": Adaptation(model, local, raw, study.store),
    }
    for way in ways.values():
        vars(way)["_features"] = standardised(model, study.features[study.rows(study.away)])
    for count in GRADED:
        found, refused = {name: [] for name in ("The old rule", *ways)}, 0
        for seed in range(CHOICES):
            graded = np.random.default_rng(seed).choice(study.away, count, replace=False)
            is_graded = np.isin(local.images.groups, graded)
            try:
                require_enough_patients(model, local.subset(is_graded))
            except InputError:
                refused += 1
            models = {"The old rule": model} | {name: way.fitted_on(is_graded)[0] for name, way in ways.items()}
            for name, own in models.items():
                others = own.apply_steps(study.raw(own, np.setdiff1d(study.away, graded)))
                table = others.patients()
                called, ill = table["positive"] == 1, table["has_disease"] == 1
                auc = uq.metrics.area_under_roc(table["p_positive"].to_numpy(), ill.to_numpy())
                found[name].append([called[ill].mean(), 1 - called[~ill].mean(), auc, others.another_site[0]])
        for name, each in found.items():
            (sensitivity, specificity, auc, elsewhere), deviations = np.mean(each, 0), np.std(each, 0)
            rows.append(
                {
                    "Graded": count,
                    "Rule": name,
                    "Sensitivity": f"{sensitivity:.1%} ± {100 * deviations[0]:.0f}",
                    "Specificity": f"{specificity:.1%} ± {100 * deviations[1]:.0f}",
                    "AUC": f"{auc:.3f}",
                    "Taken for another site": f"{elsewhere:.0%}",
                    "Refused": f"{refused / CHOICES:.0%}",
                }
            )
    print_table(rows)


def as_cases(model, record):
    """Through the files that the monitor reads."""
    with tempfile.TemporaryDirectory() as folder:
        write_reference(model, record, Path(folder))
        return read_own([[Path(folder, "calibration_patients.csv")]])


def watch(study):
    delays, false_alarms = {"At once": [], "After the held-out patients at home": []}, []
    for held_out, train in study.splits():
        model, calibration = study.trained_on(train)
        reference = as_cases(model, calibration)
        home, away = (as_cases(model, model.apply_steps(study.raw(model, each))) for each in (held_out, study.away))
        for _ in range(STREAMS):
            before, after = (each.select(RANDOM.permutation(len(each.table))) for each in (home, away))
            false_alarms.append(Alarms.of(reference, before, 0.01).first is not None)
            for name, parts in zip(delays, ([after], [before, after]), strict=True):
                first = Alarms.of(reference, Cases.joined(parts), 0.01).first
                delays[name].append(np.inf if first is None else first.alarm + 1 - len(before.table) * (len(parts) - 1))
    print_table(
        [
            {
                "The second site comes": name,
                "Median patients": np.median(each),
                "Within ten": f"{np.mean(np.less_equal(each, 10)):.0%}",
                "At most": max(each),
            }
            for name, each in delays.items()
        ]
    )
    print(f"Alarms at home: {sum(false_alarms)} of {len(false_alarms)} streams.\n")


def calibrations(study):
    """Fitted on one image each of a fifth of the home's patients, and tested on another fifth and the second site."""
    val, test, *train = np.array_split(np.random.default_rng(0).permutation(study.home), 5)
    model = study.trained_on(np.concatenate(train))[0].bare()
    one_of_each = uq.posthoc.ranks.one_per_patient(study.all.images.groups[study.rows(val)])
    images, clean = study.all.images.subset(study.rows(val)[one_of_each]), study.raw(model, val).select(one_of_each)
    fast, corruptions = model.accelerated(uq.Inference(precision="auto")), uq.data.SimpleCorruptions()
    steps = {
        "none": None,
        "temperature": uq.posthoc.TemperatureScaling(),
        "binning": uq.posthoc.Binning(),
        "shift_single": uq.posthoc.ShiftCalibration(corruptions=corruptions, many=False),
        "shift_many": uq.posthoc.ShiftCalibration(corruptions=corruptions, many=True),
        "shift_temperature": uq.posthoc.ShiftTemperature(corruptions),
    }
    altered, rows = {}, []
    for name, step in steps.items():
        if step and type(step) not in altered:
            altered[type(step)] = [fast.predict_raw(each) for each in step.altered(images)]
        if step:
            fit_step(step, clean, altered[type(step)])
        rows.append({"`calibration=`": name})
        for site, patients in {"home": test, "second site": study.away}.items():
            record = apply_step(step, study.raw(model, patients)) if step else study.raw(model, patients)
            rows[-1][f"ECE, {site}"] = f"{expected_calibration_error(record.probs, record.labels):.3f}"
            rows[-1][f"NLL, {site}"] = f"{negative_log_likelihood(record.log_probs, record.labels):.3f}"
            rows[-1][f"Confidence less accuracy, {site}"] = f"{(record.confidence - ~record.errors).mean():+.3f}"
    print_table(rows)


PARTS = {part.__name__: part for part in (notice, adapt, watch, calibrations)}

if __name__ == "__main__":
    with torch.no_grad():
        whole = Study(*map(Path, sys.argv[1:4]))
        for part in sys.argv[4:] or PARTS:
            PARTS[part](whole)
