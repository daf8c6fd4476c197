"""Several runs side by side. Runs that differ only in their seed, and were tested alike, form a group."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.metric_spec import declared_among
from uq_lightning.evaluations.section import Metric, ReportSection
from uq_lightning.report.figures import curve_sections, picture_sections
from uq_lightning.report.paired import Paired
from uq_lightning.report.private import is_private
from uq_lightning.report.runs import Run
from uq_lightning.tasks.known import known_metrics, main_keys

# Keys into which other settings are copied, and which would show each difference twice.
_COPIES = (
    r"posthoc$|model\.(optimizer|schedule|augmentation|perturbation|randomness|solver|margin)\b|sampler\.batch_size"
)
_SECONDS = "run/training_seconds"
# These only choose the images of each split, which are compared themselves.
_DIVIDING = ("split.stratum", "keep_seen", "data.independent")


@dataclass(frozen=True)
class Comparison:
    """Groups runs and tabulates their metrics. `keys` are those shown, by default the main ones; the CSV has all."""

    runs: Sequence[Run]
    keys: Sequence[str] = ()

    @cached_property
    def groups(self) -> dict[str, list[Run]]:
        # The settings name the data's files, which may have changed between runs.
        usual = {_recipe(run): run.test for run in reversed(self.runs) if run.test}
        data = {(_recipe(run), repr(run.test)): run.learnt_from for run in reversed(self.runs) if run.learnt_from}
        alike: dict[str, list[Run]] = {}
        for run in self.runs:
            test = run.test or usual.get(_recipe(run))  # an unfinished run has only its settings to go by
            learnt_from = run.learnt_from or data.get((_recipe(run), repr(test or {})))
            alike.setdefault(repr((_recipe(run), test, learnt_from)), []).append(run)
        names = [self._title(runs) for runs in alike.values()]
        return {
            name if name and names.count(name) == 1 else f"{name or 'Group'} {number}": runs
            for number, (name, runs) in enumerate(zip(names, alike.values(), strict=True), 1)
        }

    def _title(self, runs: Sequence[Run]) -> str | None:
        """A group's `name`, or else its runs' folders, unless those are only a sweep's numbers."""
        folders = [self._name(run) for run in runs]
        named = next((run.name for run in runs if run.name), None)
        return named or (None if any(map(str.isdigit, folders)) else listing(folders, 2))

    @cached_property
    def paired(self) -> Paired:
        return Paired.of({name: runs for name, runs in self._tested.items() if not runs[0].labels.empty})

    @cached_property
    def _tested(self) -> dict[str, list[Run]]:
        return {name: tested for name, runs in self.groups.items() if (tested := [run for run in runs if run.test])}

    @cached_property
    def differences(self) -> dict[str, dict[str, str]]:
        """For each group, its value of each setting that is not the same in all."""
        known = {name: runs[0].settings for name, runs in self.groups.items() if runs[0].settings}
        keys = dict.fromkeys(key for settings in known.values() for key in settings)
        keys = dict.fromkeys(key for key in keys if len({str(each.get(key)) for each in known.values()}) > 1)
        shown = [key for key in keys if key != "seed" and not re.match(_COPIES, key)] or set(keys) - {"seed"}
        texts = {key: _texts(key, [known.get(name, {}).get(key) for name in self.groups]) for key in shown}
        return {name: {key: texts[key][number] for key in shown} for number, name in enumerate(self.groups)}

    @cached_property
    def statistics(self) -> dict[str, pd.DataFrame]:
        """For each group, the `mean`, `std` and `count` of each metric over its finished seeds."""
        tables = {name: _by_seed(runs) for name, runs in self.groups.items()}
        return {name: table.agg(["mean", "std", "count"]) for name, table in tables.items() if len(table)}

    @cached_property
    def shown(self) -> list[str]:
        present = sorted({key for table in self.statistics.values() for key in table})
        if absent := [key for key in self.keys if key not in present]:
            raise InputError(f"No finished run has {listing(absent)}. The keys are those of metrics.json.")
        main = {*main_keys(present, "val/"), *main_keys(present, "test/"), _SECONDS}
        main |= {
            f"{split}/{key}" for run in self.runs if run.test for key in run.per_image for split in ("val", "test")
        }
        declared = declared_among(present, known_metrics(), "test/")
        main |= {key for key, spec in declared.items() if spec.compared}
        return [*self.keys] or [key for key in dict.fromkeys([*declared, *present]) if key in main]

    def leading(self, keys: Sequence[str], names: Sequence[str]) -> list[str]:
        """The `keys` in order of interest: one validation metric to choose by, then the test metrics as declared."""
        runs = [run for name in names for run in self.groups[name] if run.metrics]
        declared = declared_among(keys, runs[0].task.metrics, "test/") if runs and runs[0].task else {}
        tested = [*declared, *(key for key in keys if key.startswith("test/"))]
        tested.sort(key=lambda key: not key.startswith("test/patient/"))
        monitored = [str((run.settings or {}).get("monitor.metric")) for run in runs]
        validated = [key for key in (*monitored, *(f"val/{key[5:]}" for key in tested), *keys) if key in keys]
        return list(dict.fromkeys([*validated[:1], *tested, *keys]))

    def table(self) -> pd.DataFrame:
        """A row for each group, with each metric's mean and its standard deviation as `<key>_sd`."""
        rows = []
        for name, about in self.about.items():
            metrics = self.statistics.get(name, pd.DataFrame())
            row: dict[str, Any] = {"group": name} | about
            for key in (key for key in metrics if not key.endswith(("_low", "_high"))):
                row |= {key: metrics[key]["mean"], f"{key}_sd": metrics[key]["std"]}
            rows.append(row)
        return pd.DataFrame(rows)

    def warnings(self) -> list[str]:
        warnings = []
        if unfinished := [self._name(run) for run in self.runs if not run.metrics]:
            warnings.append(f"Unfinished, and left out of the metrics: {listing(unfinished, 50)}.")
        if unlike := self._unlike():
            warnings.append(
                "These runs were not all tested on the same images, labels and classes, so their metrics differ by "
                f"that too, and they are not averaged as seeds. {unlike}"
            )
        if len({(_recipe(runs[0]), repr(runs[0].test)) for runs in self._tested.values()}) < len(self._tested):
            warnings.append(
                "Some runs with the same settings learnt from other images or labels, and are not averaged."
            )
        for name, runs in self.groups.items():
            seeds = [run.settings.get("seed") for run in runs if run.settings and run.metrics]
            if len({*seeds}) < len(seeds):
                warnings.append(f"{name} has a seed more than once, and in this table those runs count as one.")
        return warnings

    def sections(self, own_images: bool = False) -> list[ReportSection]:
        """The figures, then the tables. `own_images` allows pictures that can show a user's data."""
        metrics, settings = ReportSection("Metrics", warnings=self.warnings()), ReportSection("Settings")
        metrics.notes.append(
            "The mean over a group's finished runs, ± their standard deviation. That spread is of training alone: "
            "each run's report has the intervals for its test images. Validation is that of training, which can choose "
            "between networks, but sees neither the predictor nor the calibration that a run is tested with."
        )
        specs = {
            key: spec
            for split in ("test/", "val/")
            for key, spec in declared_among(self.shown, known_metrics(), split).items()
        }
        for name, about in self.about.items():
            for key in self.shown:
                row = f"{specs[key].heading} ({key})" if key in specs else key.replace(_SECONDS, "Training time (s)")
                table = "Validation in training" if key.startswith("val/") else "Test"
                metrics.add(f"{name}/{key}", Metric(self.cell(name, key), format="s"), row, name, table)  # type: ignore[arg-type]
            for row, text in about.items():
                settings.add(f"{name}/{row}", Metric(text, format="s"), row, name)  # type: ignore[arg-type]
        figures = *curve_sections(self.groups), *picture_sections(self.groups, own_images)
        return [*figures, metrics, self.paired_section, settings]

    @cached_property
    def paired_section(self) -> ReportSection:
        return self.paired.section(list(self.groups), speaks_of_patients=not all(run.is_public for run in self.runs))

    def _unlike(self) -> str:
        """A sentence on how each group's test images, labels or classes differ from the first group's."""
        tests = {name: runs[0].test for name, runs in self._tested.items()}
        first, others = next(iter(tests), ""), []
        for name, test in tests.items():
            # Other images have other labels as a matter of course, so the first respect is the telling one.
            if respects := [respect for respect in test if test[respect] != tests[first][respect]]:
                others.append(f"{name} has other {respects[0]}")
        return f"Beside {first}: {listing(others, 20)}." if others else ""

    @cached_property
    def about(self) -> dict[str, dict[str, str]]:
        return {
            name: {
                "runs": listing(map(self._name, runs), 3),
                "finished": f"{sum(bool(run.metrics) for run in runs)} of {len(runs)}",
                **self.differences[name],
            }
            for name, runs in self.groups.items()
        }

    def _name(self, run: Run) -> str:
        """A run's folder, without the leading path that all runs share, which may be private."""
        shared = os.path.commonpath([each.folder.resolve().parent for each in self.runs])
        return str(run.folder.resolve().relative_to(shared))

    def cell(self, name: str, key: str) -> str:
        if key not in self.statistics.get(name, ()):
            return ""
        mean, spread, count = self.statistics[name][key]
        if not count:
            return "undefined"
        text = f"{mean:.4g} ± {spread:.2g}" if count > 1 else f"{mean:.4g}"
        if count < len(_by_seed(self.groups[name])):
            text += f" (defined in {count:.0f})"
        return text


def _by_seed(runs: Sequence[Run]) -> pd.DataFrame:
    """The finished runs' metrics. Repeats of one seed are one row, or they would make the spread too small."""
    finished = [run for run in runs if run.metrics]
    seeds = [str((run.settings or {}).get("seed", run.folder)) for run in finished]
    return pd.DataFrame([run.metrics for run in finished], seeds, dtype=float).groupby(level=0).mean()


def _recipe(run: Run) -> str:
    settings = sorted((run.settings or {"folder": run.folder}).items())
    return repr([pair for pair in settings if pair[0] not in ("seed", *_DIVIDING)])


def _texts(key: str, values: list[object]) -> list[str]:
    """A setting's values as text. A comparison is passed around, so paths are numbered and not shown."""
    paths = [*dict.fromkeys(str(value) for value in values if is_private(key, value))]
    return [
        f"withheld {paths.index(text) + 1}" if text in paths else text.removeprefix("uq_lightning.")
        for text in ("" if value is None else str(value) for value in values)
    ]
