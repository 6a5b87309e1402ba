"""`fit`, `validate`, `test` and `predict`: Lightning's CLI, for one method on one task."""

import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentError, set_parsing_settings
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.accelerators import MPSAccelerator
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins.environments import SLURMEnvironment

from datamodules.errors import InputError
from datamodules.files.storage import make_folder
from lightning_modules.estimator import Estimate, Estimator
from lightning_modules.settings import is_storable, one_line, plain
from lightning_modules.stage import Stage
from ope_bench.cli.configs import CONFIG_KEY, expanded
from ope_bench.cli.resuming import FIT_KEY, checkpoint_to_resume, fit_key
from ope_bench.evaluation.report import Row
from ope_bench.evaluation.report_text import conclusion, table_of
from ope_bench.evaluation.verdict import decide, find_copies
from ope_bench.fitting.checkpoints import LastCheckpoint
from ope_bench.fitting.methods import keep_settings, model_config, portable
from ope_bench.fitting.pipeline import ordinary_exits, quiet_lightning
from ope_bench.offline.rollouts import Returns
from ope_bench.tasks.datamodule import TaskDataModule
from ope_bench.tasks.scoring import Scoring
from ope_bench.tasks.truth import TrueValue

TRAINER_DEFAULTS = {
    "default_root_dir": "runs/fit",
    "devices": 1,
    "max_epochs": -1,
    "num_sanity_val_steps": 0,
    "inference_mode": False,
    "enable_model_summary": False,
}


def main(argv: Sequence[str]) -> int:
    set_parsing_settings(omegaconf_absolute_to_relative_paths=True)
    command, *arguments = argv
    typed, sys.argv = sys.argv, sys.argv[:1]  # or Lightning warns that it has two command lines
    prints_config = any(argument.startswith("--print_config") for argument in arguments)
    try:
        with quiet_lightning(), _portable_output() if prints_config else nullcontext():
            TaskCLI([command, *expanded(arguments)], typed)
    except ArgumentError as error:
        raise InputError(f"{one_line(str(error))} See 'ope-bench {command} --help'.") from error
    except ValueError as error:  # jsonargparse wraps what a constructor raises
        if isinstance(error.__cause__, InputError) and not isinstance(error, InputError):
            raise error.__cause__ from None
        raise
    finally:
        sys.argv = typed
    return 0


class TaskCLI(LightningCLI):
    """Adds the callbacks that score and save, and keeps the resolved config in the checkpoint."""

    def __init__(self, args: list[str], command_line: list[str]) -> None:
        self.command_line = command_line
        options = {"parser_mode": "omegaconf+", "exit_on_error": False}
        super().__init__(
            Stage,
            TaskDataModule,
            subclass_mode_model=True,
            args=args,
            parser_kwargs=options | dict.fromkeys(self.subcommands(), options),
            seed_everything_default=0,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            trainer_defaults=TRAINER_DEFAULTS | {"enable_progress_bar": sys.stdout.isatty()},
        )

    def _parse_ckpt_path(self) -> None:
        """Do nothing: the stock CLI lets saved settings beat typed ones, and imports a file's class."""

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.description = "Give a task and a method, as in: -c task/cartpole -c estimator/fqe"

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        config, given = self.config[self.subcommand], self.config_init[self.subcommand]
        root = make_folder(Path(config.trainer.default_root_dir)).resolve()
        task, dataset = self.datamodule.task, self.datamodule.config["dataset"]
        is_estimator = isinstance(self.model, Estimator)
        self.scorer: Callback = Scoring(task, dataset=dataset) if is_estimator else Returns(task)
        settings = config.model.as_dict().get("init_args", {})
        keep_settings(self.model, plain({name: each for name, each in settings.items() if is_storable(each)}))
        resolved = {"data": self.datamodule.config, "model": model_config(self.model)}
        callbacks: list[Callback] = [self.scorer]
        if self.subcommand == "fit":
            last, key = root / "last.ckpt", fit_key(self.model, self.datamodule, config)
            given.ckpt_path = given.ckpt_path or checkpoint_to_resume(last, key)
            callbacks.append(LastCheckpoint(last, {CONFIG_KEY: resolved, FIT_KEY: key}))
            kwargs["limit_val_batches"] = 0  # the scorer chooses its own moments
            self.model.attach(self.datamodule)
            if not any(stage.wanted_steps() for stage in self.model.all_stages()):
                kwargs |= {"strategy": "auto", "devices": 1, "num_nodes": 1}  # DDP refuses to train nothing
        if config.trainer.accelerator == "auto" and MPSAccelerator.is_available():
            kwargs["accelerator"] = "cpu"  # Apple's GPUs lack float64
        if SLURMEnvironment.detect() and config.trainer.plugins is None:
            # Lightning's own requeueing saves in the middle of a step, and resumes whatever the config.
            kwargs["plugins"] = SLURMEnvironment(auto_requeue=False)
        if config.trainer.logger is None:
            kwargs["logger"] = TensorBoardLogger(
                root, name="tensorboard", version="", default_hp_metric=False
            )
        own = given.trainer.callbacks or []
        given.trainer.callbacks = callbacks + (own if isinstance(own, list) else [own])
        return super().instantiate_trainer(**kwargs)

    def _run_subcommand(self, subcommand: str) -> None:
        sys.argv = self.command_line  # DDP starts the other ranks from it
        if subcommand == "fit" and isinstance(self.model, Estimator):
            refusals = self.model.refusals(self.datamodule)
            if all(refusals):
                raise InputError(f"{type(self.model).__name__} does not apply to this task. {refusals[0]}")
        if subcommand != "fit" and not self.config[subcommand].ckpt_path:
            raise InputError(f"'{subcommand}' needs a fitted method. Give --ckpt_path, a last.ckpt of 'fit'.")
        arguments = self._prepare_subcommand_kwargs(subcommand) | {"weights_only": True}
        if "verbose" in arguments:
            arguments["verbose"] = False  # the estimates and the scores are printed below
        with ordinary_exits(self.trainer):
            output = getattr(self.trainer, subcommand)(**arguments)
        if not self.trainer.is_global_zero:
            return
        if subcommand == "fit":
            print(f"The checkpoint is {Path(self.trainer.default_root_dir, 'last.ckpt')}", file=sys.stderr)
        elif isinstance(self.scorer, Scoring) and subcommand == "predict":
            _show(self.model, output[0], {})
        elif isinstance(self.scorer, Scoring) and self.scorer.estimates:
            _show(self.model, self.scorer.estimates, self.scorer.truths)
            for name, score in self.scorer.scores.items():
                print(f"{name:<24}{score:.4g}")


@contextmanager
def _portable_output() -> Iterator[None]:
    output = io.StringIO()
    try:
        with redirect_stdout(output):
            yield
    finally:
        print(portable(output.getvalue()), end="")


def _show(method: Estimator, estimates: list[Estimate], truths: dict[str, TrueValue]) -> None:
    rows = [Row.of(estimate, "estimate") for estimate in estimates]
    rows += [
        Row(policy=e.policy, estimator="true value", value=truths[e.policy].value, status="ok", warnings=[])
        for e in estimates
        if truths
    ]
    name = type(method).__name__
    ending = conclusion(decide(name, estimates, find_copies(method.problem)), {name: method.explanation()})
    print(*filter(None, [table_of(rows), ending]), sep="\n\n", end="\n\n")
