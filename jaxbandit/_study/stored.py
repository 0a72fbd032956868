"""Opening stored results, and joining them."""

import collections
import json
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from .._engine.metrics import ROUNDS
from .._results import choices, files
from .._results.dims import CELL_DIMS, index_dim
from . import labels
from .folder import Folder, differences
from .frame import StoredCell, differing_settings, stored_cells
from .records import refuse_clashes
from .result import Result

Source = Result | files.StrPath
# The parts of a cell's identity that make its policy's problem, whatever the policy.
_PROBLEM = {
    "env": "env",
    "env_program": "the environment's code",
    "delay": "delay",
    "recorded": "the numbers of a record or the comparator",
    "random_stream": "random stream",
}


class Part(NamedTuple):
    name: str
    data: xr.Dataset


def load(path: files.StrPath) -> Result:
    """Open a saved result, or a study's folder.

    Args:
        path: a file from `Result.save`, or the `out` of a study.

    Returns:
        The `Result`. Seeds that a study has not finished yet are NaN.
    """
    path = Path(path)
    return Result(Folder(path).load() if path.is_dir() else files.read_dataset(path))


def merge(*shards: Source | Iterable[Source]) -> Result:
    """Join different seeds of one study, or studies of different policies on the same seeds.

    It refuses parts that are unfinished, that overlap, or that differ in their environments,
    delays, horizons, checkpoints, records or precision. Code is compared as it was traced.

    Args:
        *shards: results, files or folders, or lists of them.

    Returns:
        One `Result`, with the seeds in order and the policies as given.
    """
    sources = [
        one
        for shard in shards
        for one in ([shard] if isinstance(shard, Result | str | os.PathLike) else shard)
    ]
    if not sources:
        raise ValueError("merge needs at least one shard")
    studies: dict[tuple[str, ...], list[Part]] = {}
    for number, source in enumerate(sources, 1):
        given = isinstance(source, Result)
        result = source if isinstance(source, Result) else load(source)
        part = Part(f"shard {number}" if given else str(source), _own_variables(result.data))
        if not result.complete:
            raise ValueError(f"{part.name} is unfinished; run it again to finish it")
        studies.setdefault(tuple(part.data["policy"].values), []).append(part)

    data = _join_policies([_join_seeds(parts) for parts in studies.values()])
    parts = [part.data for parts in studies.values() for part in parts]
    for tuning_seeds in set().union(*map(choices.tuning_seeds, parts)):
        choices.require_apart(tuning_seeds, set(data["seed"].values.tolist()))
    versions = [json.loads(part.attrs["versions"]) for part in parts]
    used = {name: _listed(one.get(name, "") for one in versions) for name in versions[0]}
    devices = _listed(part.attrs["device"] for part in parts)
    return Result(data.assign_attrs(device=devices, versions=json.dumps(used)))


def _own_variables(data: xr.Dataset) -> xr.Dataset:
    """Drop the `rounds` and the conclusions of policies that `select` has left out."""
    identities = [cell.identity for cell in stored_cells(data).values()]
    own = {name for identity in identities for name in identity.finals}
    left = [
        str(name)
        for name, values in data.items()
        if name not in own and "t" not in values.dims and (name == ROUNDS or not values.count())
    ]
    return data.drop_vars([*left, *map(index_dim, left)], errors="ignore")


def _listed(texts: Iterable[str]) -> str:
    return ", ".join(filter(None, dict.fromkeys(texts)))


def _join_seeds(parts: list[Part]) -> Part:
    first, owners = parts[0], dict[int, str]()
    for name, data in parts:
        if mismatch := next(_axes_differ(first.data, data), None) or next(
            differences(first.data, data), None
        ):
            raise ValueError(f"{first.name} and {name} are not the same study: {mismatch}")
        seeds = data["seed"].values.tolist()
        if shared := sorted(owners.keys() & seeds):
            raise ValueError(f"{owners[shared[0]]} and {name} overlap: both hold seed {shared[0]}")
        owners |= dict.fromkeys(seeds, name)
    return Part(first.name, _concat([part.data for part in parts], "seed").sortby("seed"))


def _join_policies(studies: list[Part]) -> xr.Dataset:
    if len(studies) == 1:
        return studies[0].data
    # A part from an earlier release has fewer digests, and could match two that differ.
    first = max(studies, key=lambda one: len(_problem_digests(_by_problem(one.data)[0])))
    owners = dict[str, str]()
    for name, data in studies:
        if mismatch := data is not first.data and next(_problems_differ(first.data, data), None):
            raise ValueError(f"{first.name} and {name} differ in policy, and also {mismatch}")
        for label in data["policy"].values:
            if label in owners:
                raise ValueError(
                    f"{owners[label]} and {name} both have a policy {label!r}; leave one out "
                    "with select(policy=[...]), or give it another label"
                )
            owners[label] = name

    for study in studies:
        _check_untraced(study)

    parts = [_without_swept_numbers(study.data) for study in studies]
    if any(choices.COORDINATE in part.coords for part in parts):
        parts = [choices.with_coordinate(part) for part in parts]
    data = _concat(parts, "policy")
    if ROUNDS in _concluded(data):  # a policy that cannot finish plays every round
        data[ROUNDS] = data[ROUNDS].fillna(data["horizon"])
    settings = collections.defaultdict(list)
    for position, cell in stored_cells(data).items():
        settings[position[0]].append(cell.settings["policy"])
    entries = list(map(labels.Described, settings.values()))
    swept = {f"policy_{name}": ("policy", x) for name, x in labels.swept_numbers(entries).items()}
    refuse_clashes(data.data_vars, swept)
    return data.assign_coords(swept)


def _without_swept_numbers(data: xr.Dataset) -> xr.Dataset:
    return data.drop_vars(
        [
            name
            for name in data.coords
            if str(name).startswith("policy_") and data[name].dims == ("policy",)
        ]
    )


def _concat(parts: list[xr.Dataset], dim: str) -> xr.Dataset:
    # All dimensions are known to agree, but for those of vectors, which are padded.
    return xr.concat(parts, dim, data_vars="all", coords="minimal", compat="override", join="outer")


def _axes_differ(first: xr.Dataset, other: xr.Dataset) -> Iterator[str]:
    for dim in (*CELL_DIMS[1:], "t"):
        if not np.array_equal(first[dim].values, other[dim].values):
            yield f"they differ in {'checkpoints' if dim == 't' else dim}"


def _concluded(data: xr.Dataset) -> set[str]:
    return {name for cell in stored_cells(data).values() for name in cell.identity.policy_finals}


def _asked_for(data: xr.Dataset) -> set[object]:
    """List the variables that every policy of the study has."""
    return set(data.data_vars) - _concluded(data)


def _problems_differ(first: xr.Dataset, other: xr.Dataset) -> Iterator[str]:
    """Describe whatever keeps one study's policies from being paired with the other's."""
    yield from (text.removeprefix("they differ ") for text in _axes_differ(first, other))
    if not np.array_equal(first["seed"].values, other["seed"].values):
        yield "in their seeds"
    if first.attrs["precision"] != other.attrs["precision"]:
        yield "in precision"
    if unshared := _asked_for(first) ^ _asked_for(other):
        yield f"in their variables: only one has {sorted(map(str, unshared))[0]}"
    for ours, theirs in zip(_by_problem(first), _by_problem(other), strict=True):
        one, two = ours[0], theirs[0]
        digests = _problem_digests(ours), _problem_digests(theirs)
        # A record that reads a policy's state may trace differently for each, so one match will do.
        parts = [x for x in digests[0] if x in digests[1] and not digests[0][x] & digests[1][x]]
        if parts or not (one.identity.problem and two.identity.problem):
            parts[:0] = differing_settings(one.settings, two.settings, ("env", "delay"))
        yield from (f"in {part}" for part in parts)


def _by_problem(data: xr.Dataset) -> list[list[StoredCell]]:
    """Group the cells that differ only in their policy."""
    groups = collections.defaultdict(list)
    for position, cell in stored_cells(data).items():
        groups[position[1:]].append(cell)
    return list(groups.values())


def _problem_digests(cells: list[StoredCell]) -> dict[str, set[object]]:
    """Collect the digests that cells have for each part of their problem, under its wording."""
    found = collections.defaultdict(set)
    for identity in (cell.identity for cell in cells):
        parts = {wording: getattr(identity, part) for part, wording in _PROBLEM.items()}
        parts |= {f"the traced code of {part}": x for part, x in (identity.problem or {}).items()}
        for wording, value in parts.items():
            if value is not None:
                found[wording].add(value)
    return found


def _check_untraced(study: Part) -> None:
    """Warn of a part from a release that stored no traces, or refuse one that hides settings."""
    untraced = [x for x in stored_cells(study.data).values() if x.identity.problem is None]
    cause = f"{study.name} is from an earlier release, which stored too little to compare"
    if any(", ...]" in str([x.settings["env"], x.settings["delay"]]) for x in untraced):
        raise ValueError(f"{cause} its long lists of settings; run it again")
    if untraced:
        warnings.warn(
            f"{cause} the code of its delay law, its records or its environment's update; "
            "run it again unless you know that they are the same",
            stacklevel=4,
        )
