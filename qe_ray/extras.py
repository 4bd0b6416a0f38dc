"""Libraries that only some users need, and that an extra of the package installs."""

from importlib.util import find_spec

from qe_ray.errors import UserError


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Refuses, without importing them, if any of the modules is missing. `purpose` opens the sentence."""
    if not all(map(find_spec, modules)):
        raise UserError(f"{purpose} needs the extra `{extra}`. Run: pip install 'qe-ray[{extra}]'")
