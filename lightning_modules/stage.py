"""The base of everything that is fitted on a problem."""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol, Self, TypeVar

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from datamodules.batches.seeding import reseed, seeded
from datamodules.batches.transitions import Batch, Phase, Transitions
from datamodules.errors import InputError
from datamodules.problem import Problem
from datamodules.spec import Spec
from lightning_modules.nn.soap import Soap
from lightning_modules.settings import (
    RemembersArguments,
    changed_arguments,
    declared_settings,
    instantiate,
    is_storable,
    own_defaults,
    takes,
)

CHECKPOINT_FORMAT = 1
WARM_UP = 0.03  # of a fit, over which the learning rate rises
_UNSET_EPOCHS = 1000  # what Lightning makes of a Trainer with no limit
_BUSY_NAMES = {"_current_fx_name", "steps_done", "active"}  # Lightning sets the first around every hook

AnyStage = TypeVar("AnyStage", bound="Stage")


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("lightning_modules.")


class Source(Protocol):
    """An earlier stage that remakes the problem for later ones, such as a state learned from images."""

    def spec_for(self, spec: Spec) -> Spec: ...

    def problem_for(self, problem: Problem) -> Problem: ...


class Stage(RemembersArguments, LightningModule):
    """One thing that is fitted on a problem, such as a Q-function or a dynamics model.

    A subclass makes its networks in `build`, and gives `default_steps` and `loss`.
    It puts the stages that it relies on in `self.stages`. One `Trainer.fit` trains those that are not yet
    fitted, in order, and then the stage itself. The Trainer's `max_steps`, if set, is shared among them.

    Args:
        steps: Gradient steps. By default they are chosen from the size of the log and the discount.
        batch_size: Transitions in a batch.
        learning_rate: Adam's peak rate.
    """

    given_problem: Problem
    spec: Spec  # of `problem`
    fit_optimiser: torch.optim.Optimizer  # of the fit that it is part of, whichever stage leads that
    state_source: Source | None = None
    is_needed = True  # a stage that relies on this one may find that it can do without
    depends_on_policies = True  # if not, its fit is reused whatever the policies
    stable_name = "Stage"  # in its hashes and seeds: the class's first name. Not inherited
    added_later = 0  # to estimators whose earlier checkpoints lack this stage: higher for each addition
    version = 1  # raise it whenever the stage's results change, so that no older fit is reused
    fit_version = 1  # the same for a stage that few problems train, but estimators' rows still merge
    _unloaded: dict[str, Any] | None = None  # a checkpoint whose networks cannot be built without a problem

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.stable_name = vars(cls).get("stable_name", cls.__qualname__)
        if not is_built_in(cls):  # a user's subclass may read the policies where its base does not
            cls.depends_on_policies = vars(cls).get("depends_on_policies", True)

    def __init__(self, steps: int | None = None, batch_size: int = 256, learning_rate: float = 1e-3) -> None:
        super().__init__()
        require(steps is None or steps >= 1, "steps", steps, "1 or more")
        require(batch_size >= 1, "batch_size", batch_size, "1 or more")
        require(learning_rate > 0, "learning_rate", learning_rate, "a number above 0")
        self.steps, self.batch_size, self.learning_rate = steps, batch_size, learning_rate
        self.stages = nn.ModuleDict()
        self.steps_done = self.steps_planned = 0
        self.active = 0  # which of `all_stages` is training

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _BUSY_NAMES:  # torch's checks on these would take a tenth of a small network's step
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)

    # What a subclass gives

    def build(self) -> None:
        """Make the networks from `self.spec`."""

    def default_steps(self) -> int:
        """Return the gradient steps that suit the problem, or 0 if there is nothing to train."""
        return 0

    def loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def before_step(self) -> None:
        """Update target networks here: a resumed fit then repeats nothing and misses nothing."""

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Return AdamW's groups for its own networks. One with a true `soap` is preconditioned."""
        own = (weight for name, weight in self.named_parameters() if not name.startswith("stages."))
        return [{"params": [weight for weight in own if weight.requires_grad]}]

    def rate_factor(self, progress: float) -> float:
        """Return the share of the peak learning rate: a short warm-up, then a cosine down to 0."""
        return min(1.0, progress / WARM_UP) * (1 + math.cos(math.pi * progress)) / 2

    # Its settings and its stages

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Return an instance from settings whose names and types are checked.

        Make a stage's stages this way too: one made straight from an `__init__` saves that call's arguments
        among its own hyperparameters, and then no other estimator shares its fit.
        """
        return instantiate(cls, settings)

    @property
    def settings(self) -> dict[str, Any]:
        """Its hyperparameters, and any other argument that differs from its default."""
        found = changed_arguments(self) | dict(self.hparams)
        return {
            name: value for name, value in found.items() if name[0] != "_" and not isinstance(value, Stage)
        }

    def stage(self, name: str, kind: type[AnyStage]) -> AnyStage:
        stage = self.stages[name]
        assert isinstance(stage, kind)
        return stage

    # Binding to a problem

    @property
    def problem(self) -> Problem:
        """The problem that it works on: the given one, unless its `state_source` remakes that."""
        return self.state_source.problem_for(self.given_problem) if self.state_source else self.given_problem

    @problem.setter
    def problem(self, problem: Problem) -> None:
        self.given_problem = problem

    def all_stages(self) -> Iterator["Stage"]:
        """Yield the stages that it relies on, then itself."""
        for stage in self.stages.values():
            assert isinstance(stage, Stage)
            yield from stage.all_stages()
        yield self

    def attach(self, problem: Problem) -> None:
        """Give it and its stages a problem, and build the networks that are not built yet."""
        self._share_state_source()
        for stage in self.all_stages():
            stage.problem = problem
        for stage in self.all_stages():
            if checkpoint := stage._unloaded:
                stage._rebuild(checkpoint["ope_bench"])
                stage.load_state_dict(checkpoint["state_dict"])
        for stage in self.all_stages():
            if hasattr(stage, "spec"):
                _check_same_problem(stage._given_spec, problem.spec)
            else:
                stage._build_from(problem.spec, problem.seed)

    def _share_state_source(self) -> None:
        for stage in self.stages.values():
            if isinstance(stage, Stage) and stage is not self.state_source:
                vars(stage)["state_source"] = stage.state_source or self.state_source
                stage._share_state_source()

    def _build_from(self, given: Spec, seed: int) -> None:
        self._given_spec = given
        self._build_for(self.state_source.spec_for(given) if self.state_source else given, seed)

    def _build_for(self, spec: Spec, seed: int) -> None:
        self.spec, self._weights_seed = spec, seed
        with seeded(seed, "weights"), torch.inference_mode(False):
            self.build()

    def _rebuild(self, saved: dict[str, Any]) -> None:
        """Build the networks as they were when a checkpoint was saved."""
        self._share_state_source()
        spec = Spec.from_dict(saved["spec"])
        for stage in self.all_stages():
            if hasattr(stage, "given_problem"):
                _check_same_problem(spec, stage.given_problem.spec)
            if stage.added_later:  # `setup` may have built what the checkpoint lacks
                for name in {*stage._modules, *stage._parameters, *stage._buffers} - {"stages"}:
                    delattr(stage, name)
            stage._build_from(spec, saved.get("seed", 0))
        self._unloaded = None

    def wanted_steps(self) -> int:
        default = self.default_steps() if self.is_needed else 0
        return default and (self.steps or default)

    # Lightning's hooks

    def setup(self, stage: str) -> None:
        problem = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(problem, Problem):
            raise InputError("Give the Trainer an ope_bench.Problem as its datamodule.")
        precision = self.trainer.precision
        require(precision == "32-true", "precision", precision, "'32-true': the networks need float32")
        device = self.trainer.strategy.root_device
        require(device.type != "mps", "accelerator", "mps", "'cpu': Apple's GPUs lack float64")
        problem.place(device)
        self.attach(problem)

    def configure_optimizers(self) -> torch.optim.Optimizer | None:
        groups = [
            {"stage": index, "peak": stage.learning_rate, "weight_decay": 0.0} | group
            for index, stage in enumerate(self.all_stages())
            if stage.wanted_steps()
            for group in stage.parameter_groups()
        ]
        kind = Soap if any(group.get("soap") for group in groups) else torch.optim.AdamW
        if not groups:
            return None
        optimiser = kind(groups, fused=True)
        for stage in self.all_stages():
            stage.fit_optimiser = optimiser
        return optimiser

    def on_fit_start(self) -> None:
        epochs, steps = self.trainer.max_epochs or 0, self.trainer.max_steps
        self.given_problem.plan = self.plan(steps)
        if steps < 0 and epochs > 1 and epochs != _UNSET_EPOCHS:
            planned = sum(stage.steps_planned for stage in self.all_stages())
            warnings.warn(
                f"max_epochs={epochs} has no effect: a fit is one epoch, here of {planned:,} steps. "
                "Set max_steps to train for longer.",
                stacklevel=1,
            )

    def training_step(self, batch: Batch) -> Tensor:
        index, stage = next(
            (index, stage)
            for index, stage in enumerate(self.all_stages())
            if stage.steps_done < stage.steps_planned
        )
        factor = stage.rate_factor((stage.steps_done + 0.5) / stage.steps_planned)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = group["peak"] * factor
        reseed(
            batch.steps.device,
            self.given_problem.seed,
            self.global_rank,
            stage.purpose,
            "noise",
            stage.steps_done,
        )
        stage.before_step()
        loss = stage.loss(batch)
        stage.steps_done += 1
        self.active = index
        if self.logger and stage.steps_done % self.trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            self.logger.log_metrics({f"train/{type(stage).__name__}": loss.item()}, self.global_step)
        if self.trainer.world_size > 1:  # DDP waits for a gradient for every weight
            loss = loss + 0 * sum(weight.sum() for weight in self.parameters() if weight.requires_grad)
        return loss

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        _drop_gradients(group for group in optimizer.param_groups if group["stage"] != self.active)

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: torch.optim.Optimizer) -> None:
        _drop_gradients(optimizer.param_groups)  # as `zero_grad` does, without its slow wrappers

    def on_train_epoch_end(self) -> None:
        self.trainer.should_stop = True  # the plan is one epoch

    def plan(self, max_steps: int = -1) -> list[Phase]:
        """Return the training that is left, with `max_steps` shared among the stages if it is set."""
        stages = list(self.all_stages())
        wanted = [stage.wanted_steps() for stage in stages]
        scale = max_steps / sum(wanted) if max_steps >= 0 and any(wanted) else 1.0
        for index, stage in enumerate(stages):
            stage.steps_planned = round(sum(wanted[: index + 1]) * scale) - round(sum(wanted[:index]) * scale)
        return [Phase(range(s.steps_done, s.steps_planned), s.batch_size, s.purpose, s._data) for s in stages]

    def _data(self) -> Transitions:
        return self.problem.data

    @property
    def purpose(self) -> str:
        """The name that seeds its training. Stages of one purpose see the same batches and noise."""
        return self.stable_name.rpartition(".")[2]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["ope_bench"] = {
            "format": CHECKPOINT_FORMAT,
            "spec": self._given_spec.to_dict(),
            "seed": self._weights_seed,
            "steps_done": [stage.steps_done for stage in self.all_stages()],
        }
        if checkpoint.get("hparams_name") in (None, "kwargs"):  # or the class saves one config object itself
            checkpoint["hyper_parameters"] = self._saved_settings()
            objects = [name for name, value in changed_arguments(self).items() if not is_storable(value)]
            checkpoint["ope_bench"]["objects"] = objects

    def _saved_settings(self) -> dict[str, Any]:
        """Return the arguments that make this stage again. An object is among them only if it saves that."""
        kind, changed = type(self), changed_arguments(self)
        settings = {name: each for name, each in (own_defaults(kind) | changed).items() if is_storable(each)}
        fixed = {name for name in declared_settings(kind) if name not in changed and not takes(kind, name)}
        for name, value in self.hparams.items():
            if name not in fixed and (is_storable(value) or name not in settings):
                settings[name] = value
        return settings

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = checkpoint["ope_bench"]
        if saved["format"] > CHECKPOINT_FORMAT:
            raise InputError(f"The checkpoint has format {saved['format']}. Upgrade ope-bench to open it.")
        if lost := sorted(set(saved.get("objects", ())) - changed_arguments(self).keys()):
            raise InputError(
                f"The setting {lost[0]} was an object, which the checkpoint lacks. Give it again."
            )
        try:
            self._rebuild(saved)
        except AttributeError:  # `build` reads `self.problem`, so `attach` finishes the loading
            if hasattr(self, "given_problem"):
                raise
            self._unloaded = checkpoint
        stages = list(self.all_stages())
        newest_first = sorted(stages, key=lambda stage: -stage.added_later)
        lacking = newest_first[: len(stages) - len(saved["steps_done"])]
        places = [place for place, stage in enumerate(stages) if stage not in lacking]
        for place, steps_done in zip(places, saved["steps_done"], strict=True):
            stages[place].steps_done = steps_done
        for state in checkpoint.get("optimizer_states", ()) if lacking else ():
            for group in state["param_groups"]:
                group["stage"] = places[group["stage"]]

    def load_state_dict(self, state_dict: Mapping[str, Any], *arguments: Any, **options: Any) -> Any:
        return super().load_state_dict(
            self.state_dict() if self._unloaded else state_dict, *arguments, **options
        )


def _drop_gradients(groups: Iterable[dict[str, Any]]) -> None:
    for group in groups:
        for weight in group["params"]:
            weight.grad = None


def require(holds: bool, setting: str, value: object, wanted: str) -> None:
    if not holds:
        raise InputError(f"The setting {setting} is {value!r}. Give {wanted}.")


def _check_same_problem(fitted: Spec, given: Spec) -> None:
    for field in ("policies", "gamma", "horizon", "observation_shape", "action_count", "has_probabilities"):
        if getattr(fitted, field) != getattr(given, field):
            raise InputError(
                f"The estimator was fitted with {field} {getattr(fitted, field)}, and this problem has "
                f"{getattr(given, field)}. Fit a new estimator on it."
            )
