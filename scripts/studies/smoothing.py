"""Heat smoothing beside the talk's baselines, at σ = 0.25, with an ablation of its loss.

Usage: python scripts/studies/smoothing.py FOLDER FASHION_MNIST_FOLDER
"""

import sys
import timeit
from pathlib import Path

import torch
from runs import figures, print_table

import uq_lightning as uq

RADII = (0.125, 0.25, 0.5)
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
BASELINES = {
    "Undefended": (),
    "Noise-trained": ("perturbation=noise",),
    "SmoothAdv": ("perturbation=smoothadv",),
    "Adversarially trained": ("perturbation=adversarial", "perturbation.steps=4"),
}
SMOOTH = ("model=heat", "batch_size=64", "optimizer.lr=5e-3", "trainer.max_steps=850")  # one epoch
GENTLE = ("optimizer.lr=1e-3",)
STUDENTS = {
    "Heat-smoothed": ("Undefended", ()),
    "Adversarially trained, then smoothed": ("Adversarially trained", ()),
    "Noisy student and penalty": ("Undefended", ("model.loss.factor=0.025",)),
    "Penalty alone, the script's weight": ("Undefended", ("model.loss.noisy=0", "model.loss.factor=2.5", *GENTLE)),
    "The talk's loss": ("Undefended", ("model=heat_talk", *GENTLE)),
}


def main(folder, root):
    runs = {name: folder / str(number) for number, name in enumerate(BASELINES | STUDENTS)}
    jobs = {name: (*FROM_SCRATCH, *settings) for name, settings in BASELINES.items()}
    for name, (teacher, settings) in STUDENTS.items():
        merged = dict(setting.split("=", 1) for setting in (*SMOOTH, *settings))
        jobs[name] = (f"checkpoint={runs[teacher] / 'model.pt'}", *map("=".join, merged.items()))
    rows = []
    for name, settings in jobs.items():
        found = figures("uq-train", runs[name], *COMMON, f"data.root={root}", *settings)
        rows.append(
            {"Model": name, "One-pass accuracy": f"{found['test/accuracy']:.1%}"}
            | {f"Certified at {radius}": f"{found[f'test/certified_accuracy@{radius}']:.1%}" for radius in RADII}
            | {
                "Mean certified radius": f"{found['test/certified_radius_mean']:.3f}",
                "Median": f"{found['test/certified_radius_median']:.3f}",
                "Median attack distance": f"{found['test/attack_distance_median']:.2f}",
                "Estimates refuted": f"{found['test/radius_estimate_refuted']:.0%}",
                "Training, s": f"{found['run/training_seconds']:.0f}",
                "One pass, ms": f"{milliseconds(runs[name], lambda network, images: network(images)):.2f}",
            }
        )
    print_table(rows)
    vote = milliseconds(runs["Undefended"], lambda network, images: uq.smoothing.predict(network, images, 0.25, 100))
    print(f"The noise-averaged classifier's prediction from 100 draws: {vote:.1f} ms for each image.")


@torch.no_grad()
def milliseconds(run, predict):
    network, images = uq.load(run).network, torch.rand(100, 1, 28, 28)
    return 1000 * min(timeit.repeat(lambda: predict(network, images), number=1, repeat=10)) / len(images)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
