"""Treatment of HIV with two drugs: the model of Adams et al. (2004), as RepBM and RepB-SDE use it."""

from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from datamodules.spaces import Discrete
from ope_bench.config.fields import require, require_known
from ope_bench.tasks.simulators.base import ArraySimulator, StepResult
from ope_bench.tasks.simulators.integration import runge_kutta


class Patient(NamedTuple):
    """In the model's symbols: λ₁, λ₂, k₁, k₂, f, m₁, m₂, λ_E, b_E, K_b, d_E, K_d. Time is in days."""

    supply_1: float
    supply_2: float
    infection_1: float
    infection_2: float
    drug_reach_2: float
    clearance_1: float
    clearance_2: float
    effector_supply: float
    effector_birth: float
    birth_saturation: float
    effector_death: float
    death_saturation: float


# fmt: off
PATIENTS = {
    "repbm": Patient(8053.89, 46.952, 9.66854e-7, 9.60789e-5, 0.401394, 1.31389e-5, 9.75907e-6,
                     0.888534, 0.285996, 61.4293, 0.241287, 452.174),
    "textbook": Patient(10000, 31.98, 8e-7, 1e-4, 0.34, 1e-5, 1e-5, 1, 0.3, 100, 0.25, 500),
}
# fmt: on
CELL_DEATH, INFECTED_DEATH, VIRUS_DEATH, EFFECTOR_DECAY, VIRIONS_PER_CELL = 0.01, 0.7, 13.0, 0.1, 100.0
UNHEALTHY = np.array([163573.0, 5, 11945, 46, 63919, 24])
EFFICACIES = np.array([[0, 0], [0.7, 0], [0, 0.3], [0.7, 0.3]])  # of the two drugs, for each action
DAYS_PER_STEP = 5.0
MIN_SUBSTEP_RATE = 12  # per day
MAX_SPREAD, MAX_DECAY = 1 / 8, 2  # of a sub-step's length times that rate; decay is stable up to 2.78


@dataclass
class HIV(ArraySimulator):
    """A state counts healthy cells of two types, infected cells of two types, virus and immune effectors.

    An observation is its log₁₀, and the reward is ln max(R, 1). It never ends. RepB-SDE states neither
    that floor, which R passes in a viral rebound, nor the patient. By default ours is that of RepBM's code.
    """

    is_deterministic = True
    action_space = Discrete(len(EFFICACIES))

    patient: str = "repbm"
    perturbation: float = 0.1  # each count starts within this share of the unhealthy steady state

    def __post_init__(self) -> None:
        require_known("options.patient", [self.patient], PATIENTS)
        require(0 <= self.perturbation < 1, "options.perturbation", self.perturbation, "a share in [0, 1)")

    def starts(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return UNHEALTHY * (1 + rng.uniform(-self.perturbation, self.perturbation, (count, len(UNHEALTHY))))

    def advance(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> StepResult:
        efficacies = EFFICACIES[actions].T
        following = _treat(PATIENTS[self.patient], states.T.copy(), efficacies)
        virus, effectors = following[4:]
        benefit = 1000 * effectors - 0.1 * virus - 20000 * efficacies[0] ** 2 - 2000 * efficacies[1] ** 2
        return following.T, np.log(np.maximum(benefit, 1)), np.zeros(len(states), bool)

    def observe(self, states: np.ndarray) -> np.ndarray:
        return np.log10(states).astype(np.float32)


def _treat(patient: Patient, state: np.ndarray, efficacies: np.ndarray) -> np.ndarray:
    """Integrate each column with its own step size: the equations are stiff only while the virus rebounds."""
    infection_1 = patient.infection_1 * (1 - efficacies[0])
    infection_2 = patient.infection_2 * (1 - patient.drug_reach_2 * efficacies[0])
    drugged = np.array([infection_1, infection_2, 1 - efficacies[1]])
    result, columns = np.empty_like(state), np.arange(state.shape[1])
    days_left = np.full(len(columns), DAYS_PER_STEP)
    while len(columns):
        spread = drugged[0] * state[0] + drugged[1] * state[1]
        decay = VIRUS_DEATH + drugged[1] * state[4]
        substep_rate = np.maximum(MIN_SUBSTEP_RATE + spread / MAX_SPREAD, decay / MAX_DECAY)
        days = np.minimum(1 / substep_rate, days_left)
        state, days_left = runge_kutta(partial(_rates, patient, drugged), state, days), days_left - days
        if not days_left.all():
            going = days_left > 0
            result[:, columns] = state
            state, drugged = state.compress(going, axis=1), drugged.compress(going, axis=1)
            columns, days_left = columns[going], days_left[going]
    return result


def _rates(patient: Patient, drugged: np.ndarray, state: np.ndarray) -> np.ndarray:
    """Return the time derivatives, each a weighted sum of a few flows: one matrix product gives them all."""
    infected, virus, effectors = state[2] + state[3], state[4], state[5]
    flows = np.empty((14, len(virus)))
    flows[:6], flows[6] = state, 1
    flows[7:9] = drugged[:2] * state[:2] * virus
    flows[9:11] = state[2:4] * effectors
    flows[11] = drugged[2] * infected
    meetings = infected * effectors
    flows[12] = meetings / (infected + patient.birth_saturation)
    flows[13] = meetings / (infected + patient.death_saturation)
    return _weights(patient) @ flows


@cache
def _weights(patient: Patient) -> np.ndarray:
    healthy_1, healthy_2, infected_1, infected_2, virus, effectors, one, *products = np.eye(14)
    new_1, new_2, hunted_1, hunted_2, releasing, births, deaths = products
    effector_growth = patient.effector_birth * births - patient.effector_death * deaths
    return np.array(
        [
            patient.supply_1 * one - CELL_DEATH * healthy_1 - new_1,
            patient.supply_2 * one - CELL_DEATH * healthy_2 - new_2,
            new_1 - INFECTED_DEATH * infected_1 - patient.clearance_1 * hunted_1,
            new_2 - INFECTED_DEATH * infected_2 - patient.clearance_2 * hunted_2,
            VIRIONS_PER_CELL * INFECTED_DEATH * releasing - VIRUS_DEATH * virus - new_1 - new_2,
            patient.effector_supply * one + effector_growth - EFFECTOR_DECAY * effectors,
        ]
    )
