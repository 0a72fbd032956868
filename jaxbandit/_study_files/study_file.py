"""From a TOML study to the arguments of `simulate` or `tune`."""

import inspect
import itertools
import math
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .._core import checks
from .._core.component import brief
from .._core.errors import located
from .._engine.metrics import Final, Record
from .._results.dims import KINDS
from .._study.grid import MAX_CELLS, Cell, Named
from .._tables.matrix import read_matrix
from .._tables.reading import read_table
from . import catalogue

_OPTIONS = ("horizon", "seeds", "checkpoints", "trace", "block_size", "backend")
_TUNING = ("tuning_seeds", "maximize", "per_cell")
_KEYS = (*_OPTIONS, *_TUNING, *KINDS, "metric", "comparator", "record", "define", "float64")
_CELL_FACTS = ("horizon", "mean_delay", "max_delay", "total_delay")


def _plain_keys(table: Any) -> dict[str, Any]:
    """Strip a table's keys and put them in lower case."""
    if not isinstance(table, dict):
        raise ValueError(f"expected a table of keys, not {table!r}")
    plain = {key.strip().lower(): value for key, value in table.items()}
    if len(plain) < len(table):
        raise ValueError(f"a key is given twice, in different letter cases: {list(table)}")
    return plain


def _asks_the_cell(value: Any) -> bool:
    if isinstance(value, dict):
        return "cell" in _plain_keys(value) or any(map(_asks_the_cell, value.values()))
    return isinstance(value, list) and any(map(_asks_the_cell, value))


class StudyFile:
    def __init__(self, path: Path) -> None:
        self._path, self._built, self._expanding = path, dict[str, Any](), set[str]()
        with located(str(path), also=(tomllib.TOMLDecodeError, UnicodeError)):
            self._study = _plain_keys(tomllib.loads(path.read_text("utf-8-sig")))
            for key in self._study:
                checks.one_of("key", key, _KEYS)
            for key in ("horizon", "seeds", *KINDS):
                if key not in self._study:
                    raise ValueError(
                        f"there is no {key}; add "
                        f"{f'[[{key}]]' if key in KINDS else f'{key} = ...'} "
                        "(top-level keys come before any table)"
                    )
            self._defined = _plain_keys(self._study.get("define", {}))
            self.float64 = self._study.get("float64", False)
            if not isinstance(self.float64, bool):
                raise ValueError(f"float64 must be true or false, not {self.float64!r}")
            self.metric = str(self._study.get("metric", "regret"))
            self.tunes = "tuning_seeds" in self._study
            for key in _TUNING:
                if key in self._study and not self.tunes:
                    raise ValueError(f"{key} is for tuning; add tuning_seeds = ..., or remove it")

    def arguments(self, tuning: bool = True) -> dict[str, Any]:
        """Build the study's arguments. Without `tuning`, every candidate is one of its policies."""
        study, tunes = self._study, self.tunes and tuning
        with located(str(self._path)):
            listed = {
                dim: study[dim] if isinstance(study[dim], list) else [study[dim]] for dim in KINDS
            }
            cells = math.prod(
                sum(math.prod(map(len, _sweep(one).values())) for one in listed[dim])
                for dim in KINDS
            )
            if cells > MAX_CELLS:
                raise ValueError(
                    f"the study has {cells:,} cells, and the limit is {MAX_CELLS:,}; sweep fewer "
                    "values"
                )
            arguments = {key: study[key] for key in _OPTIONS + _TUNING * tunes if key in study}
            for dim, tables in listed.items():
                as_families = tunes and dim == "policy"
                arguments[dim] = {} if as_families else []
                for number, table in enumerate(tables, 1):
                    with located(f"[[{dim}]] {number}"):
                        if as_families:
                            self._add_family(arguments[dim], _plain_keys(table))
                        else:
                            arguments[dim] += self._entries(dim, _plain_keys(table))
            if tunes:
                arguments["metric"] = self.metric
            arguments["comparator"] = self._value(study.get("comparator"), "class", None)
            arguments["record"] = {
                name: self._record(how)
                for name, how in _plain_keys(study.get("record", {})).items()
            }
        return arguments

    def _record(self, how: Any) -> Record | Final:
        how = {"function": how} if isinstance(how, str) else _plain_keys(how)
        for key in how:
            checks.one_of("key of a record", key, ("function", "reduce", "final"))
        if "final" in how and len(how) > 1:
            raise ValueError("a record with final = ... takes no other key")
        found = catalogue.imported(str(how.get("final", how.get("function"))), self._path.parent)
        if isinstance(found, Record | Final) and len(how) == 1:
            return found
        return Final(found) if "final" in how else Record(found, how.get("reduce"))

    def _add_family(self, families: dict[str, list[Named]], table: dict[str, Any]) -> None:
        candidates = self._entries("policy", {k: v for k, v in table.items() if k != "name"})
        if "name" not in table and "kind" not in table:
            raise ValueError("a policy whose kind is swept needs a name")
        name = str(table.get("name", str(table.get("kind")).rpartition(":")[2]))
        if name in families:
            raise ValueError(f"another policy is called {name!r} too; give each its own name")
        families[name] = candidates

    def _entries(self, dim: str, table: dict[str, Any]) -> list[Named]:
        sweep, name = _sweep(table), table.get("name")
        fixed = {key: value for key, value in table.items() if key not in ("name", "sweep")}
        if twice := fixed.keys() & sweep:
            raise ValueError(f"{twice.pop()} is both set and swept; keep one")
        entries = []
        for values in itertools.product(*sweep.values()):
            swept = dict(zip(sweep, values, strict=True))
            described = ", ".join(f"{key}={brief(value)}" for key, value in swept.items())
            label = None if name is None else f"{name}({described})" if swept else str(name)
            entries.append(Named(label, self._entry(dim, fixed | swept)))
        return entries

    def _entry(self, dim: str, table: dict[str, Any]) -> Any:
        if not _asks_the_cell(table):
            return self._component(table, dim, None)

        def for_cell(cell: Cell) -> Any:
            with located(f"{self._path}: [[{dim}]]"):
                return self._component(table, dim, cell)

        return for_cell

    def _value(self, value: Any, family: str, cell: Cell | None) -> Any:
        if isinstance(value, list):
            return [self._value(item, family, cell) for item in value]
        if not isinstance(value, dict):
            return value
        table = _plain_keys(value)
        if "kind" in table:
            return self._component(table, family, cell)
        if "file" in table:
            return self._once(table, lambda: self._array(table))
        if "cell" in table:
            return _fact(table, cell)
        if len(table) != 1:
            raise ValueError(f"{value} needs one of the keys kind, file, cell, use and function")
        ((key, name),) = table.items()
        checks.one_of("key", key, ("use", "function", "cell", "kind", "file"))
        if key == "use":
            checks.one_of("definition", str(name).lower(), self._defined)
            if name.lower() in self._expanding:
                raise ValueError(f"the definition {name!r} uses itself")
            self._expanding.add(name.lower())
            value = self._value(self._defined[name.lower()], family, cell)
            self._expanding.remove(name.lower())
            return value
        return catalogue.imported(str(name), self._path.parent)

    def _once(self, table: dict[str, Any], build: Callable[[], Any], family: str = "") -> Any:
        """Build equal tables only once, so that a data set is read and sent once."""
        if _asks_the_cell(table):
            return build()
        key = f"{family}{table!r}"
        if key not in self._built:
            self._built[key] = build()
        return self._built[key]

    def _array(self, table: dict[str, Any]) -> np.ndarray:
        path = self._path.parent / table["file"]
        options = {key: value for key, value in table.items() if key != "file"}
        if path.suffix == ".npy" and not options:
            return np.load(path, allow_pickle=False)
        for key in options:
            checks.one_of(
                "key", key, ["columns", *list(inspect.signature(read_table).parameters)[1:]]
            )
        return read_matrix(path, **options)

    def _component(self, table: dict[str, Any], family: str, cell: Cell | None) -> Any:
        given = dict(table)
        kind = given.pop("kind", None)
        if not isinstance(kind, str):
            raise ValueError(
                f'give a kind, as in kind = "{next(iter(catalogue.builders(family)))}"; '
                f"the keys here are {list(table)}"
            )
        builder = catalogue.find(family, kind, self._path.parent)
        if "path" in given:
            builder = getattr(builder, "from_csv", builder)
            given["path"] = self._path.parent / str(given["path"])
        parameters = {
            name.lower(): parameter
            for name, parameter in inspect.signature(builder).parameters.items()
        }
        for key in given:
            if key in _KEYS and key not in parameters:
                raise ValueError(f"{key} belongs at the top of the file, before any table")
            checks.one_of(f"key of {kind}", key, [*parameters, *({"name", "sweep"} - {key})])
        for key, parameter in parameters.items():
            if parameter.default is parameter.empty and key not in given:
                raise ValueError(f"{kind} needs {key} = ...")

        def build() -> Any:
            values = {
                key: self._value(value, catalogue.family_of(key, family), cell)
                for key, value in given.items()
            }
            # TOML has no null, and only a number's place can be meant by "none".
            return builder(
                **{
                    parameters[key].name: None if _is_none(value, parameters[key]) else value
                    for key, value in values.items()
                }
            )

        return self._once(table, build, family)


def _fact(table: dict[str, Any], cell: Cell | None) -> Any:
    """Look up `{ cell = "max_delay", plus = 13 }`, or a setting as in `{ cell = "env.link" }`."""
    for key in table:
        checks.one_of("key", key, ("cell", "plus"))
    if cell is None:
        raise ValueError("cell = ... belongs directly in a [[policy]], [[env]] or [[delay]]")
    owner, _, name = str(table["cell"]).rpartition(".")
    if owner:
        checks.one_of(
            "part of the cell", owner, [part for part in ("env", "delay") if getattr(cell, part)]
        )
    source = getattr(cell, owner) if owner else cell
    checks.one_of(
        "fact of the cell", name, [n for n in dir(source) if n[0] != "_"] if owner else _CELL_FACTS
    )
    fact = getattr(source, name) + table["plus"] if "plus" in table else getattr(source, name)
    return int(fact) if isinstance(fact, float) and fact.is_integer() else fact  # it may be a size


def _is_none(value: Any, parameter: inspect.Parameter) -> bool:
    return (
        isinstance(value, str)
        and value.lower() == "none"
        and (parameter.name == "features" or "None" in str(parameter.annotation))
    )


def _sweep(table: Any) -> dict[str, list[Any]]:
    sweep = _plain_keys(_plain_keys(table).get("sweep", {}))
    for key, values in sweep.items():
        if not (isinstance(values, list) and values):
            raise ValueError(f"sweep.{key} must be a list of values, not {values!r}")
    return sweep
