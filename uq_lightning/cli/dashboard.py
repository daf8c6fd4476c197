"""`uq-dashboard`."""

from collections.abc import Sequence
from typing import Any

from omegaconf import DictConfig

from uq_lightning.cli.command import resolve, run_command
from uq_lightning.core.errors import InputError


def main() -> None:
    run_command("dashboard", dashboard)


def dashboard(composed: DictConfig) -> None:
    config = resolve(composed, loads_batches=False)
    import wandb

    from uq_lightning.core.settings import checked

    try:
        from wandb_workspaces.workspaces import Section, Workspace
    except ImportError as error:
        raise InputError("The dashboard needs `pip install 'uq-lightning[dashboard]'`.") from error
    sections = [Section(name, checked(_panels)(**keys), is_open=True) for name, keys in config["sections"].items()]
    entity, project, name = (str(config[key]) for key in ("entity", "project", "name"))
    workspace = Workspace(entity=entity, project=project, name=name, sections=sections)
    try:
        print(f"Dashboard: {workspace.save().url}")
    except wandb.Error as error:
        raise InputError(f"W&B did not save the dashboard. Check `wandb login` and entity=. ({error})") from error


def _panels(
    lines: Sequence[str] = (), bars: Sequence[str] = (), pictures: Sequence[str] = (), tables: Sequence[str] = ()
) -> list[Any]:
    from wandb_workspaces.reports import v2 as panels

    return [
        # W&B's own step counts calls to `log`, and starts again when an offline run is resumed.
        *(panels.LinePlot(title=key, x="trainer/global_step", y=[key]) for key in lines),
        *(panels.BarPlot(title=key, metrics=[key]) for key in bars),
        *(panels.MediaBrowser(title=key, media_keys=[key]) for key in pictures),
        *(panels.WeavePanelSummaryTable(table_name=key) for key in tables),
    ]
