"""`uq-adapt`."""

import logging

from omegaconf import DictConfig

from uq_lightning.cli.command import build, importing, messages, resolve, run_command

log = logging.getLogger(__name__)


def main() -> None:
    run_command("adapt", adapt)


@messages()
def adapt(composed: DictConfig) -> None:
    config = resolve(composed)
    with importing():
        from uq_lightning.runs.adapt_config import AdaptConfig

    adaptation = build(AdaptConfig, config)
    summary, folder = adaptation.run(config).summary(), adaptation.output_dir
    log.info("%s\n\nModel:  %s\nReport: %s", summary, folder / "model.pt", folder / "report.html")
