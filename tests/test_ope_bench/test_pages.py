"""The page builder, and what becomes of findings on their way to a page."""

import json
import math
import re
from dataclasses import replace

import pytest

from datamodules.errors import InputError
from datamodules.findings import KINDS, Finding
from datamodules.findings.kind import Kind
from ope_bench.evaluation.report import Report, Row
from ope_bench.evaluation.report_text import notes_on, table_of
from ope_bench.leaderboard import page_of, publish, rank
from ope_bench.leaderboard.remarks import remarks
from ope_bench.pages.blocks import Column, Commands, Image, Items, Page, Section, Table, Text, Value
from ope_bench.pages.charts import Axis, Chart
from ope_bench.pages.html import to_html
from ope_bench.pages.markdown import to_markdown
from ope_bench.pages.terminal import show
from ope_bench.results.record import warning_columns
from ope_bench.results.table import read_results, write_results
from tests.test_ope_bench.test_comparisons import cells


@pytest.fixture(autouse=True)
def kinds(monkeypatch):
    monkeypatch.setitem(KINDS, "off", Kind("warning", "It is off by {size:.4g}."))
    monkeypatch.setitem(KINDS, "rewards", Kind("warning", "Rewards run from {span:.4g}."))


def warned(*warnings):
    """A row for each warning, each with a seed of its own."""
    rows = cells("a", [1] * len(warnings), "d")
    return [replace(row, **warning_columns([warning])) for row, warning in zip(rows, warnings, strict=True)]


def said(rows):
    return [item.text.removeprefix("Warning: ") for item in remarks(rank(rows).overall)]


def test_text_stays_text_in_every_block_and_medium(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    text = "<i>[red]*\x1b"
    table = Table([Column(text, is_text=True), Column(text)], [[Value(text), Value(text)]])
    section = Section(text, [Text(text), Items([Text(text, details=[text])]), table], text)
    page = Page("report", text, text, [section], text)
    show(page)
    assert capsys.readouterr().out.count(r"<i>[red]*\x1b") == 11
    assert to_markdown(page).count(r"&lt;i&gt;\[red\]\*\\x1b") == 12
    assert "<i>" not in to_html(page)


def test_a_medium_shows_only_its_own_sections_and_no_empty_ones(capsys):
    sections = [
        Section("Empty", [Items([]), Section("Inner", [Commands([]), Text("")])], "A caption"),
        Section("Filed", [Text("x")], media=["markdown"]),
    ]
    assert to_markdown(Page("report", "Title", "", sections, "")) == "# Title\n\n## Filed\n\nx\n"
    show(Page("report", "Title", "", [*sections, Section("", [Image("a.png", pytest.fail)])], ""))
    assert capsys.readouterr().out.split() == ["Title"]


@pytest.mark.parametrize(("width", "has_interval"), [(25, True), (24, False)])
def test_a_narrow_terminal_drops_the_intervals_first(capsys, monkeypatch, width, has_interval):
    monkeypatch.setenv("COLUMNS", str(width))
    columns = [Column("Name", is_text=True), Column("Error", interval_title="95% interval")]
    table = Table(columns, [[Value("fqe"), Value("0.123", interval_text="0.100–0.150")]])
    show(Page("report", "", "", [Section("", [table])], ""))
    printed = capsys.readouterr().out
    assert ("0.123" in printed, "0.150" in printed) == (True, has_interval)


def test_points_beyond_the_axis_and_missing_ones_are_marked():
    chart = Chart(Axis("x", 0, 10, {}), Axis("y", 0, 10, {}))
    chart.add_points([(1, 2), (3, 1e9), (5, None)])
    starts = {style: re.match(r"M([\d.]+) ([\d.]+)", path).groups() for style, path in chart.paths.items()}
    assert starts == {"points": ("10.0", "80.0"), "beyond": ("30.0", "0.0"), "missing": ("50.0", "95")}


def test_single_numbers_become_a_range_and_ranges_stay_apart():
    spans = [Finding("rewards", span=span) for span in ([-100, 0], [1, 100], [1, 100])]
    assert said(warned(*spans, Finding("off", size=-100), Finding("off", size=1))) == [
        "Rewards run from -100 to 0.",
        "Rewards run from 1 to 100.",
        "It is off by -100 to 1.",
    ]


def test_a_number_that_json_cannot_hold_keeps_its_sentence():
    (row,) = warned(Finding("off", size=math.inf))
    assert (row.findings[0]["numbers"], said([row])) == ({"size": None}, ["It is off by inf."])


def test_rows_without_findings_show_each_text_once_and_only_so_many():
    texts = [f"It is off by {size}." for size in (0, *range(25))]
    rows = [replace(row, findings=[]) for row in warned(*texts)]
    assert said(rows) == [*texts[1:21], "results.csv has 5 more."]


@pytest.mark.parametrize(
    "record",
    [
        {"code": "of_a_later_release", "severity": "note", "numbers": {}},
        {"code": "off", "severity": "note", "numbers": {"gap": 1}},
        {"code": "off", "severity": "note", "numbers": {"size": "large"}},
        {"code": "off"},
    ],
)
def test_a_finding_that_is_not_known_keeps_its_sentence_and_its_record(record, tmp_path):
    publish([replace(*warned("As it was written."), findings=[record])], tmp_path)
    assert said(read_results(tmp_path / "results.csv")) == ["As it was written."]
    assert json.loads((tmp_path / "leaderboard.json").read_bytes())["cells"][0]["findings"] == [record]


def test_findings_come_back_from_results_csv(tmp_path):
    rows, path = warned(Finding("off", size=0.5), 'Plain, with "quotes"; and more'), tmp_path / "results.csv"
    write_results(rows, path)
    assert [row.readable_findings()[0].code for row in read_results(path)] == ["off", "text"]
    assert [row.findings for row in read_results(path)] == [row.findings for row in rows]
    path.write_text(path.read_text("utf-8").replace("[{", "[", 1), "utf-8")
    with pytest.raises(InputError, match="line 2: the column 'findings'"):
        read_results(path)


def test_a_thousand_cells_say_each_warning_and_command_once():
    rows = [
        replace(row, **warning_columns(["Train more.", Finding("off", size=row.seed + 5)]))
        for task in "abcde"
        for name in "fghij"
        for row in cells(name, range(40), "d", task)
    ]
    rows[0] = replace(rows[0], **warning_columns(["Train more."]))
    markdown = to_markdown(page := page_of(rows))
    assert markdown.count("Train more.") == 1
    assert "off by 5 to 44.\n  - On a/d: f (seeds 1 to 39); g, h, i, j (seeds 0 to 39)" in markdown
    assert "\n\n    run 'tasks=[TASK]' 'estimators=[ESTIMATOR]' 'seeds=[SEED]'\n\n" in markdown
    assert len(markdown) < 5_000 and len(to_html(page)) < 60_000


def report_rows(*warnings):
    return [
        Row(policy=f"p{index}", estimator="e", value=0, status="ok", warnings=[warning])
        for index, warning in enumerate(warnings)
    ]


@pytest.mark.parametrize(("count", "sizes"), [(3, [1, 2, 3]), (50, [[1, 50]])])
def test_many_findings_that_differ_in_a_number_become_one_note(count, sizes):
    rows = report_rows(*(Finding("off", size=size) for size in range(1, count + 1)))
    assert [note.numbers["size"] for note in notes_on(rows)] == sizes
    assert len(re.findall(r"(?m)^\[\d+\] ", table_of(rows))) == len(sizes)


def test_a_report_has_findings_beside_each_list_of_warnings():
    rows = report_rows(Finding("off", size=math.inf))
    report = Report(gamma=0.9, horizon=None, seed=0, estimates=rows, warnings=["Mine."])
    document = json.loads(report.to_json())
    assert document["findings"] == [{"code": "text", "severity": "warning", "numbers": {"text": "Mine."}}]
    (estimate,) = document["estimates"]
    assert estimate["findings"] == [{"code": "off", "severity": "warning", "numbers": {"size": None}}]
    assert estimate["warnings"] == ["It is off by inf."]
