"""`uq-monitor`."""

import logging
import sys
import textwrap

from omegaconf import DictConfig

from uq_lightning.cli.command import build, importing, messages, resolve, run_command

log = logging.getLogger(__name__)

ALARM = 3  # the exit status


def main() -> None:
    run_command("monitor", monitor)


@messages()
def monitor(composed: DictConfig) -> None:
    config = resolve(composed, loads_batches=False)
    with importing():
        from uq_lightning.monitoring.config import MonitorConfig

    watching = build(MonitorConfig, config, shared=("workers",))
    sections, is_alarm = watching.run()
    for section in sections:
        for text in (*section.verdicts, *section.notes):
            log.info("%s", textwrap.fill(text, 110))
        for title, metric, detail in section.headlines:
            log.info("  %s: %s. %s", title, metric.in_full, detail)
    log.info("\nPage: %s", watching.output_dir / "monitor.html")
    if is_alarm:
        sys.exit(ALARM)
