"""Damaged input gives a result or a refusal. To search further, raise the numbers of seeds."""

from random import Random

import numpy as np
import pytest

import workbench as wb
from tests.operators.case import case
from tests.robustness import trials
from tests.support import floats

SEEDS = {
    trials.operators: 300,
    trials.subgraphs_and_functions: 60,
    trials.training: 60,
    trials.model_bytes: 150,
    trials.feeds: 40,
    trials.golden_files: 60,
    trials.tensor_literals: 500,
    trials.checkpoints: 100,
}


def attempt(trial, seed):
    trial(Random(seed))


@pytest.mark.parametrize("trial", SEEDS, ids=lambda trial: trial.__name__)
def test_every_outcome_is_a_result_or_a_refusal(capped, trial):
    for seed in range(SEEDS[trial]):
        try:
            capped(attempt, trial, seed)
        except Exception as error:
            error.add_note(f"The seed was {seed}.")
            raise


@pytest.mark.parametrize("second", [{"y": np.ones(2)}, wb.WorkbenchError("no")])
def test_the_trials_notice_engines_that_disagree(second):
    answers = iter([{"y": np.zeros(2)}, second])
    with pytest.raises(AssertionError):
        trials.assert_engines_agree(case("Relu", floats(2)).build()[0], lambda _: next(answers))
