"""A study's folder: its plan, its finished blocks, and its result.

A block is filed under a hash of everything that its numbers depend on. So a changed cell can never
find an old block, and two runs that write the same file write the same thing.

A block's arrays are:

- `header`: JSON bytes, with the format version, the cell's identity, the block's number, and any
  faults and warnings.
- `log`: `[seeds, checkpoints, columns]`, with a column for each variable or entry of a vector.
- `delays`: `[seeds, 4]`, with `max_pending`, `max_delay`, and the low and high words of
  `total_delay` in base 2³⁰.
- `final.NAME`: `[seeds]` or `[seeds, length]`, for `rounds`, each conclusion and each `Final`.
"""

import json
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr

from .._backends.digest import digest
from .._engine.faults import Report
from .._results import files
from .assembly import Assembly
from .blocks import Block
from .frame import differing_settings, stored_cells

_FINAL = "final."  # before the name of a per-run variable in a block's file
_WORDING = {
    "program": "traced program (code, constants, precision or library versions)",
    "compiler": "compiler (another version of jaxbandit, JAX, SciPy or llvmlite)",
}


def differences(old: xr.Dataset, new: xr.Dataset) -> Iterator[str]:
    """Describe how cells that have the same labels in two studies differ."""
    earlier = {cell.name: cell for cell in stored_cells(old).values()}
    for cell in stored_cells(new).values():
        before = earlier.get(cell.name, cell)
        if before.identity != cell.identity:
            changes = differing_settings(before.settings, cell.settings, cell.settings)
            parts = [
                _WORDING.get(part, part.replace("_", " "))
                for part, value in vars(cell.identity).items()
                if getattr(before.identity, part) != value
                and part not in ("env_program", "problem")  # see "program"
            ]
            yield f"{cell.name} differs in {', '.join(changes or parts)}"


class Folder:
    def __init__(self, path: files.StrPath) -> None:
        self.path = Path(path)
        self.plan_file, self.result_file = self.path / "plan.nc", self.path / "result.nc"
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"out must be a folder, but {self.path} is a file")

    def earlier_frame(self) -> xr.Dataset | None:
        """Read the plan of the last study begun here, unless it is missing or damaged."""
        try:
            return files.read_dataset(self.plan_file)
        except (FileNotFoundError, files.DamagedFileError):
            return None

    def begin(self, frame: xr.Dataset, earlier: xr.Dataset | None) -> None:
        if earlier is not None and (change := next(differences(earlier, frame), None)):
            message = (
                f"{self.path} holds other blocks, which are not used for changed cells: {change}"
            )
            warnings.warn(message, stacklevel=4)
        files.write_dataset(frame, self.plan_file)

    def _block_file(self, identity: str, number: int) -> Path:
        return self.path / "blocks" / digest(identity) / f"{number}.npz"

    def write(self, identity: str, number: int, block: Block) -> None:
        report = block.report
        errors = {x: report.round * (report.code == n) for n, x in enumerate(report.messages, 1)}
        trouble = [
            {text: np.int32(x).tolist() for text, x in kind.items() if x.any()}
            for kind in (errors, report.warnings)
        ]
        header = {
            "format_version": files.FORMAT_VERSION,
            "identity": identity,
            "block": number,
            "report": trouble,
        }
        with (
            files.replacing(self._block_file(identity, number)) as scratch,
            scratch.open("wb") as file,
        ):
            np.savez(
                file,
                header=np.frombuffer(json.dumps(header).encode(), np.uint8),
                log=block.curves,
                delays=block.delays,
                **{_FINAL + name: values for name, values in block.finals.items()},
            )

    def read(self, identity: str, number: int) -> Block | None:
        """Read a block; None if it is missing, misplaced or damaged, so that it is redone."""
        path = self._block_file(identity, number)
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                # NumPy stops short of the checksum if damage has made an array's shape smaller.
                if stored.zip.testzip() is not None:
                    return None
                header, log, delays = (
                    json.loads(stored["header"].tobytes()),
                    stored["log"],
                    stored["delays"],
                )
                named = (name for name in stored if name.startswith(_FINAL))
                finals = {name.removeprefix(_FINAL): stored[name] for name in named}
        except (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile):
            return None
        files.check_version(header.get("format_version"), path)
        if (header["identity"], header["block"]) != (identity, number):
            return None
        errors, warned = header["report"]  # for each message, its round in each seed, or 0
        rounds = np.array([[0] * len(delays), *errors.values()])
        code, warned = np.argmax(rounds != 0, axis=0), {x: np.array(warned[x]) for x in warned}
        report = Report(code, rounds[code, range(len(code))], warned, tuple(errors))
        return Block(log, delays, finals, report)

    def restore(self, assembly: Assembly) -> list[tuple[tuple[int, ...], int]]:
        """Add every stored block to `assembly`. Returns the cells and blocks that are missing."""
        missing, numbers = [], assembly.blocks
        for position, cell in assembly.cells.items():
            for number in numbers:
                if (block := self.read(cell.key, number)) is None:
                    missing.append((position, number))
                else:
                    assembly.add(position, number, block)
        return missing

    def load(self) -> xr.Dataset:
        """Open the result of the last study begun here, as far as it has come."""
        frame = self.earlier_frame()
        if frame is None:
            return files.read_dataset(self.result_file)
        try:
            result = files.read_dataset(self.result_file)
            if result.coords.equals(frame.coords):
                return result
        except FileNotFoundError:
            pass
        except files.DamagedFileError as error:
            warnings.warn(f"{error}; using the stored blocks instead", stacklevel=3)
        assembly = Assembly(frame)
        self.restore(assembly)
        return assembly.finish()
