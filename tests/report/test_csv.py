import csv

import pandas as pd

from uq_lightning.report.tables import write_csv


def test_names_stay_in_their_cells_and_stay_text(tmp_path):
    write_csv(pd.DataFrame({"id": ["a\r=1+1.png", "\r=2", "b\nc", "-1"], "=site": [1, 2, 3, 4]}), tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    assert rows == [["id", "'=site"], ["a\r=1+1.png", "1"], ["'\r=2", "2"], ["b\nc", "3"], ["-1", "4"]]
