"""A sweep checks the settings of all jobs before it launches the first, and compares them after the last."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, open_dict

from uq_lightning.cli.command import MISTAKES, SWEEP_FOLDER, SWEPT, explain
from uq_lightning.cli.given import given_settings
from uq_lightning.cli.train import checked_config, shared_keys, with_earlier_defaults
from uq_lightning.core.errors import listing


class CheckJobs(Callback):
    """It reads no data, which a login node may lack. A search draws its jobs as it goes, so each checks its own."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        loader, sweeper = GlobalHydra.instance().config_loader(), config.hydra.sweeper
        words = [
            *(f"{key}={value}" for key, value in (sweeper.get("params") or {}).items()),
            *config.hydra.overrides.task,
        ]
        overrides = OverridesParser.create(loader).parse_overrides(words)
        os.environ[SWEPT] = ",".join(each.key_or_group for each in overrides if each.is_sweep_override())
        folder = Path(config.hydra.sweep.dir)  # which fixes its time, for the jobs too
        os.environ[SWEEP_FOLDER] = str(folder.absolute())
        if not sweeper._target_.endswith(BasicSweeper.__name__):
            return
        (jobs,) = BasicSweeper.split_arguments(overrides, None)
        faults: dict[str, list[int]] = {}
        unused = {key for each in overrides for key in re.findall(r"(?:^|@)(study\.\w+)", each.get_key_element())}
        for number, own in enumerate(jobs):
            try:
                composed = loader.load_sweep_config(config, own)
                if unused:
                    unused -= set(re.findall(r"\$\{(study\.\w+)\}", OmegaConf.to_yaml(composed)))
                _check(composed, number, folder)
            except MISTAKES as error:
                faults.setdefault(explain(error), []).append(number)
        if unused and not faults:
            faults[f"None of these variants uses {listing(sorted(unused))}."] = list(range(len(jobs)))
        for cause, numbers in faults.items():
            print(f"Error in job {listing(numbers, 20)}: {cause}", file=sys.stderr)
        if faults:
            print("No job was launched.", file=sys.stderr)
            sys.exit(2)  # Hydra would turn an exception into a warning


class CompareJobs(Callback):
    """Hydra calls it only once every job has succeeded, and turns a failure of its own into a warning."""

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        from uq_lightning.core.files import sweep_jobs
        from uq_lightning.report.comparison import Comparison
        from uq_lightning.report.comparison_files import write_comparison
        from uq_lightning.report.runs import find_runs

        folder = Path(os.environ[SWEEP_FOLDER])
        is_first_process = os.environ.get("RANK", "0") == "0"
        # The jobs of `split.fold` are parts of one run.
        if is_first_process and any((job / "metrics.json").exists() for job in sweep_jobs(folder)):
            write_comparison(Comparison(find_runs([folder])), folder)
            print(f"Comparison: {folder / 'comparison.html'}")


def _check(composed: DictConfig, number: int, sweep: Path) -> None:
    from uq_lightning.cli.run_config import run_config
    from uq_lightning.runs.run_folder import RunFolder
    from uq_lightning.runs.settings_check import check_settings
    from uq_lightning.runs.teacher import of_teacher

    with open_dict(composed):
        composed.hydra.job.id = composed.hydra.job.num = number
        composed.hydra.runtime.output_dir = str(sweep / str(composed.hydra.sweep.subdir))
    HydraConfig.instance().set_config(composed)
    own = composed.copy()
    with open_dict(own):
        del own["hydra"]
    given = given_settings()
    config = checked_config(own, given)
    folder, _ = with_earlier_defaults(RunFolder(Path(str(config["output_dir"])), config), own, given)
    if folder.finished():  # which refuses a folder that holds another job
        return
    config = folder.config
    if config["data"] and not str(config["data"].get("_target_")).startswith("uq_lightning."):
        config["data"] = {"_target_": "uq_lightning.data.Digits"}  # making a user's Dataset may read or download it
    check_settings(run_config(config, given, shared_keys()), has_teacher=bool(config["teacher"]))
    if config["teacher"]:
        check_settings(run_config(of_teacher(config), (), shared_keys()), has_teacher=False)
