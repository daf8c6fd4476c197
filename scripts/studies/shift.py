"""Every uncertainty method on CIFAR-10, under corruption types that no fit has seen.

Usage: python scripts/studies/shift.py FOLDER CIFAR10_FOLDER [WAY_OF_DRAWING...]

Ways of drawing that are named are run alone, beside one pass and the ensemble.
"""

import sys
import timeit
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from runs import figures, own_split, print_table
from scipy.special import entr, logsumexp
from sklearn.linear_model import LinearRegression

import uq_lightning as uq
from uq_lightning.core.probabilities import probabilities
from uq_lightning.data.corruptions import SEVERITIES
from uq_lightning.data.image_set import ImageSet
from uq_lightning.metrics.calibration import calibrated_errors
from uq_lightning.posthoc import Binning, ShiftCalibration, ShiftTemperature, TemperatureScaling
from uq_lightning.predictors import MonteCarloBatchNorm, MonteCarloDropout, OnePass, TestTimeAugmentation, Variational

TRAINING = ("experiment=cifar10", "network.widths=[16,32,64]", "network.depth=1", "trainer.max_steps=1500")
TRAINING += ("trainer.val_check_interval=1.0", "predictor=one_pass")
TRAINING += ("callbacks=[]", "evaluations=[]", "calibration=none", "referral=none")
SEEDS, DRAWS, IMAGES = range(5), 8, 1000
FAMILY = uq.data.StandardCorruptions()
MIRROR_AND_SHIFT = uq.data.Augmentation(0, 0, 0, 0, (1, 1), (1, 1), 0.5, 0, 0, shift=0.06, fill=0.5)
# Each with the randomness that its network is trained with.
SAMPLED = {
    "Test-time augmentation": ("none", partial(TestTimeAugmentation, augment=MIRROR_AND_SHIFT, draws=128)),
    "MC batch normalisation": ("none", partial(MonteCarloBatchNorm, batch_size=128)),
    "MC dropout": ("dropout", MonteCarloDropout),
    "Variational": ("variational", Variational),
    "Last-layer dropout": ("last_layer_dropout", partial(MonteCarloDropout, last_layer=True)),
    "Last-layer variational": ("last_layer_variational", partial(Variational, last_layer=True)),
    "Last-layer Laplace": ("none", uq.predictors.LastLayerLaplace),
    "SWAG": ("swag", uq.predictors.SWAG),
}
LEVELS = [("val", "clean", 0), *(("val", "mixed", severity) for severity in SEVERITIES)]
FITTING = [("val", "unchanged", 0), *(("val", name, severity) for name in FAMILY.fitting for severity in SEVERITIES)]
CLEAN = [("test", "clean", 0)]
SHIFTED = [("test", name, severity) for name in FAMILY.scoring for severity in (1, 3, 5)]


class Study:
    """Trains each network once, corrupts each set once, and keeps each method's predictions on disk."""

    def __init__(self, folder, root):
        self.folder, self.root = folder, root
        self.model, self.images = cache(self._model), cache(self._images)
        self.splits = {name: own_split(self.model(), name) for name in ("train", "val", "test")}

    def _model(self, randomness="none", seed=0):
        run = self.folder / f"{randomness}{seed}"
        level = ["schedule=level"] if randomness == "swag" else []
        figures(
            "uq-train", run, *TRAINING, *level, f"data.root={self.root}", f"randomness={randomness}", f"seed={seed}"
        )
        return uq.load(run)

    def chosen(self, split, name, severity):
        return self.splits[split].sample(None if name in ("clean", "mixed") else IMAGES)

    def _images(self, split, name, severity):
        images = self.chosen(split, name, severity)
        if severity:
            images = FAMILY.apply(images, FAMILY.fitting if name == "mixed" else [name], severity)
        return ImageSet.in_memory(images[range(len(images))].images)

    def outputs(self, name, model, keys):
        """For each set, the log-probabilities and the labels."""
        found = {}
        for key in keys:
            path = self.folder / "outputs" / name / f"{'-'.join(map(str, key))}.npy"
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                np.save(path, model.predict(self.images(*key)).log_probs)
            found[key] = np.load(path), self.chosen(*key).labels
        return found


def calibrations(outputs):
    """Each is fitted on validation images, and takes one input's log-probabilities and labels to calibrated ones."""
    clean, labels = outputs[LEVELS[0]]
    steps = {
        "Temperature": TemperatureScaling().fit(clean, labels),
        "Binning": Binning().fit(clean, labels),
        "Single image": ShiftCalibration().fit([outputs[key][0] for key in LEVELS], labels),
        "Many images": ShiftCalibration(many=True).fit([outputs[key][0] for key in LEVELS], labels),
        "Shift temperature": ShiftTemperature().fit([outputs[key][0] for key in FITTING], outputs[FITTING[0]][1]),
    }
    return {"None": lambda rows, _: rows} | {
        name: lambda rows, _, step=step: step.calibrated(torch.from_numpy(rows)).numpy() for name, step in steps.items()
    }


def regressed(outputs, features):
    """A temperature whose logarithm is linear in an input's features, over the fitting types and severities."""

    def described(rows):
        shares = np.bincount(rows.argmax(1)) / len(rows)
        return [probabilities(rows).max(1).mean(), entr(shares).sum()][:features]

    sets = [outputs[key] for key in FITTING]
    line = LinearRegression().fit(
        [described(rows) for rows, _ in sets], [np.log(TemperatureScaling().fit(*each).temperature) for each in sets]
    )
    return lambda rows, _: TemperatureScaling(np.exp(line.predict([described(rows)])[0])).apply(rows).numpy()


def one_for_all(outputs):
    """The simplest rival of a temperature that follows the input: one, fitted on all the fitting sets together."""
    step = TemperatureScaling().fit(*map(np.concatenate, zip(*(outputs[key] for key in FITTING), strict=True)))
    return lambda rows, _: step.apply(rows).numpy()


def oracle(rows, labels):
    return TemperatureScaling().fit(rows, labels).apply(rows).numpy()


def ece(rows, labels):
    return uq.metrics.expected_calibration_error(probabilities(rows), labels)


def whole(calibrate, rows, labels, statistic=ece):
    return statistic(calibrate(rows, labels), labels)


def two_classes(calibrate, rows, labels):
    """The mean over five inputs, each of which holds two of the classes."""
    return np.mean([whole(calibrate, rows[labels // 2 == pair], labels[labels // 2 == pair]) for pair in range(5)])


def inputs_of_32(calibrate, rows, labels):
    """Each input is calibrated by itself. ECE is of all of them together, since 32 images cannot measure it."""
    parts = np.random.default_rng(0).permutation(len(rows))[: len(rows) // 32 * 32].reshape(-1, 32)
    return ece(np.concatenate([calibrate(rows[part], labels[part]) for part in parts]), labels[parts.ravel()])


def over(outputs, keys, measure):
    return np.mean([measure(*outputs[key]) for key in keys])


def milliseconds(predictor):
    images = torch.rand(256, 3, 32, 32)
    return 1000 * min(timeit.repeat(lambda: predictor(images), number=1, repeat=5)) / len(images)


def main(folder, root, only):
    study, keys = Study(folder, root), LEVELS + FITTING + CLEAN + SHIFTED
    plain = [study.outputs(f"plain{seed}", study.model(seed=seed), keys) for seed in SEEDS]
    ways_of_drawing(study, keys, plain, only or SAMPLED)
    ways_of_calibrating(plain)


def ways_of_drawing(study, keys, plain, names):
    pooled = {
        key: (logsumexp([each[key][0] for each in plain], 0, 1 / len(plain)), plain[0][key][1]) for key in plain[0]
    }
    methods = {
        "One pass": (OnePass(study.model().network), plain[0]),
        "Ensemble of 5": (uq.predictors.Ensemble(study.model(seed=seed).network for seed in SEEDS), pooled),
    }
    for name in names:
        randomness, wrap = SAMPLED[name]
        model = study.model(randomness).bare(partial(wrap, draws=DRAWS))
        model.prepare(study.splits["train"])
        methods[name] = model.predictor, study.outputs(name, model, keys)

    rows = []
    for method, (predictor, outputs) in methods.items():
        right = [
            over(outputs, sets, lambda rows, labels: (rows.argmax(1) == labels).mean()) for sets in (CLEAN, SHIFTED)
        ]
        row = {"Method": method, "ms": f"{milliseconds(predictor):.2f}", "Accuracy": "{:.1%} / {:.1%}".format(*right)}
        for name, calibrate in calibrations(outputs).items():
            if name != "Binning":
                errors = (over(outputs, sets, partial(whole, calibrate)) for sets in (CLEAN, SHIFTED))
                loss = over(outputs, SHIFTED, partial(whole, calibrate, statistic=uq.metrics.negative_log_likelihood))
                row[name] = "{:.3f} / {:.3f} / {:.2f}".format(*errors, loss)
        rows.append(row)
    print("Accuracy: clean / shifted. Each calibration: clean ECE / shifted ECE / shifted NLL.\n")
    print_table(rows)


def ways_of_calibrating(plain):
    fits = [
        calibrations(each)
        | {
            "One temperature on all the fitting corruptions": one_for_all(each),
            "Temperature from mean confidence": regressed(each, 1),
            "The same, and the predicted classes' entropy": regressed(each, 2),
            "Temperature fitted on each input's labels": oracle,
        }
        for each in plain
    ]
    rows = [{"Calibration": name} for name in fits[0]]
    for title, measure in {"Whole set": whole, "Two classes": two_classes, "Inputs of 32": inputs_of_32}.items():
        for row in rows:
            errors = [
                [over(outputs, sets, partial(measure, fit[row["Calibration"]])) for sets in (CLEAN, SHIFTED)]
                for outputs, fit in zip(plain, fits, strict=True)
            ]
            row[title] = "{:.3f} / {:.3f}".format(*np.mean(errors, 0))
            if measure is whole:
                row[title] += f" ± {np.std(errors, 0, ddof=1)[1]:.3f}"
    print("One pass, clean ECE / shifted ECE: the mean of five seeds, ± their standard deviation.\n")
    print_table(rows)
    floor = over(plain[0], SHIFTED, lambda rows, _: calibrated_errors(probabilities(rows).max(1), 15, "width").mean())
    print(f"A perfectly calibrated model would score {floor:.3f} on a whole shifted set.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
