"""Adaptive draws beside 128 of them, on a run's own test split and under its own post-hoc steps.

Usage: python scripts/studies/adaptive.py RUN
"""

import sys
import time
from functools import partial

from runs import own_split, print_table

import uq_lightning as uq
from uq_lightning.core.hardware import choose_device


def main(run):
    saved = uq.load(run, choose_device())
    settings = {"augment": saved.predictor.augment, "draws": 128, "uncertainty": saved.predictor.uncertainty}
    model, test = saved.bare(partial(uq.predictors.TestTimeAugmentation, **settings)), own_split(saved, "test")
    model.posthoc, records, seconds = saved.posthoc, {}, {}
    for name, adaptive in {"128": False, "Adaptive": True}.items():
        start = time.process_time()
        records[name] = model.accelerated(uq.Inference(adaptive=adaptive)).predict(test)
        seconds[name] = time.process_time() - start
    fixed = records["128"]
    print_table(
        [
            {
                "Draws": name,
                "Passes for each image": f"{record.scores['draws'].mean() + 1:.1f}",
                "Processor seconds": f"{seconds[name]:.0f}",
                f"Same class and referral, of {len(test)}": (
                    (record.predicted == fixed.predicted) & (record.refer == fixed.refer)
                ).sum(),
                "Referred": f"{record.refer.mean():.1%}",
                "Change in probability, mean": f"{abs(record.probs - fixed.probs).max(1).mean():.3f}",
            }
            for name, record in records.items()
        ]
    )


if __name__ == "__main__":
    main(sys.argv[1])
