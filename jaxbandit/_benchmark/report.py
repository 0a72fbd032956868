"""A benchmark from start to finish, and its table, chart and `results.json`."""

import itertools
import json
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from .._compiler.toolchain import host_chip
from .._results import export, files
from .._study import machine
from .._version import versions
from ..plots._panels import style, text
from . import measure
from .jobs import Job
from .measure import Contender, Effort


def this_machine() -> dict[str, Any]:
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": host_chip().name,
        "cores": machine.cores(),
        "gpus": [device.device_kind for device in measure.devices().get("gpu", [])],
        "versions": {"python": platform.python_version()} | versions(),
    }


def run(jobs: dict[str, Job], effort: Effort, out: Path, tell: Callable[[str], None]) -> str:
    """Check that all back ends agree, time them, write the files, and return the table."""
    out.mkdir(parents=True, exist_ok=True)
    contenders, checks, timings = measure.contenders(), list[dict[str, Any]](), []
    for name, job in jobs.items():
        tell(f"checking {name}")
        checks += measure.check(name, job, contenders)
    declined = {(row["job"], _contender(row)): row.get("declined") for row in checks}
    for name, job in jobs.items():
        for one in contenders:
            if reason := declined.get((name, one)):
                tell(f"leaving out {one}: {reason}")
            else:
                tell(f"timing {name}, {one}")
                timings.append({"job": name, **one._asdict(), **measure.measure(job, one, effort)})

    results = this_machine() | {"turns": effort.turns, "agreement": checks, "timings": timings}
    table = f"{_heading(results)}\n{export.to_text(_table(timings))}\n\n{advice(timings)}\n"
    for name, content in ("results.json", json.dumps(results, indent=1)), ("table.txt", table):
        with files.replacing(out / name) as scratch:
            scratch.write_text(content, "utf-8")
    with files.replacing(out / "rates.png") as scratch:
        _chart(timings, contenders).savefig(scratch, format="png", dpi=150)
    return table


def _contender(row: dict[str, Any]) -> Contender:
    return Contender(row["backend"], row["platform"])


def advice(timings: list[dict[str, Any]]) -> str:
    """Name the fastest choice for each job and number of seeds, and how to ask for it."""
    has_gpu = any(timing["platform"] == "gpu" for timing in timings)
    lines, winners = ["Fastest on this machine, once compiled:"], set()
    for job, rows in itertools.groupby(timings, lambda timing: timing["job"]):
        rates = pd.DataFrame(
            {
                str(_contender(row)): {one["seeds"]: one["rate"]["median"] for one in row["rates"]}
                for row in rows
            }
        )
        # With more seeds than it was timed with, a contender is taken to keep its last rate.
        best = rates.sort_index().ffill().idxmax(axis="columns")
        changes = best[best != best.shift()]
        later = [f"from {seeds:,} seeds, {name}" for seeds, name in changes.iloc[1:].items()]
        lines.append(f"  {job}: {'; '.join([changes.iloc[0], *later])}")
        winners.update(changes)
    for one in dict.fromkeys(map(_contender, timings)):
        if str(one) in winners:
            how = f'pass backend="{one.backend}" or --backend {one.backend}'
            off_gpu = ", and set JAX_PLATFORMS=cpu" * (has_gpu and one.platform == "cpu")
            lines.append(f"For {one}, {how}{off_gpu}.")
    return "\n".join(lines)


def _heading(results: dict[str, Any]) -> str:
    hardware = f"{results['system']}, {results['processor']}, cores: {results['cores']}"
    software = ", ".join(f"{name} {number}" for name, number in results["versions"].items())
    return f"{', '.join([hardware, *results['gpus']])}\n{software}"


def _table(timings: list[dict[str, Any]]) -> pd.DataFrame:
    rows = [
        {
            "job": timing["job"],
            "back end": timing["backend"],
            "device": timing["platform"],
            "seeds": one["seeds"],
            "million decisions/s": one["rate"]["median"] / 1e6,
            "compile s": round(timing["compile_seconds"], 1),
            "host MiB": round(timing["peak_host_mib"]),
            "device MiB": timing["peak_device_mib"],
        }
        for timing in timings
        for one in timing["rates"]
    ]
    return pd.DataFrame(rows).dropna(axis="columns", how="all")


def _chart(timings: list[dict[str, Any]], contenders: list[Contender]) -> Any:
    from matplotlib.figure import Figure

    jobs = list(dict.fromkeys(timing["job"] for timing in timings))
    columns = min(len(jobs), 4)
    rows = -(-len(jobs) // columns)
    figure = Figure(figsize=(2 + 2.6 * columns, 0.5 + 2.5 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    lines = {}
    for timing in timings:
        ax = panels[jobs.index(timing["job"])]
        one = _contender(timing)
        seeds = [point["seeds"] for point in timing["rates"]]
        rates = pd.DataFrame([point["rate"] for point in timing["rates"]])
        look = style(contenders.index(one))
        (lines[str(one)],) = ax.loglog(seeds, rates["median"], **look)
        ax.vlines(seeds, rates["low"], rates["high"], color=look["color"])
        ax.set_title(text(timing["job"]), fontsize="medium")
        ax.grid(True, alpha=0.3)
    counts = sorted({point["seeds"] for timing in timings for point in timing["rates"]})
    panels[0].set_xticks(counts, [f"{n // 1024}k" if n > 1000 else str(n) for n in counts])
    panels[0].set_xticks([], minor=True)
    figure.supxlabel("seeds", fontsize="medium")
    figure.supylabel("decisions a second", fontsize="medium")
    figure.legend(lines.values(), lines, loc="outside right center", frameon=False)
    return figure
