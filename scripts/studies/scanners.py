"""Another model's scores on other scanners: how soon the monitor tells, and what calibration survives.

Usage: python scripts/studies/scanners.py LABEL_COLUMN SCORE_COLUMN HOME.csv OTHER.csv...

Then it simulates how often the monitor's alarm and the verdict on a target are wrong.
"""

import sys
from pathlib import Path

import numpy as np
from runs import print_table

import uq_lightning as uq
from uq_lightning.metrics.intervals import proportion_interval
from uq_lightning.metrics.martingale import watch
from uq_lightning.metrics.verdict import meets_target
from uq_lightning.monitoring.any_model import of_table
from uq_lightning.posthoc.applying import apply_step, fit_step
from uq_lightning.tasks.multiclass.prediction_file import PredictionTable

REFERENCE, BEFORE, STREAMS, SIMULATIONS, LENGTH = 1000, 500, 200, 2000, 5000
OF_SCORES = 0.01 * 3 / 8  # the share of the monitor's false alarms that goes to the scores of first visits


def delays(home, others):
    """A stream has some of the home's cases, and then the other's. The home's own row is of false alarms."""
    rows, random = [], np.random.default_rng(0)
    for name, scores in others.items():
        found = {0: [], BEFORE: []}
        for _ in range(STREAMS):
            own = random.permutation(home)
            for before, each in found.items():
                stream = np.r_[own[REFERENCE : REFERENCE + before], random.permutation(scores)[:3000]]
                alarm = watch(own[:REFERENCE], stream, OF_SCORES).alarm
                each.append(np.inf if alarm is None else alarm + 1 - before)
        rows.append(
            {"Median cases until the alarm": name} | {f"After {key}": np.median(each) for key, each in found.items()}
        )
    print_table(rows)
    quiet = [watch(*np.split(random.permutation(home), [REFERENCE]), OF_SCORES).alarm is None for _ in range(STREAMS)]
    print(f"Alarms at home: {STREAMS - sum(quiet)} of {STREAMS} streams of {len(home) - REFERENCE:,} cases.\n")


def calibrations(home, others):
    """Fitted on half of the home's cases. The last column is of a temperature fitted on half of the other's."""

    def halves(record):
        is_first = np.random.default_rng(0).random(record.groups.max() + 1)[record.groups] < 0.5
        return record.select(is_first), record.select(~is_first)

    def error(step, fitted_on, record):
        if step:
            fit_step(step, fitted_on)
            record = apply_step(step, record)
        return f"{uq.metrics.expected_calibration_error(record.probs, record.labels):.3f}"

    rows, first = [], halves(home)[0]
    for name, record in {"Home": home, **others}.items():
        local, test = halves(record)
        steps = {"none": None, "temperature": uq.posthoc.TemperatureScaling(), "binning": uq.posthoc.Binning()}
        rows.append({"ECE": name} | {key: error(step, first, test) for key, step in steps.items()})
        rows[-1]["temperature, fitted there"] = error(uq.posthoc.TemperatureScaling(), local, test)
    print_table(rows)


def simulations():
    random = np.random.default_rng(0)
    alarms = [watch(random.normal(size=200), random.normal(size=LENGTH), 0.01).alarm for _ in range(SIMULATIONS)]
    print(f"False alarms at 1%, in streams of {LENGTH:,}: {np.mean([each is not None for each in alarms]):.2%}\n")
    rows = []
    for count in (20, 50, 150, 500):
        verdicts = [
            meets_target(proportion_interval(random.random(count) < 0.9, np.arange(count)), 0.9)
            for _ in range(SIMULATIONS)
        ]
        shares = {
            word: f"{verdicts.count(said) / SIMULATIONS:.1%}" for word, said in (("Met", True), ("Missed", False))
        }
        rows.append({"Diseased patients, at exactly the target": count} | shares)
    print_table(rows)


def main(label, score, *files):
    reader = PredictionTable(label_column=label, probability_column=score, patient_column="id")
    records = {file: reader.read(file)[1] for file in files}
    scores = {file.stem: of_table(file, each, None).table["score"].to_numpy() for file, each in records.items()}
    delays(scores.pop(files[0].stem), scores)
    calibrations(records.pop(files[0]), {file.stem: each for file, each in records.items()})
    simulations()


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(Path, sys.argv[3:]))
