"""An option keeps the settings without which it would be wrong, whichever experiment it joins."""

import pytest
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from uq_lightning.cli.command import _RESOLVERS


def composed(*overrides):
    for name, resolver in _RESOLVERS.items():
        OmegaConf.register_new_resolver(name, resolver, replace=True)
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


@pytest.mark.parametrize("data", ["digits", "folder"])
def test_a_variant_has_the_normalisation_that_its_name_says_on_any_data(data):
    jobs = [composed("study=tta", f"data={data}", f"variant={each}") for each in ("tta", "tta_batch_norm")]
    assert [job.network.batch_renorm for job in jobs] == [True, False]


@pytest.mark.parametrize("variant", ["heat_undefended", "heat_noise_trained", "heat_adversarial"])
def test_the_baselines_of_smoothing_are_plain_classifiers_under_an_experiment_that_smooths(variant):
    job = composed("study=heat", "experiment=digits_heat", f"variant={variant}")
    assert job.model._target_.endswith("ClassifierModule")
