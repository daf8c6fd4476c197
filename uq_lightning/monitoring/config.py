"""The settings of `uq-monitor`, and its run."""

import json
from pathlib import Path
from typing import cast

from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.files import Outputs, model_name, require_no_run, write_text
from uq_lightning.core.settings import OpenFraction, settings
from uq_lightning.data.classes import Classes
from uq_lightning.data.label_map import LabelMap
from uq_lightning.evaluations.findings import Findings
from uq_lightning.models.storage import load, model_file
from uq_lightning.monitoring.alarms import Alarms
from uq_lightning.monitoring.cases import Cases, are_own, of_any_model, read_own
from uq_lightning.monitoring.returned_labels import with_labels
from uq_lightning.monitoring.sections import alarm_section, course_section
from uq_lightning.posthoc.screening import ScreeningRule, screening_rules
from uq_lightning.report.page import page
from uq_lightning.runs.foreign_tables import ForeignTables, classes_of

FEWEST_IN_REFERENCE = 20


@settings
class MonitorConfig(ForeignTables):
    """`conf/monitor.yaml` says what each key means."""

    checkpoint: Path | None
    reference: Path | None
    results: Path | tuple[Path, ...]
    labels: Path | None
    label_map: LabelMap
    false_alarms: OpenFraction
    output_dir: Path

    def run(self) -> tuple[list[Findings], bool]:
        """Write the page. Gives its sections, and whether there is an alarm."""
        paths = self.results if isinstance(self.results, tuple) else (self.results,)
        if not paths or (self.checkpoint is None and self.reference is None):
            raise InputError("Give results=, and what they should be like: checkpoint=RUN, or reference=FILE.")
        if absent := [path for path in (self.checkpoint, self.reference, *paths) if path and not path.exists()]:
            raise InputError(f"{listing(absent)} does not exist.")
        if self.label_map and not self.labels:
            raise InputError("label_map is for labels=, which is not given.")
        require_no_run(self.output_dir)
        outputs = Outputs(self.output_dir, ["monitor.html", "monitor.json"], command="uq-monitor")
        is_own = self.checkpoint or (
            are_own(cast(Path, self.reference)) and not (self.score_columns.headers or self.rule)
        )
        reference, stream, screened = self._of_own(paths) if is_own else self._of_any_model(paths)
        if self.labels:
            if screened is None:
                raise InputError(
                    "labels= needs the one screening rule of a checkpoint=, or of screening=sensitivity. For other "
                    "models, list the results of `uq-eval` on the graded images."
                )
            stream = with_labels(stream, self.labels, self.label_column if is_own else None, self.label_map, *screened)
        findings = list(dict.fromkeys(reference.table["finding"]))
        if set(stream.table["finding"]) != set(findings):
            raise InputError("The reference and the results are not of the same findings.")
        if (count := len(reference.of_finding(findings[0]).table)) < FEWEST_IN_REFERENCE:
            raise InputError(f"The reference has {count} patients, and needs {FEWEST_IN_REFERENCE}. Name reference=.")

        alarms = Alarms.of(reference, stream, self.false_alarms)
        sections = [alarm_section(alarms, self.false_alarms)]
        sections += [
            course_section(reference.of_finding(name).table, stream.of_finding(name).table, name) for name in findings
        ]
        sections[0].notes += stream.notes
        models = "".join(f" The model is {name}." for name in set(stream.table["model"]) - {""})
        metrics = {key: value for section in sections for key, value in section.flat("monitor/").items()}
        with outputs.writing() as draft:
            subject = f"{len(alarms.cases):,} patients, against {count:,} in the reference.{models}"
            write_text(draft / "monitor.html", page("Monitor", subject, sections, all_open=True))
            write_text(draft / "monitor.json", json.dumps(metrics, indent=2, allow_nan=False) + "\n")
        return sections, alarms.first is not None

    def _of_own(self, paths: tuple[Path, ...]) -> tuple[Cases, Cases, tuple[Classes, ScreeningRule] | None]:
        if (
            self.score_columns.headers
            or self.rule
            or self.classes != Classes()
            or (self.label_column and not self.labels)
        ):
            raise InputError(
                "A model's own results are read as they are. The settings for columns, classes and screening are for "
                "reference=FILE without a checkpoint; label_column is also for labels=."
            )
        if foreign := [path for path in paths if not are_own(path)]:
            raise InputError(f"{listing(foreign)} is no result of uq-predict, uq-eval or an export.")
        names, screened, reference = set(), None, self.reference
        if self.checkpoint:
            file = model_file(self.checkpoint)
            model, names = load(file), {model_name(file)}
            screened = next(((model.classes, step) for step in model.posthoc if isinstance(step, ScreeningRule)), None)
            reference = reference or _reference_beside(file, screens=bool(screening_rules(model.posthoc)))
        before = Cases.joined(read_own(cast(Path, reference)))
        since = Cases.joined([call for path in paths for call in read_own(path)])
        if len(names := (names | set(before.table["model"]) | set(since.table["model"])) - {""}) > 1:
            raise InputError(f"These are of different models: {listing(sorted(names))}. Watch each one by itself.")
        if before.table["positive"].notna().any() != since.table["positive"].notna().all():
            raise InputError("Only some of these results have their patients.csv. Keep each call's files together.")
        return before, since, screened

    def _of_any_model(self, paths: tuple[Path, ...]) -> tuple[Cases, Cases, tuple[Classes, ScreeningRule] | None]:
        reference = cast(Path, self.reference)
        files = [file for path in paths for file in (_tables_in(path) if path.is_dir() else [path])]
        fits = self.rule is not None and self.rule.threshold is None
        before = self.read(reference, needs_labels=fits)[1]
        later = [self.read_like(file, before) for file in files]
        if self.label_column and all((each.known_labels < 0).all() for each in (before, *later)):
            raise InputError(f"label_column: no table has labels under {self.label_column!r}.")
        rule = self.rule and self.rule_set_on(before, *later)
        parts = [of_any_model(file, record, rule) for file, record in zip(files, later, strict=True)]
        return of_any_model(reference, before, rule), Cases.joined(parts), (classes_of(before), rule) if rule else None


def _tables_in(folder: Path) -> list[Path]:
    if files := sorted(file for file in folder.rglob("[!.]*") if file.suffix.lower() in (".csv", ".xlsx")):
        return files
    raise InputError(f"{folder} holds no tables.")


def _reference_beside(file: Path, *, screens: bool) -> Path:
    """A run's calibration patients. Release 0.1 kept only its test patients' decisions."""
    names = ("calibration_patients.csv", "patients.csv") if screens else ("calibration_predictions.csv",)
    if file.name == "model.pt" and (found := [file.with_name(name) for name in names if file.with_name(name).exists()]):
        return found[0]
    raise InputError(
        f"{file} is not in its run's folder, which holds the patients that results are held against. Name results "
        "from a time that you trust with reference=."
    )
