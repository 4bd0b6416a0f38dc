"""A user's own model, named as `package.module:Class`."""

import pkgutil
import sys
from pathlib import Path

from qe_ray.errors import UserError
from qe_ray.models.protocol import Model
from qe_ray.options import ModelOptions


def open_model(name: str, options: ModelOptions) -> Model:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # last, so that a file there hides no library
    try:
        model_class = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"Cannot import the model {name}: {error}. Its module must be installed, or lie in the current folder."
        ) from error
    if not (isinstance(model_class, type) and issubclass(model_class, Model)):
        raise UserError(f"{name} is not a subclass of qe_ray.Model. docs/own-model.md shows how to write one.")
    try:
        return model_class()
    except TypeError as error:
        raise UserError(f"Cannot create {name}: {error}. It needs a `load` method, and no arguments.") from error
