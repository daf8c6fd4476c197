import csv

import pandas as pd

from uq_lightning.report.tables import write_csv


def test_names_stay_in_their_cells_and_stay_text(tmp_path):
    write_csv(pd.DataFrame({"id": ["a\r=1+1.png", "\r=2", "b\nc", "-1"], "=site": [1, 2, 3, 4]}), tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    assert rows == [["id", "'=site"], ["a\r=1+1.png", "1"], ["'\r=2", "2"], ["b\nc", "3"], ["-1", "4"]]


def test_numbers_are_written_as_pandas_writes_them(tmp_path):
    table = pd.DataFrame({0: [1 / 3, None, -1e-30], "self": [float("inf"), 2, 0], "whole": [1, 2, 3]}, index=[5, 5, 1])
    table = table.astype({0: "float32", "self": "Float64"})
    write_csv(table, tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == table.to_csv(index=False, float_format="%.9g")
