"""The `jaxbandit` command."""

import contextlib
import io
import os
import re
import sys
import warnings
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from .. import suite as benchmark_suite
from .._benchmark import jobs, measure
from .._benchmark import report as benchmark_report
from .._core import checks
from .._engine.metrics import Metrics
from .._results import export
from .._results.dims import CELL_DIMS
from .._study import stored
from .._study.grid import Grid
from .._study.plan import check_metric
from .._study.simulate import simulate
from .._study.tuning import tune
from .._study_files import catalogue
from .._study_files.study_file import StudyFile
from .._version import __version__
from ..plots._lines import LOG_AXES
from . import logs
from .report import FORMATS, write_report

app = typer.Typer(
    help="Simulate contextual bandits whose rewards arrive late.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Format = Annotated[str, typer.Option("--format", help="The plots' format: png, pdf or svg.")]
Log = Annotated[str, typer.Option(help="The logarithmic axes of a plot over time: x, y or xy.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"jaxbandit {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    # A Windows pipe's own encoding lacks Greek letters, and a study file has to be UTF-8.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    """Print an error of bad input as one line and exit, with no traceback."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(
            f"warning: {message}", file=sys.stderr
        )
        try:
            yield
        except (ValueError, TypeError, OSError, ImportError) as error:
            print(f"error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
            raise typer.Exit(1) from None


@app.command()
def run(
    study: Annotated[Path, typer.Argument(help="A TOML study file.")],
    out: Annotated[Path, typer.Option(help="The folder for blocks, the result, tables and plots.")],
    seeds: Annotated[str | None, typer.Option(help="A count, or A:B for seeds A to B - 1.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="The address of a Dask scheduler.")] = None,
    metric: Annotated[str | None, typer.Option(help="The variable to tabulate and plot.")] = None,
    log: Log = "",
    plot_format: Format = "png",
    backend: Annotated[str | None, typer.Option(help="auto, native or jax.")] = None,
    progress: Annotated[bool, typer.Option(help="Show a progress bar.")] = True,
) -> None:
    """Run a study, or resume it."""
    with _plain_errors(), contextlib.ExitStack() as stack:
        source = StudyFile(study)
        if source.float64:
            stack.enter_context(jax.enable_x64(True))
        arguments, metric = source.arguments(), metric or source.metric
        if seeds is not None:
            arguments["seeds"] = _seed_range(seeds)
        if backend is not None:
            arguments["backend"] = backend
        metrics = Metrics.of(
            arguments["record"], arguments["comparator"], arguments.get("trace", False)
        )
        untuned = source.arguments(tuning=False)
        check_metric(metric, metrics, lambda: Grid(*(untuned[dim] for dim in CELL_DIMS)))
        checks.one_of("log", log, LOG_AXES)
        checks.one_of("format", plot_format, FORMATS)
        runner: Any = tune if source.tunes else simulate
        executor = None if scheduler is None else stack.enter_context(_dask_client(scheduler))
        try:
            result = runner(**arguments, out=out, executor=executor, progress=progress)
        except KeyboardInterrupt:
            print(
                f"interrupted; finished blocks are in {out}, and the same command resumes",
                file=sys.stderr,
            )
            raise typer.Exit(130) from None
        write_report(result, out, metric, log=log, plot_format=plot_format)


@app.command()
def report(
    result: Annotated[Path, typer.Argument(help="A result file, or a study's folder.")],
    out: Annotated[
        Path | None, typer.Option(help="Where to write; by default, beside the result.")
    ] = None,
    metric: Annotated[str, typer.Option(help="The variable to tabulate and plot.")] = "regret",
    log: Log = "",
    at: Annotated[int | None, typer.Option(help="A checkpoint; by default, the horizon.")] = None,
    plot_format: Format = "png",
    csv: Annotated[Path | None, typer.Option(help="Also export every number as tidy CSV.")] = None,
) -> None:
    """Rebuild the tables and the plots from a stored result, finished or not."""
    with _plain_errors():
        checks.one_of("format", plot_format, FORMATS)
        checks.one_of("log", log, LOG_AXES)
        loaded = stored.load(result)
        folder = out or (result if result.is_dir() else result.parent)
        write_report(loaded, folder, metric, at, log, plot_format)
        if csv is not None:
            loaded.to_csv(csv)


@app.command()
def merge(
    shards: Annotated[list[Path], typer.Argument(help="Result files or study folders.")],
    out: Annotated[Path, typer.Option(help="A new folder, or a file that ends in .nc.")],
) -> None:
    """Join different seeds of one study, or different policies on the same seeds."""
    with _plain_errors():
        target = out if out.suffix == ".nc" else out / "result.nc"
        if (out / "plan.nc").exists() or target.resolve() in {
            (s / "result.nc" if s.is_dir() else s).resolve() for s in shards
        }:
            raise ValueError(f"{out} holds a shard or a study of its own; merge into a new place")
        result = stored.merge(shards)
        result.save(target)
        if target != out:
            write_report(result, out, "regret")


@app.command()
def benchmark(
    study: Annotated[
        Path | None, typer.Argument(help="A study file, in place of the standard jobs.")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Fewer jobs, rounds and seeds.")] = False,
    out: Annotated[Path, typer.Option(help="The folder for the table, chart and JSON.")] = Path(
        "benchmark"
    ),
) -> None:
    """Check that this machine's back ends and devices agree, and time them."""
    # This process and the one being timed share each GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with _plain_errors():
        if study is None:
            wanted = jobs.standard_jobs()
            wanted = {name: wanted[name] for name in (jobs.QUICK if quick else wanted)}
        else:
            source = StudyFile(study)
            with jax.enable_x64(source.float64):
                wanted = {study.stem: source.arguments(tuning=False) | {"float64": source.float64}}
        effort = measure.QUICK if quick else measure.FULL
        table = benchmark_report.run(wanted, effort, out, lambda line: print(line, file=sys.stderr))
        print(f"results.json, table.txt and rates.png are in {out}\n\n{table}", end="")


@app.command()
def suite(
    policy: Annotated[
        list[str] | None,
        typer.Argument(
            help="Yours, as file.py:Name, or a built-in kind. The name may also hold a list of "
            "candidates, or a dict of such lists. With none, only the baselines run."
        ),
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Fewer seeds.")] = False,
    out: Annotated[Path, typer.Option(help="The folder for blocks, scores and the figure.")] = Path(
        "suite"
    ),
    problem: Annotated[list[str] | None, typer.Option(help="Run only this; may repeat.")] = None,
    progress: Annotated[bool, typer.Option(help="Show a progress bar.")] = True,
) -> None:
    """Score a policy beside tuned baselines on the standard problems, or resume that."""
    with _plain_errors():
        families: dict[str, Any] = {}
        for reference in policy or ():
            found = catalogue.find("policy", reference, Path())
            found = found() if isinstance(found, type) else found
            own: Any = found if isinstance(found, dict) else {reference.rpartition(":")[2]: found}
            if twice := families.keys() & own.keys():
                raise ValueError(f"two policies are named {twice.pop()!r}; rename one")
            families |= own
        scores = benchmark_suite.run(
            families, quick=quick, out=out, problems=problem or None, progress=progress
        )
        played, skipped = scores[scores["skipped"] == ""], scores[scores["skipped"] != ""]
        print(export.to_text(played[["problem", "policy", "score", "ci_low", "ci_high"]]))
        for row in skipped.itertuples():
            print(f"{row.policy} skipped {row.problem}: {row.skipped}")
        print(f"scores.csv, scores.tex and scores.pdf are in {out}")


app.command()(_plain_errors()(logs.evaluate))


@app.command("list")
def list_components(
    name: Annotated[str | None, typer.Argument(help="A component, such as DUCB.")] = None,
) -> None:
    """Show every component with its parameters, or one component's help."""
    if name is not None:
        with _plain_errors():
            print(catalogue.explain(name))
        return
    for family in catalogue.FAMILIES:
        print(f"[{family}]")
        for call, purpose in catalogue.describe(family):
            print(f"  {call}\n      {purpose}")


@app.command()
def example(
    name: Annotated[str | None, typer.Argument(help="Omit it to list them.")] = None,
) -> None:
    """Print a bundled study file, to run or to start from."""
    folder = resources.files("jaxbandit") / "examples"
    studies = {
        item.name.removesuffix(".toml"): item.read_text("utf-8")
        for item in folder.iterdir()
        if item.name.endswith(".toml")
    }
    if name is None:
        for known, text in sorted(studies.items()):
            print(f"{known:<16}{text.splitlines()[0].removeprefix('# ')}")
        return
    with _plain_errors():
        checks.one_of("example", name, studies)
    print(studies[name], end="")


def _seed_range(text: str) -> range:
    if not (match := re.fullmatch(r"(?:(\d+):)?(\d+)", text)):
        raise ValueError(f"--seeds must be a count or A:B, such as 0:1024, not {text!r}")
    return range(int(match[1] or 0), int(match[2]))


def _dask_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ImportError(
            "--scheduler needs Dask; install jaxbandit with its 'dask' extra"
        ) from None
    return Client(address)
