"""Making room in a result's frame for what a study records."""

import collections
import math
from collections.abc import Collection, Sequence

import numpy as np
import xarray as xr

from .._engine.metrics import curves_width
from .._results.dims import index_dim
from . import sizing
from .frame import Identity


def with_records(frame: xr.Dataset, cells: Sequence[Identity]) -> xr.Dataset:
    """Add a dimension for each vector, as long as the longest of any cell."""
    logged, lengths = cells[0].variables, collections.defaultdict(set)
    for cell in cells:
        for name, length in (dict.fromkeys(logged, 0) | cell.vectors | cell.finals).items():
            lengths[name].add(length)
    names, longest = list(lengths), {name: max(one) for name, one in lengths.items() if any(one)}
    for name in longest:
        if 0 in lengths[name]:
            remedy = "trace them apart" if name == "action" else "use jnp.atleast_1d"
            raise ValueError(
                f"record: {name!r} is a vector in some cells and one number in others; {remedy}"
            )
    dims = {index_dim(name): np.arange(length) for name, length in longest.items()}
    refuse_clashes([*names, *dims], frame.coords)
    refuse_clashes(names, dims)
    if not dims:
        return frame
    width = curves_width(logged, longest)
    sizing.require_fit(
        math.prod(frame.sizes.values()) * width * np.dtype(frame.attrs["precision"]).itemsize,
        sizing.host_room(),
        f"the result ({width:,} numbers at each checkpoint)",
        "record shorter vectors, or lower checkpoints, seeds or cells",
    )
    return frame.assign_coords(dims)


def refuse_clashes(names: Collection[object], coordinates: Collection[object]) -> None:
    for name in names:
        if name in coordinates:
            raise ValueError(f"record: {name!r} is taken by a coordinate of the result; rename it")
