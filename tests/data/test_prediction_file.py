import numpy as np
import pytest
import torch
from stock import among, by_hand
from support import metrics, predictions, run

import uq_lightning as uq
from uq_lightning.tasks.multiclass.prediction_file import PredictionTable


def read(folder, text, label_column=None, **classes):
    (folder / "table.csv").write_text(text, encoding="utf-8")
    _, record = PredictionTable(classes=uq.data.Classes(**classes), label_column=label_column).read(
        folder / "table.csv"
    )
    return record.task.classes.names, record


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("label,p_cat,p_dog\ncat,0.75,0.25\ndog,0.4,0.6\n", {}),
        ("\ufeffOur model\n\nLabel;p_cat;p_dog\r\nCat ;0,75;0,25\r\n;0,5;0,5\r\ndog;4,0E-01;0,6\r\n", {}),
        ("label,p_dog\ncat,0.25\ndog,0.6\n", {}),
        ("p_dog,p_cat,label\n0.25,0.75,cat\n0.6,0.4,dog\n", {"names": ["cat", "dog"]}),
    ],
    ids=["plain", "spreadsheet", "one column", "named order"],
)
def test_a_table_is_read(tmp_path, text, classes):
    names, record = read(tmp_path, text, **classes)
    assert (names, record.labels.tolist()) == (("cat", "dog"), [0, 1])
    np.testing.assert_allclose(record.probs, [[0.75, 0.25], [0.4, 0.6]])


def test_the_record_keeps_the_other_columns(tmp_path):
    _, record = read(tmp_path, "id,patient,site,label,p_0,p_1\na,7,x,0,1,0\nb,8,y,1,0,1\nc,7,y,1,0.5,0.5\n")
    chosen = record.select((record.columns["site"] == "y").to_numpy())
    assert (chosen.ids.tolist(), chosen.groups.tolist()) == (["b", "c"], [1, 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,p_a,p_b\na,2.5,-1\n", "as logits are"),
        ("label,p_a,p_b\na,0.5,0.4\n", "do not sum to 1"),
        ("label,p_a,p_b\na,n/a,0.4\n", "not numbers"),
        ("label,p_a,p_b\nc,0.5,0.5\n", "label 'c'"),
        ("id,label,p_a,p_b\nx,a,1,0\nx,a,1,0\n", "would count twice"),
        ("id,label,p_a,p_b\nx,a,1,0\nx,a,0,1\ny,b,0,1\n", "patient_column=id.*independent=true"),
        ("id,label,p_a\n" + "".join(f"{n // 4}_{n % 4},{'ab'[n % 2]},1\n" for n in range(48)), "patient_pattern"),
        ("label,a,b\na,1,0\n", "p_<class>"),
        ("label,p_a,p_b\n", "no row"),
        ("class,target,p_a,p_b\na,b,1,0\n", "'class', 'target' could be the label. Set label_column="),
        ("Label,Grade,p_a,p_b\na,b,1,0\n", "Set label_column="),
        ("class,y_true,p_a,p_b\na,b,1,0\n", "Set label_column="),
        ("truth,p_a,p_b\na,1,0\n", "with label_column="),
        ("label,p_a,P_a\na,1,0\n", "several columns p_a"),
        ("label,refer,Refer,p_a,p_b\na,0,1,1,0\n", "several columns refer"),
        ("label,patient,subject,p_a,p_b\na,0,1,1,0\n", "Set patient_column"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, text, message):
    with pytest.raises(uq.InputError, match=message):
        read(tmp_path, text)


def test_the_column_of_labels_can_be_named(tmp_path):
    text = "class,target,p_a,p_b\na,b,.9,.1\nb,a,.4,.6\n"
    assert read(tmp_path, text, "Target")[1].labels.tolist() == [1, 0]
    assert read(tmp_path, text, "class")[1].labels.tolist() == [0, 1]


@pytest.mark.parametrize("columns", ["P_No_DR,P_DR", "p No DR,P  DR", "p_ no dr, P _DR"])
def test_headers_in_any_case_and_spacing(tmp_path, columns):
    text = f"ID,Patient ID,LABEL, Refer ,Uncertainty,{columns}\nx,7,no dr,Yes,0.3,1,0\ny,7,DR,0,0.1,0.4,0.6\n"
    _, record = read(tmp_path, text)
    assert (record.labels.tolist(), record.groups.tolist(), record.refer.tolist()) == ([0, 1], [0, 0], [True, False])
    assert record.uncertainty.tolist() == [0.3, 0.1]


def test_prediction_sets_are_no_splits(tmp_path):
    assert read(tmp_path, "label,set,set_size,p_a,p_b\nb,a | b,2,0.5,0.5\n")[1].labels.tolist() == [1]


def test_a_runs_own_table_gives_its_figures_again(digits_run, tmp_path):
    given = (f"predictions={digits_run}/predictions.csv", "repeat=false", "evaluations=[calibration,referral]")
    assert run("uq-eval", *given, f"output_dir={tmp_path}") == 0
    table, figures = predictions(digits_run), metrics(tmp_path)
    expected = by_hand(torch.tensor(table.filter(regex="^p_").to_numpy()).log(), torch.tensor(table["label"].map(int)))
    expected = {key.replace("val/", "test/"): value for key, value in expected.items()}
    expected |= among(metrics(digits_run), ["test/aurc", "test/referred", "test/error_kept"])
    assert among(figures, expected) == pytest.approx(expected, rel=1e-4)
