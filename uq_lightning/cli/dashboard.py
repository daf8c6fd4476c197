"""`uq-dashboard`."""

import fnmatch
from typing import Any, Literal

from omegaconf import DictConfig
from pydantic import TypeAdapter

from uq_lightning.cli.command import Names, resolve, run_command
from uq_lightning.cli.given import given_settings
from uq_lightning.core.errors import InputError

Kind = Literal["lines", "bars", "pictures", "tables"]
Logged = dict[str, dict[str, Any] | None]  # each key, and for a chart of curves the panel that was logged with it


def main() -> None:
    run_command("dashboard", dashboard)


def dashboard(composed: DictConfig) -> None:
    config = resolve(composed, loads_batches=False)
    import wandb
    from wandb.sdk.lib.service.service_connection import WandbApiFailedError

    try:
        from wandb_workspaces.workspaces import Section, Workspace
    except ImportError as error:
        raise InputError("The dashboard needs `pip install 'uq-lightning[dashboard]'`.") from error
    wanted = TypeAdapter(dict[str, dict[Kind, Names]]).validate_python(config["sections"])
    entity, project, name = (str(config[key]) for key in ("entity", "project", "name"))
    try:
        panels = _panels(wanted, _logged(f"{entity}/{project}"))
        sections = [Section(title, each, is_open=True) for title, each in panels.items()]
        print(f"Dashboard: {Workspace(entity=entity, project=project, name=name, sections=sections).save().url}")
    except (wandb.Error, WandbApiFailedError) as error:
        raise InputError(f"W&B did not save the dashboard. Check `wandb login` and entity=. ({error})") from error


def _logged(project: str) -> Logged:
    import wandb

    try:
        runs = list(wandb.Api().runs(project))  # with lazy=False, the client loses `_wandb` from the config
    except ValueError:  # there is no such project
        runs = []
    if not runs:
        raise InputError(f"{project} has no runs to build a dashboard from. Train with logger=wandb, or `wandb sync`.")
    keys: Logged = {key: None for run in runs for key in run.summary_metrics}
    charts = (each for run in runs for each in run.rawconfig.get("_wandb", {}).get("visualize", {}).items())
    return keys | {key: chart["panel_config"] for key, chart in charts}


def _panels(wanted: dict[str, dict[Kind, list[str]]], logged: Logged) -> dict[str, list[Any]]:
    """The panels of each section that has any. A wildcard passes over the keys that are shown already."""
    panels: dict[str, list[Any]] = {}
    unused, given = set(logged), given_settings()
    for title, kinds in wanted.items():
        for kind, pattern in ((kind, pattern) for kind, patterns in kinds.items() for pattern in patterns):
            keys = [pattern] if pattern in logged else sorted(fnmatch.filter(unused, pattern))
            if not keys and any(f"sections.{title}.{kind}.".startswith(f"{each}.") for each in given):
                raise InputError(f"sections.{title}.{kind}: no run logs {pattern}, or an earlier section has it.")
            for key in keys:
                panels.setdefault(title, []).append(_panel(kind, key, logged[key]))
            unused -= set(keys)
    if not panels:
        raise InputError("The project's runs log none of the keys of `sections`. Check project=.")
    return panels


def _panel(kind: Kind, key: str, curves: dict[str, Any] | None) -> Any:
    from wandb_workspaces.reports import v2 as panels

    if curves:
        table = {"tableKey": f"Custom Chart Tables/{key}_table"}
        query = {"id": None, "name": None, "_defaultColorIndex": None, "summaryTable": table}
        return panels.CustomChart(query, curves["panelDefId"], curves["fieldSettings"], curves["stringSettings"])
    if kind == "lines":  # W&B's own step counts calls to `log`, and starts again when an offline run is resumed
        return panels.LinePlot(title=key, x="trainer/global_step", y=[key])
    if kind == "bars":
        return panels.BarPlot(title=key, metrics=[key])
    if kind == "pictures":
        return panels.MediaBrowser(title=key, media_keys=[key])
    return panels.WeavePanelSummaryTable(table_name=key)
