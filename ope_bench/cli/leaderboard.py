"""`ope-bench leaderboard`: merges result folders and ranks again."""

import argparse
from pathlib import Path

from datamodules.errors import InputError
from datamodules.progress import progress
from ope_bench.config.fields import require_known
from ope_bench.pages.blocks import Page


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="a folder with a results.csv")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="where the merged results.csv and the pages go (default: a single DIR gets its pages again, "
        "and several are only printed)",
    )
    add = parser.add_argument
    add("--published", action="store_true", help="rank them among the published rows, with paired tests")
    add("--compare", action="append", metavar="ESTIMATOR", help="test it against each rival; repeats")
    add("--export", type=Path, metavar="DIR", help="write each table here as LaTeX, and each figure as PDF")


def main(args: argparse.Namespace) -> int:
    rank_folders(args.folders, args.out, args.published, args.compare or [], args.export)
    return 0


def rank_folders(
    sources: list[Path], out: Path | None, published: bool, compared: list[str], export_to: Path | None = None
) -> None:
    from ope_bench.pages.export import export
    from ope_bench.pages.files import write_page
    from ope_bench.pages.terminal import show
    from ope_bench.results.merging import merge_results
    from ope_bench.results.table import write_folder

    for flag, folder in (("--out", out), ("--export", export_to)):
        if folder and any(path.is_file() for path in (folder, *folder.parents)):
            raise InputError(f"{flag} {folder}: a file is in the way. Name a folder.")
    results, warnings = merge_results(sources)
    if not results:
        raise InputError(f"{', '.join(map(str, sources))}: results.csv has no rows. Run the suite again.")
    rivals = _published_rivals(results) if published else []
    page = _page(results, rivals, compared)
    if out:
        _refuse_to_lose_rows(results + rivals, out)
        write_folder(results + rivals, out)
    elif len(sources) == 1 and sources[0].is_dir() and not rivals:
        out = sources[0]
    for warning in warnings:
        progress.warning("Warning: %s", warning)
    show(page)
    if export_to:
        export(page, export_to)
        progress.info("The tables and figures are in %s", export_to)
    if out:
        write_page(page, out)
        progress.info("The page is %s", out / "leaderboard.html")
    else:
        progress.info("To keep this ranking and its pages, give 'ope-bench leaderboard' an --out DIR.")


def _published_rivals(results: list) -> list:
    from ope_bench.results.published import published_rivals  # it imports OmegaConf, which is slow

    return published_rivals(results)


def _page(own: list, rivals: list, compared: list[str]) -> Page:
    """Return the rows' page. Among published rivals, the user's estimators are compared by default."""
    from ope_bench import leaderboard
    from ope_bench.offline import page as offline
    from ope_bench.results.record import OfflineResult

    if isinstance(own[0], OfflineResult):
        if compared:
            raise InputError("--compare tests estimates of values, not offline RL's scores. Leave it out.")
        return offline.page_of(own + rivals)
    require_known("estimator", compared, {row.estimator for row in own + rivals})
    by_default = sorted({row.estimator for row in own}) if rivals else []
    return leaderboard.page_of(own + rivals, compared or by_default)


def _refuse_to_lose_rows(results: list, out: Path) -> None:
    from ope_bench.results.table import read_results

    path, merged = out / "results.csv", {(type(row), row.cell) for row in results}
    if path.exists() and any((type(row), row.cell) not in merged for row in read_results(path)):
        raise InputError(
            f"{path} has cells that the merged folders lack, which would be lost. "
            f"Add {out} to the folders, or choose another --out."
        )
