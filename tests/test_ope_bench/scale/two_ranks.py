"""Everything that test_ddp.py checks, done in one pair of processes. Lightning starts the second."""

import contextlib
import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from torch import distributed

from datamodules.problem import Problem
from lightning_modules import BCRL, CURL, FQE, SPR, Estimator, RepBM, RepBSDE
from lightning_modules.offline.learner import Learner
from lightning_modules.ranks import alone
from ope_bench.cli.main import main
from ope_bench.config import conf_files
from ope_bench.fitting import checkpoints
from ope_bench.fitting.methods import make
from ope_bench.fitting.pipeline import Pipeline, quiet_lightning
from tests.known_problems import GAMMA, drift, episodes, pushing
from tests.test_ope_bench.scale.tiny import AtStep


def noiseless_problem():
    """One start state, one ending and deterministic policies: only the batch differs between ranks."""
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(60, 3, 2)), rng.integers(2, size=(60, 2))
    states[:, 0] = 0
    log = episodes(states, actions, rng.normal(size=(60, 2)), np.arange(60) == 0)
    return Problem(log, {"a": lambda s: (s[:, 0] > 0).long(), "b": lambda s: (s[:, 1] <= 0).long()}, GAMMA)


def gathered(own):
    parts = [torch.empty_like(own) for _ in range(2)]
    distributed.all_gather(parts, own.contiguous())
    return parts


class JoinedBatch(Callback):
    """At each step, the relative error of DDP's gradient against one rank's on both ranks' rows."""

    def __init__(self):
        self.errors, self.orders, self.randperm = [], [], torch.randperm

    def noting_randperm(self, count, **options):
        self.orders.append(self.randperm(count, **options))
        return self.orders[-1]

    def on_train_batch_start(self, trainer, method, batch, index):
        self.steps = gathered(batch.steps)
        assert not torch.equal(*self.steps)

    def on_before_optimizer_step(self, trainer, method, optimizer):
        stage = list(method.all_stages())[method.active]
        weights = [weight for group in stage.parameter_groups() for weight in group["params"]]
        with alone(), contextlib.ExitStack() as patches:
            patches.enter_context(mock.patch.object(stage, "steps_done", stage.steps_done - 1))
            if isinstance(stage, RepBM):  # it draws its own rows
                rows = torch.cat(gathered(self.orders[-1][: stage.step_batch_size]))
                patches.enter_context(mock.patch("torch.randperm", lambda *_, **__: rows))
                patches.enter_context(mock.patch.object(stage, "step_batch_size", len(rows)))
            by_turns = isinstance(stage, FQE)  # its runs of steps begin at a batch's first rows
            loss = stage.loss(method.problem.data[torch.stack(self.steps, dim=int(by_turns)).flatten()])
        wanted = flat(torch.autograd.grad(loss, weights, materialize_grads=True))
        self.errors.append(float((flat(weight.grad for weight in weights) - wanted).norm() / wanted.norm()))


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def trained(method, problem, *callbacks, resume=None):
    for stage in method.all_stages():
        stage.steps = 3
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saves = any(isinstance(each, checkpoints.LastCheckpoint) for each in callbacks)
    trainer = Trainer(
        strategy="ddp",
        devices=2,
        accelerator="cpu",
        callbacks=list(callbacks),
        enable_checkpointing=saves,
        **quiet,
    )
    trainer.fit(method, problem, ckpt_path=resume)
    return flat(method.state_dict().values())


def compared(method):
    comparison = JoinedBatch()
    with mock.patch("torch.randperm", comparison.noting_randperm):
        weights = trained(method, noiseless_problem(), comparison)
    return {"errors": comparison.errors, "ranks_agree": torch.equal(*gathered(weights))}


def trains(method):
    method.attach(noiseless_problem())
    return any(stage.wanted_steps() for stage in method.all_stages())


def balanced():
    """With weights large enough for the in-batch terms to matter."""
    return {
        "dot IPM": RepBSDE(alpha=100, batch_size=16),
        "RBF IPM": RepBSDE(alpha=100, batch_size=16, kernel="rbf"),
        "balance": RepBM(alpha=100, step_batch_size=16),
        "logdet": BCRL(logdet_weight=1, batch_size=16, widths=[8], target_rate=None),
        "InfoNCE": CURL(noise=0, batch_size=16),
    }


def lspe_over_ranks():
    """How many rows this rank encoded, and how far its values are from those of one rank on the whole log."""
    method, problem = BCRL(widths=[8]), noiseless_problem()
    trained(method, problem)
    if distributed.get_rank() == 1:  # as if only the first rank had scored the fit
        method._solved = None
    with (
        mock.patch("lightning_modules.representation.base.MAX_ROWS", 25),
        mock.patch.object(method, "_sums", wraps=method._sums) as sums,
    ):
        method.trainer.predict(method, problem)
    shared, method._solved = method.solution(), None
    rows = sum(len(call.args[0]) for call in sums.call_args_list[1:])
    return {"rows": rows, "error": float((shared.values - method.solution().values).abs().max())}


def resumes_exactly(path):
    def stop():
        raise InterruptedError

    unbroken = trained(RepBSDE(), noiseless_problem())
    always_saving = mock.patch.multiple(checkpoints, SECONDS_BETWEEN=0, STEPS_BETWEEN_LOOKS=1)
    with always_saving, contextlib.suppress(InterruptedError):
        trained(RepBSDE(), noiseless_problem(), checkpoints.LastCheckpoint(path), AtStep(7, stop))
    is_midway = checkpoints.read_checkpoint(path)["global_step"] == 7
    return is_midway and torch.equal(trained(RepBSDE(), noiseless_problem(), resume=path), unbroken)


def learns_alike(name):
    learner = make(name, {} if name == "bc" else {"rollouts": 4, "rollout_length": 2}, Learner, "offline")
    return torch.equal(*gathered(trained(learner, Problem(drift(20), {"a": pushing(0.3)}, GAMMA))))


def report(folder):
    two = ["--trainer.devices=2", "--trainer.accelerator=cpu"]
    configs = ["-c", str(folder / "task.yaml"), "-c", "estimator/repb_sde", "--model.exact_tables=false"]
    fit = ["fit", *configs, *two, "--trainer.max_steps=10", f"--trainer.default_root_dir={folder}/fit"]
    with mock.patch("torch.save", wraps=torch.save) as save:
        statuses = [main(fit)]
    with mock.patch.object(RepBSDE, "before_step", side_effect=AssertionError("it has finished already")):
        statuses.append(main(fit))
    statuses.append(main(["test", *two, f"--ckpt_path={folder}/fit/last.ckpt"]))
    found = {"statuses": statuses, "saves": save.call_count}
    with quiet_lightning():
        shipped = {name: make(name, {}, Estimator) for name in conf_files.shipped("estimator")}
        shipped |= {"curl": CURL(noise=0), "spr": SPR(noise=0)}  # each rank draws its own noise
        found["lspe"] = lspe_over_ranks()
        found["joined"] = {
            name: compared(each) for name, each in (shipped | balanced()).items() if trains(each)
        }
        with alone():
            found["not joined"] = {name: compared(each) for name, each in balanced().items()}
        found["learners"] = {name: learns_alike(name) for name in conf_files.shipped("offline")}
        found["resumes"] = resumes_exactly(folder / "midway.ckpt")
        if distributed.get_rank() == 0:
            method = RepBSDE(steps=2, settling_steps=2)
            Pipeline(Problem(drift(20), {"a": pushing(0.3)}, GAMMA), folder / "stages", "key").fit(method)
            found["steps alone"] = method.steps_done
    (folder / f"rank{distributed.get_rank()}.json").write_text(json.dumps(found))
    distributed.barrier()


if __name__ == "__main__":
    report(Path(sys.argv[1]))
