"""The settings of `uq-monitor`, and its run."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

import pandas as pd

from uq_lightning.core.accounting import account_for
from uq_lightning.core.errors import InputError, listing
from uq_lightning.core.files import Outputs, digest_of, model_name, require_no_run, write_text
from uq_lightning.core.settings import OpenFraction, settings
from uq_lightning.data.classes import Classes
from uq_lightning.data.label_map import LabelMap
from uq_lightning.evaluations.section import ReportSection
from uq_lightning.io.tables.headers import as_tuple
from uq_lightning.io.tables.sheets import is_workbook
from uq_lightning.monitoring.alarms import Alarms
from uq_lightning.monitoring.any_model import of_table, of_tables
from uq_lightning.monitoring.cases import Cases
from uq_lightning.monitoring.own_results import holds_results, is_of_first_release, is_own, read_own
from uq_lightning.monitoring.returned_labels import ReturnedLabels
from uq_lightning.monitoring.sections import alarm_section, trend_section
from uq_lightning.posthoc.screening import ScreeningRule, screening_rules
from uq_lightning.report.page import page
from uq_lightning.runs.foreign_tables import ForeignTables, are_scored, classes_of
from uq_lightning.storage.loading import load, model_file
from uq_lightning.tasks.multiclass.prediction_file import WHEN, PredictionTable

FEWEST_IN_REFERENCE = 20

# With a model's own results, these are for `labels`.
_OF_LABELS = ("label_column", "image_column", "patient_column", "sheet", "encoding")


class _Watched(NamedTuple):
    """The monitor's inputs. `model` is a name, and `screened` has the classes and any single screening rule."""

    model: str
    reference: Cases
    stream: Cases
    screened: tuple[Classes, ScreeningRule] | None


@settings
class MonitorConfig(ForeignTables):
    """`conf/monitor.yaml` says what each key means."""

    checkpoint: Path | None
    reference: Path | None
    results: Path | tuple[Path, ...]
    skip: str | tuple[str, ...] | None
    labels: Path | None
    label_map: LabelMap
    skip_unmatched: bool
    false_alarms: OpenFraction
    output_dir: Path

    def run(self) -> tuple[list[ReportSection], bool]:
        """Write the page. Gives its sections, and whether there is an alarm."""
        paths = self.results if isinstance(self.results, tuple) else (self.results,)
        if not paths or (self.checkpoint is None and self.reference is None):
            raise InputError("Give results=, and what they should be like: checkpoint=RUN, or reference=FILE.")
        if absent := [path for path in (self.checkpoint, self.reference, *paths) if path and not path.exists()]:
            raise InputError(f"{listing(absent)} does not exist.")
        if (self.label_map or self.skip_unmatched) and not self.labels:
            idle = "label_map" if self.label_map else "skip_unmatched"
            raise InputError(f"{idle} is for labels=, which is not given.")
        require_no_run(self.output_dir)
        outputs = Outputs(self.output_dir, ["monitor.html", "monitor.json"], command="uq-monitor")
        top = cast(Path, self.reference)
        are_own = self.checkpoint or (
            not (self.score_columns.headers or self.rule) and any(is_own(file, top) for file in _tables_in(top))
        )
        model, reference, stream, screened = self._of_own(paths) if are_own else self._of_any_model(paths)
        self._refuse_to_replace_alarm(model)
        if self.labels:
            if screened is None:
                raise InputError(
                    "labels= needs the one screening rule of a checkpoint=, or of screening=sensitivity. For other "
                    "models, list the results of `uq-eval` on the graded images."
                )
            keys = _OF_LABELS if are_own else ("time_column", "time_format")
            reading = PredictionTable(**{key: getattr(self, key) for key in keys})
            returned = ReturnedLabels(self.labels, reading, self.label_map, self.skip_unmatched, self.patient_column)
            stream = returned.joined_to(stream, *screened)
        findings = list(dict.fromkeys(reference.table["finding"]))
        if set(stream.table["finding"]) != set(findings):
            raise InputError("The reference and the results are not of the same findings.")
        if (count := reference.table.dropna(subset="score")["person"].nunique()) < FEWEST_IN_REFERENCE:
            raise InputError(f"The reference has {count} patients, and needs {FEWEST_IN_REFERENCE}. Name reference=.")

        alarms = Alarms.of(reference, stream, self.false_alarms)
        sections = [alarm_section(alarms, self.false_alarms)]
        for name in findings:
            sections.append(trend_section(reference.of_finding(name).table, stream.of_finding(name).table, name))
        sections[0].notes += dict.fromkeys((*reference.notes, *stream.notes))
        metrics = {key: value for section in sections for key, value in section.flat("monitor/").items()}
        with outputs.writing() as draft:
            subject = f"{len(alarms.cases):,} patients, against {count:,} in the reference. The model is {model}."
            write_text(draft / "monitor.html", page("Monitor", subject, sections, all_open=True))
            write_text(draft / "monitor.json", json.dumps(metrics | {"model": model}, indent=2, allow_nan=False) + "\n")
        return sections, alarms.first is not None

    def _refuse_to_replace_alarm(self, model: str) -> None:
        path = self.output_dir / "monitor.json"
        earlier = json.loads(path.read_bytes()) if path.exists() else {}
        if earlier.get("monitor/alarm") and earlier.get("model", model) != model:
            raise InputError(
                f"{self.output_dir} holds an alarm about another model, {earlier['model']}, which would be replaced. "
                "Choose another output_dir."
            )

    def _of_own(self, paths: tuple[Path, ...]) -> _Watched:
        idle = [key for key in self.reading if key != "independent" and not (self.labels and key in _OF_LABELS)]
        if idle or self.rule:
            raise InputError(
                f"A model's own results are read as they are, so {listing(idle) or 'screening'} would do nothing. The "
                "settings for columns, classes and screening are for reference=FILE without a checkpoint, or labels=."
            )
        names, screened, reference = set(), None, self.reference
        if self.checkpoint:
            file = model_file(self.checkpoint)
            model, names = load(file), {model_name(file)}
            screened = next(((model.classes, step) for step in model.posthoc if isinstance(step, ScreeningRule)), None)
            reference = reference or _reference_beside(file, screens=bool(screening_rules(model.posthoc)))
        before, since = self._own_cases([cast(Path, reference)]), self._own_cases(paths)
        if len(names := (names | set(before.table["model"]) | set(since.table["model"])) - {""}) > 1:
            raise InputError(f"These are of different models: {listing(sorted(names))}. Watch each one by itself.")
        scored = pd.concat([before.table, since.table]).dropna(subset="score")
        if scored["positive"].isna().nunique() > 1:
            raise InputError("Only some of these results have their patients.csv. Keep each call's files together.")
        return _Watched(next(iter(names), _name_from_scores(before)), before, since, screened)

    def _own_cases(self, paths: Sequence[Path]) -> Cases:
        """Read this package's results. A file that is named beside a checkpoint is taken to be that model's."""
        listed, notes = [], []
        for path in paths:
            tables = _tables_in(path)
            files = [file for file in tables if not self._is_skipped(file, path)]
            if path.is_file() and not (self.checkpoint or is_own(path, path)):
                raise InputError(f"{path} is no result of uq-predict, uq-eval or an export.")
            if path.is_dir():
                own = [file for file in files if is_own(file, path) or (self.checkpoint and is_of_first_release(file))]
                notes.append(self._account(path, tables, own))
                files = list(filter(holds_results, own))
            if not files:
                raise InputError(f"{path} holds no results of uq-predict, uq-eval or an export.")
            listed.append(files)
        return read_own(listed, independent=self.independent).noting(*notes)

    def _of_any_model(self, paths: tuple[Path, ...]) -> _Watched:
        reference, notes = cast(Path, self.reference), []
        if reference.is_dir():
            raise InputError(f"{reference} holds no results of uq-predict, uq-eval or an export. Name one table.")
        catalogue, before = self.read(reference, needs_labels=self.rule is not None and self.rule.threshold is None)
        if not are_scored(before).any():
            raise InputError(f"{reference} has no scores.")
        # With the reference's classes, since a table may hold labels of only one of them, or none yet.
        reader, later = replace(self, classes=classes_of(before)), {}
        for path in paths:
            tables = _tables_in(path)
            if not (files := [file for file in tables if not self._is_skipped(file, path)]):
                raise InputError(f"{path} holds no tables.")
            for file in files:
                try:
                    read, later[file] = reader.read(file, needs_labels=False, needs_times=True)
                except InputError as error:
                    raise InputError(f"{error} {_SKIP.format(file.name) * path.is_dir()}".strip()) from error
                notes += read.notes[1:]
            if path.is_dir():
                notes.append(self._account(path, tables, files))
                if not any(WHEN in later[file].columns for file in files):  # type: ignore[operator]
                    later |= {file: later.pop(file) for file in _sorted_by_name(path, files)}
        if self.label_column and all((each.known_labels < 0).all() for each in (before, *later.values())):
            raise InputError(f"label_column: no table has labels under {self.label_column!r}.")
        rule = self.rule and self.rule_set_on(before, *later.values())
        known, stream = of_table(reference, before, rule), of_tables(later, rule, independent=self.independent)
        stream = stream.noting(f"Rows of the results: all {sum(map(len, later.values())):,} used.", *notes)
        screened = (classes_of(before), rule) if rule else None
        return _Watched(_name_from_scores(known), replace(known, notes=(catalogue.notes[0],)), stream, screened)

    def _is_skipped(self, file: Path, top: Path) -> bool:
        """Whether a table in the folder `top` is left out: by `skip`, or as the labels or the reference."""
        others = [path.resolve() for path in (self.labels, self.reference) if path and path.resolve() != top.resolve()]
        others = [path for path in others if path.is_relative_to(top.resolve())]
        is_other = any(file.resolve().is_relative_to(path) for path in others)
        return file != top and (is_other or any(map(file.match, as_tuple(self.skip))))

    def _account(self, folder: Path, tables: list[Path], used: list[Path]) -> str:
        reasons = {"by skip, labels or reference": [file for file in tables if self._is_skipped(file, folder)]}
        remedy = f"They are not marked as results of uq-predict, uq-eval or an export. {_SKIP.format('NAME')}"
        return account_for(f"Tables in {folder}", tables, used, reasons, remedy)


_SKIP = "To leave a table out, set skip={}, which may be a pattern or a list."


def _tables_in(path: Path) -> list[Path]:
    """The CSV files and workbooks under a path, without hidden drafts and Excel's lock files."""
    if path.is_file():
        return [path]
    files = (file for file in path.rglob("*") if file.suffix.lower() in (".csv", ".tsv") or is_workbook(file))
    return sorted(
        file for file in files if not any(part.startswith((".", "~$")) for part in file.relative_to(path).parts)
    )


def _sorted_by_name(folder: Path, files: list[Path]) -> list[Path]:
    """Sort tables without times by name. The names must differ in one number, or in dates that begin with the year."""
    names = {file: str(file.relative_to(folder).with_suffix("")) for file in files}
    numbers = {file: list(map(int, re.findall(r"\d+", name))) for file, name in names.items()}
    is_alike = len({re.sub(r"\d+", "0", name) for name in names.values()}) == 1
    are_dated = all(re.match(r"\D*(19|20)\d\d", name) for name in names.values())
    if not is_alike or not (are_dated or sum(len(set(each)) > 1 for each in zip(*numbers.values(), strict=True)) <= 1):
        raise InputError(
            f"The tables in {folder} have no times, and their names give no order. Name a time_column=, or list them "
            "in order of time: results=[FIRST,SECOND]."
        )
    return sorted(files, key=numbers.__getitem__)


def _name_from_scores(reference: Cases) -> str:
    """A name for a model whose results give none, from a hash of its reference scores."""
    return f"that of the reference {digest_of(reference.table['score'].to_numpy())[:12]}"


def _reference_beside(file: Path, *, screens: bool) -> Path:
    """The file of a run's calibration patients. Release 0.1 kept only its test patients' decisions."""
    names = ("calibration_patients.csv", "patients.csv") if screens else ("calibration_predictions.csv",)
    if file.name == "model.pt" and (paths := [file.with_name(name) for name in names if file.with_name(name).exists()]):
        return paths[0]
    raise InputError(
        f"{file} is not in its run's folder, which holds the patients that results are held against. Name results "
        "from a time that you trust with reference=."
    )
