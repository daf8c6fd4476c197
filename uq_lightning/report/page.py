"""`report.html`: one page that needs no other file and runs no script."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field

import jinja2
import numpy as np

from uq_lightning.evaluations.section import Metric, ReportSection
from uq_lightning.report.charts import marked, render, thumbnail


@dataclass
class _Table:
    columns: dict[str, None] = field(default_factory=dict)
    rows: dict[str, dict[str, Metric]] = field(default_factory=dict)


def page(title: str, subject: str, sections: Sequence[ReportSection], *, all_open: bool = False) -> str:
    """The warnings and the opening sections' headlines, then each section that has something to show."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("uq_lightning.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "tables": _tables,
        "svg": lambda chart: _embedded(render(chart, "svg"), "svg+xml"),
        "png": lambda content: _embedded(content, "png"),
        "image": _image,
        "marked": marked,
    }
    shown = [each for each in sections if each.cells or each.charts or each.galleries or each.pictures or each.notes]
    opened = sections if all_open else opening(sections)
    return environment.get_template("page.html").render(
        heading=title,
        subject=subject,
        verdicts=[text for section in sections for text in section.verdicts],
        warnings=[warning for section in sections for warning in section.warnings],
        in_short=[text for section in sections for text in section.in_short],
        counts=[section.counts for section in sections if section.counts],
        headlines=[headline for section in opened for headline in section.headlines],
        all_open=len(opened) == len(sections),
        sections=shown,
    )


def opening(sections: Sequence[ReportSection]) -> Sequence[ReportSection]:
    """The sections whose headlines open the report: those with a plain-language summary, or else all."""
    return [section for section in sections if section.in_short] or sections


def _tables(section: ReportSection) -> dict[str, _Table]:
    tables: dict[str, _Table] = {}
    for metric, row, column, title in section.cells.values():
        table = tables.setdefault(title, _Table())
        table.columns[column] = None
        table.rows.setdefault(row, {})[column] = metric
    return tables


def _image(image: np.ndarray) -> str:
    """An image as a data URL. Small ones are PNG; photographs are JPEG, or the page would take ten megabytes."""
    format = "png" if min(image.shape[-2:]) < 100 else "jpeg"
    side = 1120 if image.shape[-1] > 2.5 * image.shape[-2] else 448  # panels side by side
    return _embedded(thumbnail(image, side, format), format)


def _embedded(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
