"""Opening a settings file."""

import os
from collections.abc import Callable

from ..model.errors import LoadError
from ..model.home import Home
from .elements import Element
from .files import read_file


def load_document(
    home: Home, path: str, limit: int, is_verbatim: Callable[[list[str]], bool] | None = None
) -> Element:
    """An absent file reads as an empty one."""
    file = home.shown(path)
    if not os.path.lexists(path):
        if os.path.exists(misnamed := path.removesuffix(".yaml") + ".yml"):
            raise LoadError(f"rename this file to {os.path.basename(path)}", home.shown(misnamed))
        return Element(None, file, 1)
    try:
        data = read_file(path, limit)
    except OSError as error:
        raise LoadError(f"cannot read this settings file: {error.strerror}", file) from None
    from .composer import compose  # Spares a home without settings the import of PyYAML.

    return compose(data, file, home.root, limit, is_verbatim)
