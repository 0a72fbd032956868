"""Telling a file's format by its content, and reading each with its own library."""

import contextlib
import io
import itertools
import math
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from .._core import checks
from .table import MAX_ENTRIES

_SIGNATURES = {
    "Parquet": rb"PAR1\x15",
    "Excel": rb"(?s)PK\x03\x04.*xl/workbook|\xd0\xcf\x11\xe0",
    "Stata": rb"<stata_dta>|[f-s][\x01\x02]\x01\x00",
    "SAS": rb"\0{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
}
_NUMBER = r"[-+]?[\d.]+([eE][-+]?\d+)?"
_LIBSVM_LINE = re.compile(rf"{_NUMBER}(,{_NUMBER})*(\s+(\d+|qid):({_NUMBER}|nan|-?inf))*")
# Each start differs from a row of cells that are separated by bars.
VOWPAL_WABBIT = re.compile(
    rf"""shared\s+\|(\w|\s*[^|\s]+[=:\s][^|\s])  # the features that all actions share
    |(?!\d?\d:[0-5]\d:[0-5]\d)\w+:{_NUMBER}:{_NUMBER}\s[^|]*\|  # action:cost:probability
    |({_NUMBER}[ ]+)+('\S*[ ]*)?\|\w+[ ]+[^|\s]  # a label, a namespace and a feature
    |({_NUMBER}[ ]+)*('\S*[ ]*)?\|[^|]*[ ][a-z_]\w*:{_NUMBER}(\s|$)  # a feature with its value
    """,
    re.VERBOSE | re.IGNORECASE,
)


def recognise_binary(content: bytes) -> str | None:
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, content)), None)


def recognise_text(lines: list[str]) -> str | None:
    """Name the format of some lines, or return None for delimited text."""
    head = list(itertools.islice((x for x in lines if x.strip()[:1] not in ("", "%")), 100))
    if head and re.match(r"\s*@relation\s", head[0], re.IGNORECASE):
        return "ARFF"
    if re.match(r'(.*\n)?\s*\[?\s*\{\s*"', "".join(head[:3])):  # a stray first line is then named
        return "JSON Lines"
    head = _without_comments(head)
    entries = [line.split()[1:] for line in head if _LIBSVM_LINE.fullmatch(line)]
    # Times of day and a lone column of ratios are also written as 12:30, and stay text.
    text = r"\d?\d:[0-5]\d" if any(line[1:] for line in entries) else r"\d+:\d+"
    sparse = not all(re.fullmatch(text, entry) for line in entries for entry in line)
    return "LIBSVM" if sparse and len(entries) > len(head) / 2 else None


def _without_comments(lines: list[str]) -> list[str]:
    return [data for line in lines if (data := line.partition("#")[0].strip())]


@contextlib.contextmanager
def named_errors(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a library raises into an error that names the file and its format."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"to read {kind}, install jaxbandit with its 'formats' extra") from error
    except Exception as error:
        raise ValueError(f"{path} cannot be read as {kind}: {error}") from None


def read_sheet(content: bytes, sheet: str | None, decimal: str) -> list[list[str]]:
    """Return a worksheet's cells as a CSV file would hold them, but unrounded."""
    with warnings.catch_warnings(action="ignore"), pd.ExcelFile(io.BytesIO(content)) as book:
        if sheet is not None:
            checks.one_of("sheet", sheet, book.sheet_names)
        sheets = book.parse(sheet and [sheet], header=None, dtype=object, na_filter=False)
    if len(filled := [name for name, cells in sheets.items() if cells.size]) > 1:
        raise ValueError(f"it has the sheets {filled}; name one in sheet=")
    return [
        [str(x).replace(".", decimal) if isinstance(x, float) else str(x) for x in row]
        for name in filled
        for row in sheets[name].to_numpy()
    ]


def read_binary(kind: str, content: bytes, encoding: str) -> pd.DataFrame:
    file = io.BytesIO(content)
    if kind == "Parquet":
        return pd.read_parquet(file, engine="pyarrow")
    if kind == "SAS":
        return pd.read_sas(file, format="sas7bdat", encoding=encoding)
    if kind == "Stata":  # a measurement with a label for 99 is no category, so types are inferred
        frame = pd.read_stata(file)
        return frame.astype(dict.fromkeys(frame.select_dtypes("category"), object))
    if content.count(b"HEADER RECORD*******MEMBER") > 1:
        raise ValueError("it holds several data sets; export one")
    with pd.read_sas(file, format="xport", encoding=encoding, iterator=True) as reader:
        # pandas takes blank text in the last rows for padding, and reads 0 as 16⁻⁶⁵.
        reader.nobs = math.ceil(len(content[file.tell() :].rstrip(b" ")) / reader.record_length)
        return reader.read().replace(16.0**-65, 0.0)


def read_arff(lines: list[str]) -> pd.DataFrame:
    import arff

    # The library cuts the fraction off an "integer", which the format defines as any number.
    integer = re.compile(r"^(\s*@attribute\s.*\s)integer\s*$", re.IGNORECASE)
    # It also needs a space after each keyword, where many published files have a tab.
    keyword = re.compile(r"^\s*(@\w+)\t")
    stored = arff.load(keyword.sub(r"\1 ", integer.sub(r"\1numeric", line)) for line in lines)
    types = {
        name: "category" if isinstance(kind, list) else object if kind == "STRING" else float
        for name, kind in stored["attributes"]
    }
    return pd.DataFrame(stored["data"], columns=list(types), dtype=object).astype(types)


def read_libsvm(lines: list[str]) -> pd.DataFrame:
    """Return the label, then each feature under its number in the file."""
    from sklearn.datasets import load_svmlight_file

    labels = [line.split()[0] for line in _without_comments(lines)]
    if several := next((label for label in labels if "," in label), None):
        raise ValueError(
            f"it is multi-label LIBSVM, with labels such as {several!r}; keep one class in each row"
        )
    features, _ = load_svmlight_file(io.BytesIO("\n".join(lines).encode()), zero_based=True)
    rows, columns = features.shape
    if rows * columns > MAX_ENTRIES:
        raise ValueError(f"it holds {rows:,} by {columns:,} numbers; the limit is {MAX_ENTRIES:,}")
    first = int(0 not in features.indices)
    frame = pd.DataFrame(features[:, first:].toarray(), columns=map(str, range(first, columns)))
    frame.insert(0, "label", labels)  # as written, so that 1.1 and 1.10 can be told apart
    return frame
