"""Soft actor-critic in a learned model whose rewards are penalised: the RepB-SDE paper's RP and Base."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, mse_loss

from datamodules.batches.seeding import seeded
from datamodules.batches.transitions import Batch
from datamodules.problem import Problem
from lightning_modules.nn.losses import bellman_target
from lightning_modules.nn.networks import move_towards
from lightning_modules.offline.actor import Actor
from lightning_modules.offline.critics import Critics
from lightning_modules.offline.diagnostics import rollout_figures
from lightning_modules.offline.elites import EliteEnsemble, PenalisedModel
from lightning_modules.offline.learner import Learner
from lightning_modules.offline.logged import LoggedSteps
from lightning_modules.offline.migration import migrate_ensembles
from lightning_modules.offline.rollouts import draw_rows, imagine, unpacked
from lightning_modules.stage import require
from lightning_modules.world_models.dynamics import Optimiser

BATCHES_AT_ONCE = 50  # drawing each alone would take a twentieth of an update


class PenalisedSAC(Learner):
    """SAC on the log and on rollouts in an ensemble, with rewards r − γ·λ·‖std of the members' means‖.

    Lee, Lee and Kim, "Representation Balancing Offline Model-based Reinforcement Learning", 2021.

    Args:
        steps: Updates of SAC.
        penalty: λ.
        gamma: SAC's discount. The problem's is not used.
        target_rate: The share of the way that the target critics move at each update.
        target_entropy: Of the policy.
        layer_norm: Normalise the critics' hidden layers, which lets them take a high learning rate.
        anneal: Let the learning rate fall to 0 along a cosine.
        real_share: Of each batch, drawn from the log. These rewards are not penalised.
        rollouts: Started from the log's states in each round.
        rollout_length: The most steps of one.
        rollout_every: Updates between rounds.
        rounds_kept: The latest rounds that batches are drawn from.
        model_steps: Gradient steps of the ensemble.
        model_batch_size: Transitions in each member's batch.
        model_learning_rate: The ensemble's peak rate.
        model_width: Of each of its four hidden layers.
        members: Of the ensemble. It has at least as many as `elites`.
        elites: The members that rollouts use.
        floor: Keep the critics' target above the log's lowest return-to-go, or 0 if that is lower. Without
            it, a penalty that outweighs the reward makes ending the episode the best action. It still
            can where some logged returns are negative.
        cloning: Weighs log mean w·(a − logged a)² in the actor's loss, in the critics' unit. The logarithm
            holds the actor most tightly where the logger varies least, and w favours the best episodes.
        early_share: Of the logged rows and of the rollouts' starts, drawn from early in the episodes. Few of
            a log's steps lie there, and every episode must get through them.
        entropy_per_action: The target entropy for each number in an action, unless `target_entropy` is set.
        soft_target: Count the entropy in the critics' target. If negative, it too favours an ending.
        rollout_noise: Scales the models' noise. It is drawn apart for each column, so in full it throws
            rollouts into states that no real step reaches.
        max_disagreement: Stop a rollout once the variances of the members' predicted means add up to
            this. So it is long only where the models are good.
        shared_pass: Train the actor on the target critics at the next states, in the pass that makes the
            critics' target. It saves a pass, and suits a high `target_rate`.
        max_penalty: Lower λ until the logged steps' mean penalty is at most this share of their rewards'
            root mean square. A penalty that outweighs the reward teaches the policy to stand still or fall.
    """

    version = 4

    def __init__(
        self,
        steps: int | None = None,
        batch_size: int = 128,
        learning_rate: float = 5e-3,
        widths: Sequence[int] = (64, 64),
        snapshots: int = 5,
        penalty: float = 2.0,
        gamma: float = 0.99,
        target_rate: float = 0.05,
        target_entropy: float | None = None,
        layer_norm: bool = True,
        anneal: bool = True,
        real_share: float = 0.05,
        rollouts: int = 100,
        rollout_length: int = 200,
        rollout_every: int = 500,
        rounds_kept: int = 5,
        model_steps: int | None = None,
        model_batch_size: int = 128,
        model_learning_rate: float = 1e-2,
        model_width: int = 64,
        members: int = 7,
        elites: int = 5,
        floor: bool = False,
        cloning: float = 0.0,
        early_share: float = 0.0,
        entropy_per_action: float = -1.0,
        soft_target: bool = True,
        optimiser: Optimiser = "adam",
        rollout_noise: float = 1.0,
        max_disagreement: float | None = None,
        shared_pass: bool = False,
        max_penalty: float | None = None,
    ) -> None:
        super().__init__(steps, batch_size, learning_rate, widths, snapshots, optimiser)
        self.save_hyperparameters()
        require(penalty >= 0, "penalty", penalty, "0 or more")
        require(cloning >= 0, "cloning", cloning, "0 or more")
        require(rollout_noise >= 0, "rollout_noise", rollout_noise, "0 or more")
        require((max_disagreement or 0) >= 0, "max_disagreement", max_disagreement, "0 or more")
        require((max_penalty or 0) >= 0, "max_penalty", max_penalty, "0 or more")
        require(0 <= gamma < 1, "gamma", gamma, "a discount in [0, 1)")
        require(0 < target_rate <= 1, "target_rate", target_rate, "a number in (0, 1]")
        require(0 <= real_share <= 1, "real_share", real_share, "a share in [0, 1]")
        require(0 <= early_share <= 1, "early_share", early_share, "a share in [0, 1]")
        require(model_learning_rate > 0, "model_learning_rate", model_learning_rate, "a number above 0")
        counts = {
            "elites": elites,
            "members": members,
            "rollouts": rollouts,
            "rollout_length": rollout_length,
            "rollout_every": rollout_every,
            "rounds_kept": rounds_kept,
            "model_steps": model_steps,
            "model_batch_size": model_batch_size,
            "model_width": model_width,
        }
        for name, count in counts.items():
            require(count is None or count >= 1, name, count, "1 or more")
        self.penalty, self.gamma, self.floor, self.cloning = penalty, gamma, floor, cloning
        self.early_share, self.entropy_per_action = early_share, entropy_per_action
        self.soft_target, self.rollout_noise, self.shared_pass = soft_target, rollout_noise, shared_pass
        self.target_rate, self.target_entropy = target_rate, target_entropy
        self.layer_norm, self.anneal, self.real_rows = layer_norm, anneal, int(real_share * batch_size)
        self.rollouts, self.rollout_length, self.max_disagreement = rollouts, rollout_length, max_disagreement
        self.rollout_every, self.rounds_kept, self.max_penalty = rollout_every, rounds_kept, max_penalty
        self.model_settings: dict[str, Any] = {
            "steps": model_steps,
            "batch_size": model_batch_size,
            "learning_rate": model_learning_rate,
            "width": model_width,
            "ensemble": max(members, elites),
            "elites": elites,
        }
        self.stages["model"] = self.new_model()

    def new_model(self) -> EliteEnsemble:
        """Make the ensemble. Made directly in `__init__`, it would save SAC's hyperparameters as its own."""
        return EliteEnsemble(**self.model_settings)

    @property
    def model(self) -> EliteEnsemble:
        return self.stage("model", EliteEnsemble)

    @property
    def penalty_weight(self) -> float:
        return self.gamma * self.penalty

    def refusal(self, problem: Problem) -> str | None:
        if problem.termination is None and problem.spec.ending_share > 0:
            return super().refusal(problem) or (
                "Episodes of this log terminate, and rollouts in a model need the rule that ends them. "
                "Give --termination, or the task an 'ending_rule', or the Problem a 'termination'."
            )
        return super().refusal(problem)

    def build(self) -> None:
        super().build()
        self.critics = Critics(self.spec, self.widths, self.gamma, self.layer_norm)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.tensor(1.0))
        # A checkpoint holds the policy of each kept round, from which its rollouts are made again.
        self.round_actors = self.actor_copies(self.rounds_kept)
        self.rounds: dict[int, Tensor] = {}
        self.batches: dict[int, tuple[Tensor, Tensor]] = {}  # by update

    def default_steps(self) -> int:
        return 4000

    def trained_weights(self) -> list[nn.Parameter]:
        return [*self.actor.parameters(), *self.critics.parameters(), self.log_temperature]

    @cached_property
    def logged(self) -> LoggedSteps:
        return LoggedSteps(self.problem, self.gamma)

    def forget_log(self) -> None:
        """Drop what it has worked out from the log and the model, which can take gigabytes."""
        self.rounds, self.batches = {}, {}
        vars(self).pop("logged", None)

    def on_fit_start(self) -> None:
        super().on_fit_start()
        for stage in self.all_stages():
            if isinstance(stage, PenalisedSAC):
                stage.forget_log()  # an interrupted fit may have had another log

    def rate_factor(self, progress: float) -> float:
        return super().rate_factor(progress) if self.anneal else 1.0

    def before_step(self) -> None:
        super().before_step()
        move_towards(self.targets.network, self.critics.network, self.target_rate)
        latest, since = divmod(self.steps_done, self.rollout_every)
        if since == 0:
            self.round_actors[latest % self.rounds_kept].load_state_dict(self.actor.state_dict())
        if latest not in self.rounds:
            kept, made = range(max(0, latest + 1 - self.rounds_kept), latest + 1), self.rounds
            self.rounds = {index: made[index] if index in made else self._round(index) for index in kept}
        if self.steps_done not in self.batches:
            self.batches = self._batches_from(self.steps_done - since % BATCHES_AT_ONCE)

    def _batches_from(self, first: int) -> dict[int, tuple[Tensor, Tensor]]:
        """Return the rows and the cloning weights for the updates from `first` on, within its round."""
        logged, count = self.logged, min(BATCHES_AT_ONCE, self.rollout_every - first % self.rollout_every)
        with seeded(self.problem.seed, self.global_rank, "batches", first):
            picks = torch.randint(len(logged.usable), (count, self.real_rows), device=logged.usable.device)
            steps = logged.with_early(logged.usable[picks], self.early_share)
            imagined = draw_rows(list(self.rounds.values()), count, self.batch_size - self.real_rows)
        rows = torch.cat([embedding(steps, logged.rows), *imagined], dim=1)
        return dict(enumerate(zip(rows, logged.cloning_weights[steps], strict=True), start=first))

    def _round(self, index: int) -> Tensor:
        actor = cast(Actor, self.round_actors[index % self.rounds_kept])
        with seeded(self.problem.seed, self.global_rank, "rollouts", index):
            data = self.problem.data
            model = PenalisedModel(self.model, self.penalty_weight, self.rollout_noise)
            if self.max_penalty is not None:
                model.limit_penalty(self.max_penalty)
            steps = torch.randint(len(data.rows), (self.rollouts,), device=data.rows.device)
            starts = data[self.logged.with_early(steps, self.early_share)].observations.float()
            rows = imagine(model, actor, starts, self.rollout_length, self.max_disagreement)
            if self.logger and index * self.rollout_every == self.steps_done:
                self.logger.log_metrics(self._diagnostics(model, rows), self.steps_done)
            return rows

    @torch.no_grad()
    def _diagnostics(self, model: PenalisedModel, rows: Tensor) -> dict[str, float]:
        starts = self.problem.data.starts.float()
        values = self.critics.lower(starts, self.actor(starts).sample())
        figures = rollout_figures(model, rows) | {"start_value": values.mean()}
        return {f"{type(self).__name__}/{name}": figure.item() for name, figure in figures.items()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrate_ensembles(checkpoint)
        super().on_load_checkpoint(checkpoint)

    def loss(self, batch: Batch) -> Tensor:
        rows, weights = self.batches[self.steps_done]
        clones = self.cloning and self.real_rows
        loss = self.sac_loss(*unpacked(rows, batch.observations.shape[1]), weights if clones else None)
        if self.steps_done + 1 == self.steps_planned:
            self.forget_log()
        return loss

    def sac_loss(
        self,
        observations: Tensor,
        actions: Tensor,
        rewards: Tensor,
        following: Tensor,
        ended: Tensor,
        cloning_weights: Tensor | None = None,
    ) -> Tensor:
        """Sum the critics', the actor's and the temperature's losses. Each trains only its own weights.

        The `cloning_weights` are of the first rows, which are the log's.
        """
        rows, cloned = len(rewards), 0 if cloning_weights is None else len(cloning_weights)
        if self.shared_pass:  # a few states of the batch are valued too, as no step leads to a start state
            valued = rows + math.ceil(rows / 8)
            arrivals = observations.where(ended[:, None], following)  # the critics know no terminal state
            states = torch.cat([arrivals, observations[: max(cloned, valued - rows)]])
            drawn, log_density = self.actor.draw(states)
            values = self.targets.lower(states[:valued], drawn[:valued])
            next_values, next_log_density, drawn = values[:rows], log_density[:rows], drawn[rows:]
        else:
            with torch.no_grad():
                next_actions, next_log_density = self.actor.draw(following)
                next_values = self.targets.lower(following, next_actions)
            drawn, log_density = self.actor.draw(observations)
            values = self.critics.frozen(observations, drawn)
        with torch.no_grad():
            temperature = self.log_temperature.exp()
            if self.soft_target:
                next_values = next_values - temperature * next_log_density
            target = bellman_target(rewards, next_values, ended, self.gamma)
            if self.floor:
                target = target.clamp(min=min(0.0, self.logged.lowest_return))
        critic_loss = mse_loss(self.critics(observations, actions), target.expand(2, -1))
        entropy = -log_density[: len(values)].mean()
        actor_loss = -temperature * entropy - values.mean()
        if cloning_weights is not None:
            gaps = (drawn[:cloned] - actions[:cloned]) / self.critics.scale.std[-actions.shape[1] :]
            distance = (cloning_weights[:, None] * gaps.square()).mean()
            actor_loss = actor_loss + self.cloning * self.critics.unit * (distance + 1e-8).log()
        wanted_entropy = self.target_entropy
        if wanted_entropy is None:
            wanted_entropy = self.entropy_per_action * actions.shape[1]
        return critic_loss + actor_loss + self.log_temperature * (entropy.detach() - wanted_entropy)
