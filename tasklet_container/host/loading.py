"""From a plugin's code to its tasklets, or to the file and line that kept it from loading."""

import _thread
import sys
import traceback
from typing import Any

from ..authoring.loading import LoadedPlugin, load_plugin
from ..model.errors import InvalidInput, LoadError
from ..model.messages import Code
from . import apps
from .importer import import_target


def load(code: Code, settings: dict[str, Any]) -> LoadedPlugin:
    """The importer must have been installed for `code`. Raises only `LoadError`."""
    sys.argv = sys.argv[:1]  # A script's `parse_args()` must not read this program's own arguments.
    start_thread = _thread.start_new_thread
    try:
        extensions = {extension.name: import_target(extension) for extension in code.extensions}
        module = import_target(code.plugin)
        extensions |= apps.extensions_for(code.plugin.app)
        if _thread.start_new_thread is not start_thread:
            _refuse_green_threads(code)
        return load_plugin(code.plugin.name, module, settings, extensions)
    except LoadError:
        raise
    except SyntaxError as error:
        raise LoadError(
            f"SyntaxError: {error.msg}", error.filename or code.plugin.origin, error.lineno
        ) from error
    except BaseException as error:
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")
        ]
        own = [
            f for f in frames if any(f.filename in each.sources for each in (code.plugin, *code.extensions))
        ]
        outside = [frame for frame in frames if "tasklet_container" not in frame.filename]
        place = [(frame.filename, frame.lineno) for frame in own or outside] or [(code.plugin.origin, None)]
        raise LoadError(_cause(error), *place[-1]) from error


def _refuse_green_threads(code: Code) -> None:
    """Profilers and tracers also wrap the start of a thread, and those do no harm."""
    library = getattr(_thread.start_new_thread, "__module__", "").partition(".")[0]
    if patch := {"gevent": "patch_all()", "eventlet": "monkey_patch()"}.get(library):
        raise LoadError(
            f"{library}'s {patch} replaced threads during the import, and jobs need real ones. "
            "Call it inside a tasklet that has isolated=True",
            code.plugin.origin,
            None,
        )


def _cause(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"the plugin called sys.exit({error.code!r}) while it was imported"
    return str(error) if isinstance(error, InvalidInput) else f"{type(error).__name__}: {error}"
