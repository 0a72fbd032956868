"""The components that a study file can name."""

import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from .. import classes, delays, envs, oracles, policies, trials
from .._backends.digest import digest
from .._core import checks

FAMILIES = {"policy": policies, "env": envs, "delay": delays, "oracle": oracles, "class": classes}
_FAMILY_OF_ARGUMENT = {
    "base": "policy", "env": "env", "oracle": "oracle",
    **dict.fromkeys(("experts", "functions", "comparator"), "class"),
    **dict.fromkeys(("delay", "law", "laws", "success", "failure", "signals", "reward"), "delay"),
}  # fmt: skip
_OTHER_BUILDERS = ("random", "every", "from_csv", "from_times", "fit")


def builders(family: str) -> dict[str, Callable[..., Any]]:
    module, found = FAMILIES[family], dict[str, Callable[..., Any]]()
    for name in sorted(module.__all__):
        if isinstance(cls := getattr(module, name), type):
            found[name] = cls
            found |= {
                f"{name}.{other}": getattr(cls, other)
                for other in _OTHER_BUILDERS
                if hasattr(cls, other)
            }
    return found | ({"Design": trials.Design} if family == "policy" else {})


def family_of(argument: str, parent: str) -> str:
    return _FAMILY_OF_ARGUMENT.get(argument, parent)


def find(family: str, kind: str, folder: Path) -> Callable[..., Any]:
    """Find a built-in in any letter case, or the user's own as `file.py:Name` or `module:Name`."""
    if ":" in kind:
        return imported(kind, folder)
    known = builders(family)
    name = {name.lower(): name for name in known}.get(kind.strip().lower(), kind)
    checks.one_of(f"{family} kind", name, known)
    return known[name]


def imported(reference: str, folder: Path) -> Any:
    source, _, name = reference.strip().rpartition(":")
    if not source:
        raise ValueError(
            f"name your own code as 'file.py:name' or 'module:name', not {reference!r}"
        )
    module = (
        _from_file(folder / source) if source.endswith(".py") else importlib.import_module(source)
    )
    checks.one_of(f"name in {source}", name, vars(module))
    return getattr(module, name)


def _from_file(path: Path) -> ModuleType:
    code = path.read_bytes()
    name = f"study_{path.stem}_{digest(str(path.resolve()), code)[:8]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(code, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        cloudpickle.register_pickle_by_value(module)  # workers need not have the file
    return sys.modules[name]


def describe(family: str) -> list[tuple[str, str]]:
    """List each builder's call with its defaults, and the first line of its documentation."""
    return [
        (_call(name, builder), (inspect.getdoc(builder) or "").split("\n")[0])
        for name, builder in builders(family).items()
    ]


def explain(kind: str) -> str:
    """Return the call and documentation of each builder of that name, in any letter case."""
    known = [(family, *entry) for family in FAMILIES for entry in builders(family).items()]
    found = [entry for entry in known if entry[1].lower() == kind.lower()]
    if not found:
        checks.one_of("component", kind, dict.fromkeys(name for _, name, _ in known))
    return "\n\n".join(
        f"[{family}] {_call(name, builder)}\n\n{inspect.getdoc(builder)}"
        for family, name, builder in found
    )


def _call(name: str, builder: Callable[..., Any]) -> str:
    shown = [
        p.name if p.default is p.empty else f"{p.name}={p.default!r}".replace("<factory>", "...")
        for p in inspect.signature(builder).parameters.values()
    ]
    return f"{name}({', '.join(shown)})"
