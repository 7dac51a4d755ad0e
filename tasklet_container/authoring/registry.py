"""The pluggy manager of one host, with errors that name the file and line of a bad hook."""

import inspect
from collections.abc import Iterable
from typing import Any

import pluggy

from ..model.errors import did_you_mean
from . import hooks
from .declarations import refusal


class Registry(pluggy.PluginManager):
    def __init__(self) -> None:
        super().__init__(hooks.PROJECT)
        self.add_hookspecs(hooks)
        self._known = list(vars(self.hook))
        self._found: list[Any] = []

    def parse_hookimpl_opts(self, plugin: object, name: str) -> pluggy.HookimplOpts | None:
        options = super().parse_hookimpl_opts(plugin, name)
        # A function that several modules import is still one implementation.
        if options is None or (function := getattr(plugin, name)) in self._found:
            return None
        self._found.append(function)
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise refusal(f"the hook {name} must be a plain `def`, which serves async tasklets too", function)
        is_run = (options.get("specname") or name) == "tasklet_run"
        if options.get("hookwrapper") or (
            is_run and inspect.isgeneratorfunction(function) and not options.get("wrapper")
        ):
            raise refusal(f"the hook {name} yields, so it needs @hookimpl(wrapper=True)", function)
        return options

    def add(self, holders: Iterable[object]) -> None:
        for holder in holders:
            if not self.is_registered(holder):
                try:
                    self.register(holder, name=f"holder {id(holder)}")
                except pluggy.PluginValidationError as error:
                    function = self._found[-1]
                    raise refusal(
                        f"the hook {function.__name__}: {str(error).splitlines()[-1]}", function
                    ) from None

    def check(self) -> None:
        try:
            self.check_pending()
        except pluggy.PluginValidationError:
            name, function = next(
                (name, each.function)
                for name, hook in vars(self.hook).items()
                for each in hook.get_hookimpls()
                if name not in self._known and not each.optionalhook
            )
            hint = did_you_mean(name, self._known) or f"; the hooks are {', '.join(self._known)}"
            raise refusal(f"unknown hook {name!r}{hint}", function) from None
