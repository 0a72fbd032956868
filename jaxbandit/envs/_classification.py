"""A labelled data set as a bandit problem."""

import dataclasses
import json
import os
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from .._core import checks
from .._core.context import Context
from .._core.protocols import Drawn, Environment
from .._core.values import UNIT_INTERVAL, State
from .._numerics import draws
from .._tables.encoding import Encoded, from_arrays, from_table
from .._tables.reading import read_table
from .._tables.table import Column
from .._tables.totals import checked_frame
from ._payoffs import payoff_table
from ._rewards import noise_shape


class Classification(Environment):
    """Each class is an arm, which earns 1 if it is the row's label and 0 if not.

    Categories are one-hot and numbers standardised. A constant is added, and each row scaled to
    unit length. Each seed draws rows with replacement; a context's index is its row.

    Args:
        features: a `[rows, columns]` array or a DataFrame.
        labels: `[rows]` numbers or text.
        payoffs: `[classes, arms]` rewards in place of 1 and 0, for any number of arms. The rows
            follow the sorted `classes`, or are a dict by class. An entry is a number, or a list of
            equally likely ones, as for poisonous mushrooms in `[[5, 0], [[5, -35], 0]]`.
        encode: False takes a table of numbers just as it is, as a model for images needs.

    Examples:
        >>> import pandas as pd
        >>> from jaxbandit import envs
        >>> visits = pd.DataFrame({"age": [31, 45, 27], "bought": ["yes", "no", "no"]})
        >>> envs.Classification.from_frame(visits, label="bought").classes
        ['no', 'yes']
    """

    features: Any
    labels: Any
    payoffs: Any = dataclasses.field(default=None, kw_only=True)
    encode: bool = dataclasses.field(default=True, kw_only=True)
    _classes: str = dataclasses.field(default="[]", init=False)  # as JSON, since it is static

    def __post_init__(self) -> None:
        self._fill(from_arrays(self.features, self.labels, self.encode), self.payoffs, self.encode)

    def _fill(self, data: Encoded, payoffs: Any, encode: bool) -> Self:
        self._set("encode", encode)
        self._set("features", data.covariates)
        self._set("labels", data.labels)
        self._set("_classes", json.dumps(data.classes))
        self._set("payoffs", None if payoffs is None else payoff_table(payoffs, self.classes))
        self.validate()
        return self

    @property
    def classes(self) -> list[str]:
        """The label that each arm stands for, or each row of `payoffs`."""
        return json.loads(self._classes)

    @property
    def reward_range(self) -> tuple[float, float] | None:
        if self.payoffs is None:
            return UNIT_INTERVAL
        if checks.is_traced(self.payoffs):
            return None
        return float(np.min(self.payoffs)), float(np.max(self.payoffs))

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        label: Column,
        *,
        ignore: Sequence[Column] = (),
        categorical: Sequence[Column] = (),
        numeric: Sequence[Column] = (),
        missing: str = "refuse",
        payoffs: Any = None,
        encode: bool = True,
    ) -> Self:
        """Build the environment from a DataFrame.

        Args:
            frame: a row for each example.
            label, ignore, categorical, numeric, missing, payoffs, encode: as in `from_csv`.
        """
        table = checked_frame(frame)
        return object.__new__(cls)._fill(
            from_table(table, label, ignore, categorical, numeric, missing, encode), payoffs, encode
        )

    @classmethod
    def from_csv(
        cls,
        path: str | os.PathLike[str],
        label: Column,
        header: bool = True,
        *,
        sep: str | None = None,
        decimal: str = ".",
        skip_rows: int = 0,
        encoding: str = "utf-8",
        sheet: str | None = None,
        ignore: Sequence[Column] = (),
        categorical: Sequence[Column] = (),
        numeric: Sequence[Column] = (),
        missing: str = "refuse",
        payoffs: Any = None,
        encode: bool = True,
    ) -> Self:
        """Read a CSV, JSON Lines, Excel, Parquet, Stata, SAS, ARFF or LIBSVM file.

        A column is given by its name, or by position with `header=False`. Formats are told by
        their content, and all but CSV and Excel take either. A LIBSVM file's label is "label".

        Args:
            path: the file.
            label: the column of classes.
            header: whether the first row names the columns.
            sep: the separator, if not a comma, semicolon, tab or bar. " " is any run of blanks.
            decimal, encoding: how the file is written.
            skip_rows: lines to skip at the top, such as a title.
            sheet: the name of a workbook's sheet, if it has several.
            ignore: columns to leave out.
            categorical, numeric: columns whose type is not to be inferred.
            missing: "refuse" or "drop" rows that lack a label or a number. A missing category is a
                category of its own. A warning says if a tenth of the rows, or a class, is dropped.
            payoffs, encode: as in `Classification`.
        """
        table = read_table(path, header, sep, decimal, skip_rows, encoding, sheet)
        return object.__new__(cls)._fill(
            from_table(table, label, ignore, categorical, numeric, missing, encode), payoffs, encode
        )

    def draw(self, state: State, key: Array, t: Array) -> Drawn:
        row = draws.integer(key, len(self.labels))
        label = jnp.asarray(self.labels)[row]
        if self.payoffs is None:
            means = rewards = jax.nn.one_hot(label, len(self.classes))
        else:
            outcomes = jnp.asarray(self.payoffs)[label]
            means = jnp.mean(outcomes, axis=1)
            luck = draws.integer(key, outcomes.shape[1], noise_shape(len(means)), stream=1)
            rewards = outcomes[jnp.arange(len(means)) if luck.ndim else slice(None), luck]
        context = Context(covariates=jnp.asarray(self.features)[row], index=row, arms=len(means))
        return context, means, rewards
