"""A task's policies: its simulator's own, those that we ship, DOPE's, a folder of files, or functions."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from datamodules.errors import InputError
from datamodules.files.third_party import find_file
from datamodules.policies.dope import read_dope_policy
from datamodules.policies.network import NetworkPolicy
from datamodules.policies.programs import load_name, source_sha256
from datamodules.policies.sources import load_policies
from ope_bench.config.fields import require_known
from ope_bench.tasks.simulators.base import SolvedSimulator
from ope_bench.tasks.simulators.choice import make_simulator
from ope_bench.tasks.simulators.lqg import LinearQuadratic
from ope_bench.tasks.task import Task
from ope_bench.tasks.written_policies import WrittenPolicy

SHIPPED = Path(__file__).parent / "shipped"
LOGGERS = "loggers/"  # a subfolder of policies that make logs and are no targets
DOPE_URL = "https://storage.googleapis.com/gresearch/deep-ope/d4rl"
DOPE_INPUTS = {"ant": 27}  # its other 84 inputs are contact forces, which D4RL's simulator left at 0


def target_policies(task: Task, dataset: str | None = None) -> dict[str, NetworkPolicy]:
    """Return the policies whose values are to be estimated, by name, with any that `dataset` adds."""
    targets = {name: policy for name, policy in _networks(task).items() if not name.startswith(LOGGERS)}
    if dataset and (wanted := task.dataset(dataset)).target_epsilons:
        for epsilon in wanted.target_epsilons:
            varied = _loggers(task, dataset, epsilon)[0]
            targets[f"{wanted.loggers[0]}-eps{epsilon:g}"] = varied
    return targets


def _networks(task: Task) -> dict[str, NetworkPolicy]:
    kind, _, name = task.policies.partition(":")
    if kind == "simulator":
        simulator = make_simulator(task)
        if not (isinstance(simulator, SolvedSimulator) and (targets := simulator.targets(task.gamma))):
            raise InputError(
                f"Task '{task.name}': {task.simulator} has no policies of its own. "
                "Set 'policies' to a folder of policy files, or to FILE.py:NAME, a dict of policies."
            )
        return targets
    if kind == "dope":
        return _dope_policies(name)
    if kind == "shipped":
        folders = [path.name for path in SHIPPED.iterdir() if path.is_dir()]
        require_known("set of shipped policies", [name], folders)
    folder = SHIPPED / name if kind == "shipped" else Path(task.policies).expanduser()
    if name and not folder.is_dir():
        return _written_policies(task)
    if not folder.is_dir():
        raise InputError(
            f"Task '{task.name}': 'policies' is '{task.policies}', which is no folder. "
            "Give a folder of policy files, 'FILE.py:NAME', 'simulator', 'shipped:NAME' or 'dope:NAME'."
        )
    return _folder_policies(folder)


def logging_policies(task: Task, dataset: str) -> list[NetworkPolicy]:
    """Return a dataset's logging policies: targets, files in `loggers/`, or a simulator's own `logger`."""
    return _loggers(task, dataset, task.dataset(dataset).epsilon)


def _loggers(task: Task, dataset: str, epsilon: float) -> list[NetworkPolicy]:
    wanted, simulator = task.dataset(dataset), make_simulator(task)
    known = {name.removeprefix(LOGGERS): policy for name, policy in _networks(task).items()}
    if isinstance(simulator, SolvedSimulator) and (own := simulator.logger(task.gamma)):
        known.setdefault("logger", own)
    try:
        return [_with_noise(_named(name, known), epsilon) for name in wanted.loggers]
    except InputError as error:
        raise InputError(f"Task '{task.name}', dataset '{dataset}': {error}") from error


def _named(name: str, known: dict[str, NetworkPolicy]) -> NetworkPolicy:
    """Return a known policy. `best-eps0.4` is `best` with a chance of 0.4 of a uniformly drawn action."""
    if name not in known and (noisy := re.fullmatch(r"(.+)-eps(1|0\.\d+)", name)):
        return _with_noise(_named(noisy[1], known), float(noisy[2]))
    require_known("logger", [name], known)
    return known[name]


def _with_noise(policy: NetworkPolicy, epsilon: float) -> NetworkPolicy:
    """Add a second uniform draw, on top of any that the policy makes itself."""
    return policy.but(epsilon=policy.epsilon + epsilon * (1 - policy.epsilon))


def _folder_policies(folder: Path) -> dict[str, NetworkPolicy]:
    networks = {}
    for name, policy in load_policies([str(folder.absolute())]).items():
        if not isinstance(policy, NetworkPolicy):
            raise InputError(
                f"{folder}: '{name}' is neither one of our policy files nor DOPE's, which alone a task "
                "reads from a folder. Write it with save_policy, or load it with ope_bench.load_policy "
                "into a dict, and set 'policies' to FILE.py:NAME."
            )
        networks[name] = policy
    return networks


def _written_policies(task: Task) -> dict[str, NetworkPolicy]:
    if isinstance(simulator := make_simulator(task), LinearQuadratic):
        raise InputError(
            f"Task '{task.name}': lqg solves for a network's weights. Give a folder of policy files."
        )
    policies, (place, _, key) = load_name(task.policies), task.policies.rpartition(":")
    if not (isinstance(policies, Mapping) and policies and all(isinstance(name, str) for name in policies)):
        raise InputError(
            f"{place}: '{key}' is no dict of policies. Name one such as POLICIES = {{'careful': careful}}."
        )
    code = source_sha256(place)
    written = {name: WrittenPolicy(name, policy, code, simulator) for name, policy in policies.items()}
    return cast(dict[str, NetworkPolicy], written)


def _dope_policies(family: str) -> dict[str, NetworkPolicy]:
    families: dict[str, dict[str, str]] = {}
    for sha256, file in map(str.split, (SHIPPED / "dope.sha256").read_text(encoding="utf-8").splitlines()):
        families.setdefault(file.partition("_")[0], {})[file] = sha256
    require_known("set of DOPE's policies", [family], families)
    policies = {}
    for file, sha256 in families[family].items():
        path = find_file(file, url=f"{DOPE_URL}/{family}/{file}", sha256=sha256)
        policies[path.stem] = _with_first_inputs(read_dope_policy(path), DOPE_INPUTS.get(family))
    return policies


def _with_first_inputs(policy: NetworkPolicy, count: int | None) -> NetworkPolicy:
    """Return the policy that takes the first `count` inputs, or all, and acts as if the rest were 0."""
    state = policy.state_dict()
    return policy.from_state(policy.settings, state | {"weights.0": state["weights.0"][:, :count]})
