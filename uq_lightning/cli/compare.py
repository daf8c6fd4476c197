"""`uq-compare`."""

import shutil
import sys
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from uq_lightning.cli.command import Names, build, messages, resolve, run_command, validated
from uq_lightning.core.errors import InputError


def main() -> None:
    # Hydra takes only key=value, so the folders are taken out first.
    words = sys.argv[1:]
    folders = [word for word in words if Path(word).exists() or not ("=" in word or words[0].startswith("-"))]
    sys.argv[1:] = [word for word in words if word not in folders]
    run_command("compare", lambda composed: compare(composed, list(map(Path, folders))))


@messages()
def compare(composed: DictConfig, folders: list[Path]) -> None:
    config = validated(resolve(composed, loads_batches=False), metrics=Names, images=bool)
    if not folders:
        raise InputError("Name the runs or sweeps, or tables of predictions: uq-compare RUN_OR_SWEEP…")
    from uq_lightning.report.comparison import Comparison
    from uq_lightning.report.comparison_files import write_comparison
    from uq_lightning.report.overview import overview, wrapped
    from uq_lightning.report.runs import find_runs

    folder = Path(str(config["output_dir"]))
    comparison = Comparison(find_runs(_evaluated(folders, config, folder)), config["metrics"])
    write_comparison(comparison, folder, config["images"])
    width = min(max(shutil.get_terminal_size().columns, 60), 120)
    print(overview(comparison, width), end="\n\n")
    for text in (*comparison.paired_section.notes, *(f"Warning: {each}" for each in comparison.warnings())):
        print(*wrapped(text, width), sep="\n")
    print(f"Table: {folder / 'comparison.csv'}\nPairs: {folder / 'differences.csv'}")
    print(f"Page:  {folder / 'comparison.html'}")


def _evaluated(paths: list[Path], config: dict[str, Any], output_dir: Path) -> list[Path]:
    """With each table of predictions replaced by the folder of its report, as `uq-eval` writes that."""
    from uq_lightning.evaluations.by_task import OF_A_RECORD
    from uq_lightning.runs.table_evaluation import TableEvaluation

    testing = build(TableEvaluation, config, shared=("metrics", "images", "output_dir", "workers"))
    files = list(dict.fromkeys(filter(Path.is_file, paths)))
    folders = {file: output_dir / "tables" / f"{number}-{file.stem}" for number, file in enumerate(files, 1)}
    if not files and (
        testing.reading or testing.rule or testing.reference or testing.skip_unscored or testing.rows != "test"
    ):
        raise InputError("The settings for a table of predictions would do nothing: only folders are compared.")
    for outputs, results in [testing.of_table(file, folder, OF_A_RECORD) for file, folder in folders.items()]:
        with outputs.writing() as draft:
            results.write(draft)
    return [folders.get(path, path) for path in paths]
