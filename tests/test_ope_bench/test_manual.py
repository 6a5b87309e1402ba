"""The commands that the README and docs/ show: the quick ones run as typed, and the others parse."""

import argparse
import contextlib
import importlib
import io
import os
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from ope_bench.cli import configs, evaluate
from ope_bench.cli.main import COMMANDS, LIGHTNING_COMMANDS, main
from ope_bench.config import conf_files
from ope_bench.config.overrides import parse_overrides
from ope_bench.results.table import read_results
from ope_bench.runner.suite import load_suite
from ope_bench.runner.workers import attempt

ROOT = Path(__file__).parents[2]
# Commands that start like this are run, page by page, in a copy of examples/. .ci/run has a few slower ones.
QUICK = (
    "ope-bench list",
    "ope-bench collect cartpole ",
    "ope-bench collect pendulum ",
    "ope-bench run exact variants.lstd",
    "ope-bench leaderboard runs/lstd --published",
    "ope-bench fit -c runs/lstd",
    "ope-bench run exact variants.changed",
    "ope-bench test --ckpt_path runs/fit/last.ckpt --model lstd",
    "ope-bench run quick tasks=[machine.yaml]",
    "ope-bench inspect shop.csv",
    "ope-bench evaluate shop.csv",
    "python shop.py",
    "pytest test_lstd.py",
    "python plain_trainer.py",
)


def shown(page):
    """Each line of a page's code blocks, and then each span of code in its prose."""
    parts = re.split(r"(?m)^ *```.*$", page.read_text(encoding="utf-8").replace("\\\n", " "))
    lines = [line for block in parts[1::2] for line in block.splitlines()]
    spans = [span for prose in parts[::2] for span in re.findall(r"`([^`]+)`", prose)]
    return [(" ".join(text.split()), text not in lines) for text in (*lines, *spans)]


MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("leaderboards/*/notes.md"))]
PAGES = {page.relative_to(ROOT).as_posix().removeprefix("docs/"): shown(page) for page in MANUAL}
TO_RUN = {
    page: [text for text, in_prose in texts if text.startswith(QUICK) and not in_prose]
    for page, texts in PAGES.items()
}
TO_PARSE = {
    text: in_prose
    for page, texts in PAGES.items()
    for text, in_prose in texts
    if re.match(r"ope-bench [a-z]", text) and text not in TO_RUN[page]
}


def status(program, *arguments):
    """Runs it in this process, which spares the imports."""
    try:
        if program == "python":
            runpy.run_path(*arguments, run_name="__main__")
            return 0
        return {"ope-bench": main, "pytest": pytest.main}[program](list(arguments))
    except SystemExit as ending:
        return ending.code


@pytest.fixture(scope="module")
def after(tmp_path_factory):
    """The folder and the output that a page's quick commands leave."""
    done = {}

    def run(page):
        if page not in done:
            root, output = tmp_path_factory.mktemp("clone"), io.StringIO()
            folder = shutil.copytree(
                ROOT / "examples", root / "examples", ignore=shutil.ignore_patterns("runs")
            )
            with (
                pytest.MonkeyPatch.context() as patch,
                mock.patch.dict(os.environ),
                contextlib.redirect_stdout(output),
            ):
                patch.chdir(folder)
                patch.setattr(sys, "path", list(sys.path))
                patch.setattr("ope_bench.runner.run.run_locally", in_this_process)
                for command in TO_RUN[page]:
                    assert status(*shlex.split(command, comments=True)) == 0, (
                        f"{command}\n{output.getvalue()}"
                    )
            done[page] = SimpleNamespace(folder=folder, output=output.getvalue())
        return done[page]

    return run


def in_this_process(cells, *_):
    return ((cell, attempt(cell)) for cell in cells)


@pytest.mark.parametrize("page", [page for page, commands in TO_RUN.items() if commands])
def test_the_quick_commands_run_as_typed(page, after):
    assert after(page).output


def test_every_quick_command_is_still_shown():
    commands = [command for own in TO_RUN.values() for command in own]
    assert [start for start in QUICK if not any(command.startswith(start) for command in commands)] == []


def test_the_example_estimator_passes_the_checks_and_finds_the_values(after):
    ran = after("start-with-an-estimator.md")
    assert "15 passed, 2 skipped" in ran.output
    for row in read_results(ran.folder / "runs/lstd/results.csv"):
        assert row.estimate == pytest.approx(row.truth, rel=0.05)


def test_the_example_estimator_is_ranked_beside_the_published_rows(after):
    folder = after("start-with-an-estimator.md").folder
    markdown = (folder / "runs/joined/leaderboard.md").read_text(encoding="utf-8")
    assert re.search(r"\| [\d–]+ \| lstd \|", markdown) and re.search(r"\| [\d–]+ \| fqe \|", markdown)
    exported = {path.name for path in (folder / "paper").iterdir()}
    assert {"overall.tex", "lstd-against-each-rival.tex", "leaderboard-error.pdf"} <= exported


def test_the_first_change_still_applies_and_meets_the_old_code(after):
    diff = (ROOT / "docs/start-with-the-code.md").read_text(encoding="utf-8").split("```diff\n")[1]
    before = {line[1:] for line in diff.partition("```")[0].splitlines() if not line.startswith("+")}
    source = (ROOT / "lightning_modules/estimators/behaviour.py").read_text(encoding="utf-8")
    assert before <= set(source.splitlines())
    assert re.search(r"behaviour +cannot tell +6 ", after("start-with-the-code.md").output)


def test_the_example_task_tells_estimators_apart(after):
    errors = {}
    for row in read_results(after("extending.md").folder / "runs/machine/results.csv"):
        errors.setdefault(row.estimator, []).append(abs(row.estimate - row.truth))
    assert max(errors["lstd.py:LSTD"]) < max(errors["behaviour"]) / 2


def test_the_example_table_gets_its_true_values(after):
    printed = after("start-with-a-log.md").output
    # By value iteration on the chances in shop.py
    for policy, truth in {"win_back": 192.8, "thrifty": 116.2}.items():
        low, high = re.search(rf"{policy} +\S+ \((\S+) to (\S+)\), high trust", printed).groups()
        assert float(low) < truth < float(high)
    assert "Recommended by auto: win_back\n" in printed


def test_the_example_trainer_finds_the_values(after):
    printed = dict(re.findall(r"(?m)^(push|pull) (\S+)", after("extending.md").output))
    assert [float(printed["push"]), float(printed["pull"])] == pytest.approx([0.8, -0.4], abs=0.08)


def names_are_known(args: argparse.Namespace) -> int:
    """Takes the place of a command's work. Placeholders, in capitals, and files are let through."""
    estimators, tasks = getattr(args, "estimator", None) or [], [getattr(args, "task", "TASK")]
    overrides = [each for each in getattr(args, "overrides", ()) if not each.strip("[].").isupper()]
    if not hasattr(args, "suite"):
        assert parse_overrides(overrides).keys() <= evaluate.KEYS.keys()
    elif not args.suite.endswith(".yaml"):
        suite = load_suite("quick" if args.suite.isupper() else args.suite, overrides)
        tasks = suite.tasks
        estimators = [suite.variants.get(name, name) for name in suite.estimators]
    methods = conf_files.shipped("estimator") | conf_files.shipped("offline")
    for names, known in ((estimators, methods), (tasks, conf_files.shipped("task"))):
        assert {name.partition("@")[0] for name in names if "." not in name and not name.isupper()} <= {
            *known
        }
    return 0


@pytest.mark.parametrize("command", TO_PARSE)
def test_the_other_commands_parse(command, monkeypatch, capsys):
    _, name, *arguments = shlex.split(command, comments=True)
    monkeypatch.chdir(ROOT / "examples")
    if name in LIGHTNING_COMMANDS:
        monkeypatch.setattr(configs, "_from_checkpoint", lambda _: [])
        arguments = ["--print_config", *(each for each in arguments if each not in ("...", "--print_config"))]
    elif name in COMMANDS:
        module = importlib.import_module(f"ope_bench.cli.{name.replace('-', '_')}")
        monkeypatch.setattr(module, "main", names_are_known)
    code, complaint = status("ope-bench", name, *arguments), capsys.readouterr().err
    is_a_fragment = TO_PARSE[command] and re.search("required|expected one argument", complaint)
    assert code == 0 or is_a_fragment, complaint


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = []
    for page in MANUAL:
        for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
