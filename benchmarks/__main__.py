"""Run the benchmarks, and write their medians, spreads, versions and hardware."""

import argparse
import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from jaxbandit._benchmark.report import this_machine

from . import processes

RIVALS = {"numba", "coba", "mabwiser", "torch", "vowpalwabbit"}
CORES = sorted(os.sched_getaffinity(0))
# Each section is a function of the turns, in this module of the package.
ON_ONE_CORE = {
    name: name for name in ("steps", "trials", "stopping", "neural", "conversions", "slates")
}
ON_ONE_CORE |= dict.fromkeys(("rivals", "backends", "breakdown", "papers", "scaling"), "sections")
ON_ONE_CORE |= dict.fromkeys(("all_policies", "long_delays", "storing", "bandwidth"), "sections")
ON_ONE_CORE |= dict.fromkeys(("tables", "short_runs"), "sizes")
ONCE = ("logs", "kernels", "host_work")  # each in the module of its name
IN_PROCESSES = ("standard", "first_call", "two_cores")
SIZES = {"base": (1, 1), "10x seeds": (10, 1), "10x horizon": (1, 10)}
CHILD = """
import importlib, json, sys
module, name, *arguments = json.loads(sys.argv[1])
print(json.dumps(getattr(importlib.import_module(f"benchmarks.{module}"), name)(*arguments)))
"""


def on_one_core(*call):
    command = ["taskset", "-c", str(CORES[0]), sys.executable, "-c", CHILD, json.dumps(call)]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def chart(rivals, path):
    from matplotlib import pyplot

    rates = dict(
        sorted(
            ((name, one["rate"]) for name, one in rivals.items() if "rate" in one),
            key=lambda item: item[1]["median"],
        )
    )
    figure, ax = pyplot.subplots(figsize=(6.4, 3.2), layout="constrained")
    for row, (name, rate) in enumerate(rates.items()):
        colour = "#0072B2" if name.startswith("jaxbandit") else "0.45"
        ax.plot([rate["low"], rate["high"]], [row, row], color=colour)
        ax.plot(rate["median"], row, "o", color=colour)
    ax.set(
        xscale="log",
        xlabel="decisions a second (median and range)",
        yticks=range(len(rates)),
        yticklabels=list(rates),
    )
    ax.grid(axis="x", alpha=0.3)
    figure.savefig(path, dpi=110)


def main():
    os.environ.setdefault(
        "XLA_PYTHON_CLIENT_PREALLOCATE", "false"
    )  # sections share a GPU with this
    os.environ["JAXBANDIT_CACHE"] = ""  # or a second run would not compile
    known = (*ON_ONE_CORE, *IN_PROCESSES, *ONCE, "size")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"by default all of: {', '.join(known)}"
    )
    parser.add_argument("--out", type=Path, default=Path("out/benchmarks"))
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--against", metavar="COMMIT", help="only compare with another commit")
    options = parser.parse_args()
    if options.against:
        print(json.dumps(processes.against(options.against, CORES, options.turns), indent=1))
        return
    if unknown := set(options.sections) - set(known):
        parser.error(f"unknown sections {sorted(unknown)}; choose from {', '.join(known)}")
    options.out.mkdir(parents=True, exist_ok=True)
    path, turns = options.out / "results.json", options.turns
    report = json.loads(path.read_text()) if path.exists() else {}
    report |= this_machine()
    report["versions"] |= {
        one.name: one.version for one in metadata.distributions() if one.name.lower() in RIVALS
    }

    for name in options.sections or known:
        if name in ON_ONE_CORE:
            report[name] = on_one_core(ON_ONE_CORE[name], name, turns)
        elif name in ONCE:
            report[name] = on_one_core(name, name)
        elif name in IN_PROCESSES:
            report[name] = getattr(processes, name)(CORES, turns)
        else:
            report[name] = {
                label: on_one_core("sections", name, turns, *size) for label, size in SIZES.items()
            }
        print(name, json.dumps(report.get(name)), flush=True)
        path.write_text(json.dumps(report, indent=1) + "\n")
    if "rivals" in report:
        chart(report["rivals"], options.out / "speed.png")


main()
