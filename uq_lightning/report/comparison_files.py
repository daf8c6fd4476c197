"""Writing a comparison, for `uq-compare` and at the end of a sweep."""

from pathlib import Path

from uq_lightning.core.files import Outputs, digest_of, write_text
from uq_lightning.report.comparison import Comparison
from uq_lightning.report.curve_file import write_curves
from uq_lightning.report.page import page
from uq_lightning.report.tables import write_csv

FILES = ("comparison.csv", "differences.csv", "curves.csv", "comparison.html")


def write_comparison(comparison: Comparison, folder: Path, own_images: bool = False) -> None:
    """It replaces only a comparison of the same runs, or in a sweep's folder, an earlier one of that sweep."""
    runs = sorted(digest_of([run.metrics, run.folder / "config.yaml"]) for run in comparison.runs)
    is_its_sweep = {run.folder.resolve().parent for run in comparison.runs} == {folder.resolve()}
    outputs = Outputs(folder, FILES) if is_its_sweep else Outputs(folder, FILES, runs=runs)
    subject = f"{len(comparison.runs)} runs, in {len(comparison.groups)} groups that differ in more than their seed."
    if len(comparison.runs) > len(comparison.groups):
        subject += " A line is a group's mean over its seeds, and its band their range."
    sections = comparison.sections(own_images)
    with outputs.writing() as draft:
        write_text(draft / "comparison.html", page("Comparison of runs", subject, sections))
        write_csv(comparison.table(), draft / "comparison.csv")
        write_csv(comparison.paired.table(), draft / "differences.csv")
        write_curves(sections, draft)
