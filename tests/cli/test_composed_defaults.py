"""An option keeps the settings without which it would be wrong, whichever experiment it joins."""

import pytest
from hydra import compose, initialize_config_module


def composed(*overrides):
    with initialize_config_module("uq_lightning.conf", version_base=None):
        return compose("train", list(overrides))


@pytest.mark.parametrize("experiment", ["fundus", "fundus_paper", "digits"])
@pytest.mark.parametrize(
    "option", ["perturbation=noise", "perturbation=smoothadv", "perturbation=adversarial", "randomness=swag"]
)
def test_robust_training_and_swag_keep_the_last_weights(experiment, option):
    assert composed(f"experiment={experiment}", option).monitor.metric is None
    assert composed(f"experiment={experiment}", option, "monitor.metric=val/ece").monitor.metric == "val/ece"


def test_swag_keeps_the_learning_rate_level():
    assert composed("randomness=swag").schedule.final == 1
    assert composed("experiment=fundus", "randomness=swag").schedule.final == 1
    assert composed("randomness=swag", "schedule=cosine").schedule.final == 0
