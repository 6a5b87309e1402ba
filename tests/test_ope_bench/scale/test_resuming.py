import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Trainer

from datamodules.errors import InputError
from datamodules.problem import Problem
from lightning_modules import FQE, BestDICE, RepBSDE
from lightning_modules.offline.repb_sde import OfflineRepBSDE
from lightning_modules.stage import Stage
from ope_bench.cli.main import main
from ope_bench.fitting.checkpoints import read_checkpoint
from ope_bench.fitting.pipeline import Pipeline
from tests.known_problems import GAMMA, drift, pushing
from tests.test_ope_bench.scale.tiny import AtStep, assert_same_weights, signal_self

pytestmark = pytest.mark.usefixtures("on_cpu")

SAMPLES = Path(__file__).with_name("samples")
SMALL_SAC = {"widths": [4], "model_width": 4, "members": 2, "elites": 1, "rollouts": 4, "rollout_length": 2}
METHODS = {
    "fqe": lambda: FQE(steps=6, widths=[4]),
    "bestdice": lambda: BestDICE(steps=6, widths=[4]),
    "repb_sde": lambda: RepBSDE(steps=4, settling_steps=3, width=4),
    "chosen_alpha": lambda: RepBSDE(alpha=None, steps=4, settling_steps=3, width=4),
    "offline": lambda: OfflineRepBSDE(steps=3, model_steps=2, rollout_every=2, snapshots=1, **SMALL_SAC),
}


def pipeline(folder):
    return Pipeline(Problem(drift(20), {"a": pushing(0.3)}, GAMMA), folder, "key")


def fitted(name, folder, *callbacks):
    method = METHODS[name]()
    pipeline(folder).fit(method, callbacks=callbacks)
    return method.state_dict()


class Trace:
    """Counts the steps of all stages, and presses Ctrl-C in the middle of each step that is in `stops`."""

    def __init__(self, monkeypatch):
        self.taken, self.stops = 0, set()
        original = Stage.on_before_optimizer_step

        def counting(stage, optimizer):
            if self.taken in self.stops:
                self.stops.remove(self.taken)
                raise KeyboardInterrupt
            self.taken += 1
            original(stage, optimizer)

        monkeypatch.setattr(Stage, "on_before_optimizer_step", counting)


@pytest.fixture
def trace(monkeypatch):
    return Trace(monkeypatch)


@contextmanager
def full_disk():
    """The system itself refuses to write past a file's first kilobyte."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        yield lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1024, limits[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", METHODS)
def test_a_fit_that_is_interrupted_at_every_step_ends_as_an_unbroken_one(
    name, tmp_path, trace, always_saving
):
    unbroken, steps = fitted(name, tmp_path / "unbroken"), trace.taken
    trace.taken, trace.stops = 0, set(range(steps))
    while trace.stops:
        with pytest.raises(KeyboardInterrupt):
            fitted(name, tmp_path)
    assert_same_weights(fitted(name, tmp_path), unbroken)
    assert_same_weights(fitted(name, tmp_path), unbroken)  # now read, and not trained
    assert trace.taken == steps


def test_sigterm_saves_the_step_and_is_no_success(tmp_path, trace):
    with pytest.raises(SystemExit, match="143"):
        fitted("fqe", tmp_path, AtStep(2, signal_self(signal.SIGTERM)))
    resumed = fitted("fqe", tmp_path)
    assert trace.taken == 6
    assert_same_weights(resumed, fitted("fqe", tmp_path / "unbroken"))


def test_an_exit_of_the_estimators_own_is_not_taken_for_ctrl_c(tmp_path):
    def leave():
        raise SystemExit(3)

    with pytest.raises(SystemExit, match="3"):
        fitted("fqe", tmp_path, AtStep(2, leave))


def test_a_full_disk_keeps_the_last_checkpoint_and_leaves_no_torn_file(tmp_path, trace, always_saving):
    with pytest.raises(OSError), full_disk() as fill:
        fitted("fqe", tmp_path, AtStep(3, fill))
    (path,) = (path for path in tmp_path.iterdir() if path.suffix != ".lock")
    assert read_checkpoint(path)["global_step"] == 3
    assert_same_weights(fitted("fqe", tmp_path), fitted("fqe", tmp_path / "unbroken"))
    assert trace.taken == 6 + 1 + 6


def test_a_finished_stage_keeps_only_its_weights(tmp_path, always_saving):
    fitted("fqe", tmp_path)
    (path,) = tmp_path.glob("*.ckpt")
    path.with_name(f".123.{path.name}").write_text("what a killed writer leaves")
    fitted("fqe", tmp_path)
    assert "optimizer_states" not in read_checkpoint(path)
    assert list(tmp_path.glob("*.ckpt")) == [path]


@pytest.mark.parametrize("damage", ["cut short", "one weight"])
def test_a_damaged_stage_is_fitted_again(damage, tmp_path):
    weights = fitted("fqe", tmp_path)
    (path,) = tmp_path.glob("*.ckpt")
    content, one = path.read_bytes(), weights["target.mlp.last.weight"].numpy().tobytes()
    assert one in content
    path.write_bytes(content[:-100] if damage == "cut short" else content.replace(one, bytes(len(one))))
    assert_same_weights(fitted("fqe", tmp_path), weights)


def fit_command(bench, folder, estimator, *flags):
    root = bench.folder / folder
    configs = ["-c", str(bench.task), "-c", f"estimator/{estimator}", "--trainer.logger=false"]
    status = main(["fit", *configs, "--trainer.max_steps=8", f"--trainer.default_root_dir={root}", *flags])
    return read_checkpoint(root / "last.ckpt")["state_dict"] if status == 0 else status


@pytest.mark.parametrize("estimator", ["fqe", "bestdice", "repb_sde"])
def test_the_same_fit_command_goes_on(estimator, bench, trace, always_saving):
    arguments = (estimator, "--model.exact_tables=false")
    unbroken = fit_command(bench, "unbroken", *arguments)
    trace.taken, trace.stops = 0, {2, 7}
    assert [fit_command(bench, "broken", *arguments) for _ in range(2)] == [130, 130]
    for _ in range(2):
        assert_same_weights(fit_command(bench, "broken", *arguments), unbroken)
    assert trace.taken == 8


def test_another_fit_command_starts_afresh(bench, trace):
    flags = [
        "--model.exact_tables=false",
        "--model.target_rate=0.5",
        "--data.seed=1",
        "--trainer.min_steps=1",
    ]
    for count in range(1, len(flags) + 1):
        fit_command(bench, "fit", "fqe", *flags[:count])
        assert trace.taken == 8 * count


def test_with_nothing_to_train_fit_needs_no_second_rank_and_can_be_repeated(bench):
    assert [fit_command(bench, "fit", "fqe", "--trainer.devices=2") for _ in range(2)] == [{}, {}]


def test_a_checkpoint_of_format_1_opens_and_goes_on():
    saved = read_checkpoint(SAMPLES / "fqe-format-1.ckpt")
    problem, estimator = pipeline(SAMPLES).problem, FQE.load_from_checkpoint(SAMPLES / "fqe-format-1.ckpt")
    estimator.attach(problem)
    assert estimator.estimate()[0].value == pytest.approx(0.188929, rel=1e-4)
    resumed = METHODS["fqe"]()
    trainer = Trainer(accelerator="cpu", max_epochs=-1, barebones=True)
    trainer.fit(resumed, problem, ckpt_path=SAMPLES / "fqe-format-1.ckpt", weights_only=True)
    assert (saved["global_step"], resumed.steps_done) == (3, 6)


def test_a_newer_checkpoint_is_refused(tmp_path):
    saved = read_checkpoint(SAMPLES / "fqe-format-1.ckpt")
    saved["ope_bench"]["format"] += 1000
    torch.save(saved, tmp_path / "newer.ckpt")
    with pytest.raises(InputError, match="Upgrade"):
        FQE.load_from_checkpoint(tmp_path / "newer.ckpt")
