"""Files that are not ours to ship: found on this machine, or downloaded once into the cache."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import FileLock

from datamodules.errors import InputError
from datamodules.files.storage import cache_folder, file_sha256, replacing

TIMEOUT_SECONDS = 15  # of silence from the server, not for the whole download


def find_file(name: str, *, url: str, sha256: str | None = None, folders: Sequence[Path] = ()) -> Path:
    """Find a file under $OPE_BENCH_DATA, in one of `folders` or in the cache, or else download it.

    Only a download is held to `sha256`: a file that the user put in place is taken as it is.
    """
    cached = cache_folder() / "downloads" / name
    root = os.environ.get("OPE_BENCH_DATA")
    under_root = _search(Path(root).expanduser(), name) if root else ()
    for path in (*under_root, *(Path(folder).expanduser() / name for folder in folders), cached):
        if path.is_file():
            return path
    try:
        cached.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{cached}.lock"):
            if not cached.is_file():  # another process may have fetched it while this one waited
                _download(url, cached, sha256)
    except OSError as error:  # includes every error of the HTTP client
        raise InputError(
            f"Could not download {url} ({_cause(error)}). "
            f"Fetch '{name}' and put it in a folder that $OPE_BENCH_DATA names, or in {cached.parent}."
        ) from error
    return cached


def _search(root: Path, name: str) -> Iterator[Path]:
    """Yield every `name` under `root`, in a fixed order. Each linked folder is followed once."""
    seen = set()
    for folder, children, files in os.walk(root, followlinks=True):
        children.sort()
        if (real := Path(folder).resolve()) in seen:
            children.clear()
        elif name in files:
            yield Path(folder) / name
        seen.add(real)


def _download(url: str, path: Path, sha256: str | None) -> None:
    import pooch  # slow to import

    with replacing(path) as scratch:
        pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS, chunk_size=2**20)(url, str(scratch), None)
        if sha256 and (found := file_sha256(scratch)) != sha256.lower():
            raise InputError(
                f"The download from {url} has the SHA-256 {found}, but {sha256} was expected. To use it all "
                f"the same, save it as '{path.name}' in a folder that $OPE_BENCH_DATA names: "
                "files there are taken as they are."
            )


def _cause(error: OSError) -> str:
    response = getattr(error, "response", None)
    if response is not None:
        return f"HTTP status {response.status_code}"
    return error.strerror or type(error).__name__
