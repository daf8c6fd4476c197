"""The curves of several runs in one figure, on folders that are written here."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml

from uq_lightning.core.errors import InputError
from uq_lightning.evaluations.section import Lines, ReportSection, Series
from uq_lightning.report.comparison import Comparison
from uq_lightning.report.comparison_files import write_comparison
from uq_lightning.report.curve_file import read_curves, write_curves
from uq_lightning.report.figures import over_seeds
from uq_lightning.report.runs import find_runs


def write(folder, config, *series, compared="overlaid"):
    write_curves([ReportSection("Part", charts={"key": Lines("Chart", "", "x", "y", series, compared)})], folder)
    (folder / "metrics.json").write_text(json.dumps({"test/accuracy": 0.5}))
    (folder / "config.yaml").write_text(yaml.safe_dump(config))


def charts(folder):
    return [chart for section in Comparison(find_runs([folder])).sections() for chart in section.charts.values()]


def test_seeds_with_other_abscissae_are_averaged_where_all_have_a_value():
    mean = over_seeds([Series("", [0, 4], [0, 4], "marked"), Series("", [1, 2, 6], [3, 6, 18], "marked")])
    assert (mean.x[0], mean.x[-1]) == (1, 4)
    np.testing.assert_allclose([mean.y, *mean.band], np.outer([2, 1, 3], mean.x))


def test_the_mean_of_histograms_is_a_density():
    mean = over_seeds([Series("", [0, 1, 2], [0.8, 0.2, 0.2], "steps"), Series("", [0, 0.5], [2, 2], "steps")])
    assert np.diff(mean.x) @ mean.y[:-1] == pytest.approx(1)
    assert [*mean.y[:-1]] == pytest.approx([1.4, 0.4, 0.1])


def test_a_group_is_one_line_under_its_name_with_the_range_of_its_seeds(tmp_path):
    for job, (name, seed) in enumerate([("A", 0), ("A", 1), ("=B", 0)]):
        lines = Series("", [0, 1], [job, 3 * job]), Series("One pass", [0, 1], [9, 9], "dashed")
        write(tmp_path / str(job), {"name": name, "rate": name, "seed": seed}, *lines)
    write_comparison(Comparison(find_runs([tmp_path])), tmp_path)
    table = pd.read_csv(tmp_path / "curves.csv").query("x == 1").set_index("series")
    assert table["y"].to_dict() == {"A": 1.5, "'=B": 6, "One pass (A)": 9}
    assert [*table.loc["A", ["low", "high"]]] == [0, 3]


def test_seeds_that_stopped_after_other_numbers_of_draws_are_one_line(tmp_path):
    for seed, draws in enumerate((16, 18)):
        write(tmp_path / str(seed), {"seed": seed}, Series(f"{draws} draws, margin", [0, 1], [0, 1 + seed]))
    [line] = charts(tmp_path)[0].series
    assert (line.y[1], line.band[0][1], line.band[1][1]) == (1.5, 1, 2)


def test_the_caption_tells_apart_lines_that_measure_different_things(tmp_path):
    for job, label in enumerate(("Vote", "One pass", "Vote", "")):
        write(tmp_path / str(job), {"name": "ABCD"[job], "rate": job}, Series(label, [0, 1], [0, job]))
    assert charts(tmp_path)[0].caption == "A, C: “Vote”. B: “One pass”."


def test_panels_share_their_vertical_scale(tmp_path):
    for job in (0, 1):
        write(
            tmp_path / str(job), {"name": "AB"[job], "rate": job}, Series("", [0, 1], [0, 1 + job]), compared="panels"
        )
    assert {chart.title: chart.y_limits for chart in charts(tmp_path)} == dict.fromkeys(
        ["Chart: A", "Chart: B"], pytest.approx((-0.1, 2.1))
    )


@pytest.mark.parametrize(("data", "asked", "shown"), [("Table", False, 0), ("Table", True, 1), ("Digits", False, 1)])
def test_pictures_of_a_users_own_images_are_shown_only_if_asked_for(tmp_path, data, asked, shown):
    write(tmp_path, {"data": {"_target_": f"uq_lightning.data.{data}"}})
    (tmp_path / "charts" / "test").mkdir(parents=True)
    (tmp_path / "charts" / "test" / "draws.png").write_bytes(b"pixels")
    assert sum(len(section.pictures) for section in Comparison(find_runs([tmp_path])).sections(asked)) == shown


def test_the_curves_of_an_earlier_release_are_read_and_a_damaged_file_is_named(tmp_path):
    header = "chart,x_label,y_label,series,style,x,y\n"
    (tmp_path / "curves.csv").write_text(f"{header}ROC,a,b,NA,solid,0,1\nROC,a,b,NA,solid,1,2\nROC,a,b,0,dashed,0,3\n")
    ((_, chart),) = read_curves(tmp_path)
    assert [(series.label, [*series.y]) for series in chart.series] == [("NA", [1, 2]), ("0", [3])]
    (tmp_path / "curves.csv").write_text(f"{header}ROC,a,b,NA,solid,0,high\n")
    with pytest.raises(InputError, match=r"curves\.csv is damaged"):
        list(read_curves(tmp_path))
