"""Short names for systems that are named after their files."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

_EXTENSIONS = re.compile(r"(?<!^)(\.[a-z]{2,5})(\.gz|\.xz|\.bz2|\.zst)?$")


def short_names(names: Sequence[str]) -> dict[str, str]:
    """The files' names without an extension that they all have, or else their folders, whichever is unique.

    out/base.de and out/big.de become base and big, and so do runs/base/hyp.de and runs/big/hyp.de.
    """
    paths = [PurePosixPath(name) for name in names]
    files = [path.name for path in paths]
    extensions = {match and match[1] for match in map(_EXTENSIONS.search, files)}
    if len(extensions) == 1:
        files = [_EXTENSIONS.sub("", file) for file in files]
    folders = [path.parent.name for path in paths]
    both = [str(PurePosixPath(folder, file)) for folder, file in zip(folders, files, strict=True)]
    are_files = None not in extensions or all(folders)
    for shortened in (files, folders, both):
        if are_files and all(shortened) and len(set(shortened)) == len(names):
            return dict(zip(names, shortened, strict=True))
    return {name: name for name in names}


def system_called(name: str, short: Mapping[str, str]) -> str | None:
    """The one system that has this full name, short name or file name."""
    if name in short:
        return name
    by_short_name = [system for system in short if short[system] == name]
    by_file = [system for system in short if name in (PurePosixPath(system).name, PurePosixPath(system).stem)]
    matches = by_short_name or by_file
    return matches[0] if len(matches) == 1 else None
