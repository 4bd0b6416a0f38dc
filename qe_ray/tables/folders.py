"""The files that a folder or a glob stands for, in the order that their numbers suggest."""

import os
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.tables.locations import Location, PathLike
from qe_ray.tables.readers.formats import READERS, TABLE_SUFFIXES

_HIDDEN = (".", "_", "~$")  # as Spark marks its own files, and Excel its locks
_SPLIT = re.compile(r"(train_synthetic|train|dev|validation|test)(-\d.*)?(\..*)?", re.IGNORECASE)
_WILDCARD = re.compile(r"[*?\[]")
LEDGER = ".qe-ray-files"  # marks a folder that qe-ray wrote to
_OUR_OTHER_FOLDERS = ("parts", "model", "submission")
# What qe-ray and Hugging Face Datasets save beside tables.
_NOT_TABLES = (
    "run.json",
    "calibration.json",
    "evaluation.json",
    "dataset_info.json",
    "dataset_infos.json",
    "dataset_dict.json",
    "state.json",
)


def natural_order(path: str) -> tuple[list[list[str | int]], str]:
    """A sort key that puts part-2 before part-10."""
    names = [re.split(r"([0-9]+)", name) for name in path.split("/")]
    return [[int(run) if index % 2 else run for index, run in enumerate(runs)] for runs in names], path


def named_files(name: PathLike) -> list[Location]:
    """The file itself, or those that a glob matches."""
    given = Location.of_input(name)
    if given.is_pipe or given.exists():
        return [given]
    if not _WILDCARD.search(given.path):
        raise UserError(f"{given} does not exist. Check the path.")
    with given.reading():
        entries = given.patiently(given.fs.glob, given.path, detail=True)
    paths = sorted(entries, key=natural_order)
    matches = [Location(given.fs, path, _label_of_match(given, path)) for path in paths]
    files = [file for file in matches if not file.name.startswith(_HIDDEN) and not _is_folder(file, entries[file.path])]
    if not files:
        raise UserError(f"{given} matches no file. Check the path.")
    return files


def table_files(name: PathLike) -> list[Location]:
    """The file itself, the files that a glob matches, or the tables in a folder and its subfolders."""
    given = Location.of_input(name)
    files = _tables_in_folder(given) if given.is_folder() else named_files(name)
    _refuse_mixed_splits(given, files)
    return files


def files_in(folder: Location) -> list[Location]:
    """The files directly in a folder, of any kind. A missing folder has none."""
    entries = _entries(folder) if folder.is_folder() else {}
    names = sorted((name for name in entries if not name.startswith(_HIDDEN)), key=natural_order)
    return [folder / name for name in names if not _is_folder(folder / name, entries[name])]


def path_below(given: Location, file: Location) -> str:
    """The file's path from the folder that was given, or from the last folder before a glob's first wildcard."""
    if file.path == given.path:
        return file.name
    root = given.path.rstrip("/") + "/"
    if not file.path.startswith(root):
        root = _WILDCARD.split(given.path)[0].rpartition("/")[0] + "/"
    return file.path.removeprefix(root)


def partition_values(given: Location, file: Location) -> dict[str, str]:
    """The columns that Spark and Arrow keep in the names of subfolders, such as tgt_lang=de."""
    subfolders = path_below(given, file).split("/")[:-1]
    return dict(name.split("=", 1) for name in subfolders if re.fullmatch(r"\w+=.+", name))


def _label_of_match(glob: Location, path: str) -> str:
    if not glob.is_local:
        return str(glob.fs.unstrip_protocol(path))
    return path if glob.label.startswith(("/", "~")) else os.path.relpath(path)


def _entries(folder: Location) -> dict[str, dict[str, object]]:
    with folder.reading():
        listing = folder.patiently(folder.fs.ls, folder.path, detail=True)
    return {
        PurePosixPath(details["name"]).name: details
        for details in listing
        if details["name"].rstrip("/") != folder.path.rstrip("/")  # an object store may list the folder itself
    }


def _is_folder(entry: Location, details: dict[str, object]) -> bool:
    return entry.is_folder() if details.get("islink") else details["type"] == "directory"


def _tables_in_folder(folder: Location) -> list[Location]:
    readable = list(_walk(folder, set()))
    tables = [(file, result_folder) for file, result_folder in readable if file.suffix in TABLE_SUFFIXES]
    # `score data -o data/out` must read the same files when it is run again.
    files = [file for file, result_folder in tables if result_folder is None]
    if not files:
        files = [file for file, _ in tables]
    elif result_folders := sorted({str(result_folder) for _, result_folder in tables if result_folder}):
        say(f"Left out qe-ray's own results in {', '.join(result_folders)}")
    if not files:
        raise UserError(
            f"{folder} holds no table that qe-ray reads. Check the path, or name plain text files with -s and -t."
        )
    texts = [file for file, result_folder in readable if file.suffix == ".txt" and result_folder is None]
    if texts := [file for file in texts if not file.name.upper().startswith(("README", "LICEN"))]:
        say(
            f"Passed over {counted(len(texts), '.txt file')} in {folder}, such as {texts[0]}. "
            f"To read those as tables too, add the quoted glob '{folder / '**/*.txt'}'."
        )
    files.sort(key=lambda file: natural_order(file.path))
    _refuse_copies(folder, files)
    return files


def _walk(folder: Location, visited: set[str]) -> Iterator[tuple[Location, Location | None]]:
    """Each table and .txt file, with the subfolder of qe-ray's results that it lies in, if any."""
    if folder.real_path in visited:  # by another link
        return
    is_subfolder = bool(visited)
    visited.add(folder.real_path)
    entries = _entries(folder)
    is_ours = LEDGER in entries or _holds_finished_parts(folder, entries)
    result_folder = folder if is_ours and is_subfolder else None
    for name in sorted(entries):
        entry = folder / name
        if name.startswith(_HIDDEN) or name in _NOT_TABLES:
            continue
        if not _is_folder(entry, entries[name]):
            if entry.suffix in READERS:
                yield entry, result_folder
        elif not (is_ours and name in _OUR_OTHER_FOLDERS):
            for file, inner_result_folder in _walk(entry, visited):
                yield file, result_folder or inner_result_folder


def _holds_finished_parts(folder: Location, entries: dict[str, dict[str, object]]) -> bool:
    """A copy made with `cp out/*`, or the folder of an unfinished job, may lack the ledger."""
    parts = folder / "parts"
    if "parts" not in entries or not _is_folder(parts, entries["parts"]):
        return False
    return any(re.fullmatch(r"[0-9a-f]{16,}-.*-v\d+", name) for name in _entries(parts))


def _refuse_copies(folder: Location, files: list[Location]) -> None:
    by_stem: dict[str, Location] = {}
    for file in files:
        stem = file.path.removesuffix(file.ending)
        if (other := by_stem.setdefault(stem, file)) is not file:
            raise UserError(
                f"{other} and {file} may be one table saved twice. Name the files to read, "
                f"or give a quoted glob such as '{folder / '*'}{file.ending}'."
            )


def _refuse_mixed_splits(given: Location, files: list[Location]) -> None:
    if len(files) < 2:
        return
    shared = os.path.commonpath([file.path for file in files])
    globs = {}
    for file in files:
        *subfolders, name = PurePosixPath(file.path).relative_to(shared).parts
        for subfolder in subfolders:
            if match := _SPLIT.fullmatch(subfolder):
                globs[match[1].lower()] = f"**/{subfolder}/**"
        if match := _SPLIT.fullmatch(name):
            globs[match[1].lower()] = "/".join([*subfolders, f"{match[1]}[.-]*"])
    if len(globs) > 1:
        raise UserError(
            f"{given} mixes the splits {', '.join(sorted(globs))}. "
            f"Name the files of one split, with a quoted glob such as '{globs[min(globs)]}'."
        )
