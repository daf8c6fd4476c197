"""Heat smoothing beside the talk's baselines, at σ = 0.25, with an ablation of its loss.

Usage: python scripts/studies/smoothing.py FOLDER FASHION_MNIST_FOLDER [MODEL...]

Models that are named are run alone. Name a student's teacher too.
"""

import sys
import timeit
from pathlib import Path

import torch
from runs import figures, print_table

import uq_lightning as uq

RADII = (0.125, 0.25, 0.375)  # well below 0.55, the most that 500 draws can certify
COMMON = (
    "data=mnist",
    "split.val=0.1",
    "preprocessing=mnist",
    "augmentation=none",
    "callbacks=[]",
    "calibration=none",
    "referral=none",
    "trainer.val_check_interval=1.0",
    "predictor=one_pass",
    f"radii=[{','.join(map(str, RADII))}]",
    "evaluations=[discrimination,certified,attacks]",
    "evaluations.discrimination.max_classes=0",
    "evaluations.certified.staged=false",
    "evaluations.certified.draws=500",
    "evaluations.certified.max_images=1000",
    "evaluations.attacks.methods=[ddn]",
    "evaluations.attacks.max_images=200",
)
FROM_SCRATCH = ("network=small", "network.widths=[16,32,64]", "network.depth=1", "batch_size=128", "optimizer.lr=3e-3")
FROM_SCRATCH += ("trainer.max_steps=4000",)  # 9.5 epochs
# Networks trained with noise predict, and are attacked, through the mean over their noise.
SAMPLED = ("predictor=noise", "predictor.draws=16", "evaluations.attacks.target=predictor")
BASELINES = {
    "Undefended": (),
    "Noise-trained": ("perturbation=noise", *SAMPLED),
    "SmoothAdv": ("perturbation=smoothadv", *SAMPLED),
    "Adversarially trained": ("perturbation=adversarial", "perturbation.steps=4"),
}
SMOOTH = ("model=heat", "batch_size=64", "optimizer.lr=1e-2", "trainer.max_steps=1250")  # 1.5 epochs
COOLER = ("model.loss.temperature=3.0", "optimizer.lr=5e-3")
EPOCH = (*COOLER, "trainer.max_steps=850")
GENTLE = (*EPOCH, "optimizer.lr=1e-3")
STUDENTS = {
    "One epoch": ("Undefended", EPOCH),
    "Adversarially trained, then smoothed": ("Adversarially trained", EPOCH),
    "One epoch, with the penalty": ("Undefended", (*EPOCH, "model.loss.factor=0.025")),
    "One epoch, penalty alone": (
        "Undefended",
        (*GENTLE, "model.loss.fit=logits", "model.loss.noisy=0", "model.loss.factor=2.5"),
    ),
    "One epoch, the talk's loss": ("Undefended", (*GENTLE, "model=heat_talk")),
    "1.5 epochs": ("Undefended", COOLER),
    "Heat-smoothed": ("Undefended", ()),
    "Finetuned with noise and labels": ("Undefended", ("model=classifier", "perturbation=noise")),
}


def main(folder, root, only):
    runs = {name: folder / f"run{number}" for number, name in enumerate(BASELINES | STUDENTS)}
    jobs = {name: (*FROM_SCRATCH, *settings) for name, settings in BASELINES.items()}
    for name, (teacher, settings) in STUDENTS.items():
        jobs[name] = (f"checkpoint={runs[teacher] / 'model.pt'}", *SMOOTH, *settings)
    jobs = {name: settings for name, settings in jobs.items() if name in only or not only}
    rows = []
    for name, settings in jobs.items():
        last = dict(setting.split("=", 1) for setting in (*COMMON, f"data.root={root}", *settings))
        found = figures("uq-train", runs[name], *map("=".join, last.items()))
        refuted = found.get("test/radius_estimate_refuted")
        rows.append(
            {
                "Model": name,
                "Accuracy": f"{found['test/accuracy']:.1%}",
                "In one pass": f"{found.get('test/accuracy_one_pass', found['test/accuracy']):.1%}",
                **{f"Certified at {radius}": f"{found[f'test/certified_accuracy@{radius}']:.1%}" for radius in RADII},
                "Median attack distance": f"{found['test/attack_distance_median']:.2f}",
                "Estimates refuted": "" if refuted is None else f"{refuted:.0%}",
                "Training, s": f"{found['run/training_seconds']:.0f}",
                "Prediction, ms": f"{milliseconds(runs[name]):.2f}",
            }
        )
    print_table(rows)
    if robust := [name for name in jobs if name.startswith("Adversarially")]:
        print_table([{"Model": name} | radii(runs[name]) for name in robust])


def radii(run):
    """With more draws on fewer images, so that the ceiling hides less of the radii themselves."""
    settings = ("evaluations=certified", "sigma=0.25", "repeat=false", "evaluations.certified.staged=false")
    settings += ("evaluations.certified.draws=10000", "evaluations.certified.max_images=100")
    found = figures("uq-eval", run.with_name(f"{run.name}-radii"), f"checkpoint={run / 'model.pt'}", *settings)
    return {
        f"Radius, {name}": f"{found[f'test/certified_radius_{name}']:.3f}" for name in ("median", "mean", "ceiling")
    }


def milliseconds(run):
    model, images = uq.load(run), torch.rand(100, 1, 28, 28)
    return 1000 * min(timeit.repeat(lambda: model(images), number=1, repeat=10)) / len(images)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
