import csv
import json
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from jaxbandit import delays, envs
from jaxbandit._tables.table import Table

ROWS = [
    [f"{i * 7 % 11}.5", ["red", "blue", "?"][i % 3], str(i * i % 17), ["yes", "no"][i % 2]]
    for i in range(30)
]
HEADER = ["weight", "colour", "count", "bought"]


def text(rows=ROWS, header=HEADER, sep=","):
    return "".join(sep.join(row) + "\n" for row in [*([header] if header else []), *rows])


def edited(row, column, value):
    rows = [list(one) for one in ROWS]
    rows[row - 1][column] = value
    return text(rows)


def with_column(name, value):
    return text([[value(i), *row] for i, row in enumerate(ROWS)], [name, *HEADER])


@pytest.fixture
def read(tmp_path):
    def read(content, label="bought", **options):
        (tmp_path / "data.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return envs.Classification.from_csv(tmp_path / "data.csv", label, **options)

    return read


SAME = {
    "byte-order mark": ("\ufeff" + text([row[::-1] for row in ROWS], HEADER[::-1]), None),
    "crlf": (text().replace("\n", "\r\n"), {}),
    "blank rows": ("\n" + text().replace("no\n", "no\n\n,,,\n"), {}),
    "trailing commas": (text().replace("\n", ",\n"), {}),
    "spaces and case": (text(header=["Weight ", "COLOUR", "count", " Bought "], sep=" , "), {}),
    "quotes": (text([[f'"{cell}"' for cell in row] for row in ROWS]), {}),
    "semicolons": (text(sep=";").replace(".", ","), {"sep": ";", "decimal": ","}),
    **{f"separated by {sep!r}": (text(sep=sep), {}) for sep in (";", "\t", "|", " | ", ",\t")},
    "Excel's first line": ("\ufeffsep=;\r\n" + text(sep=";"), {}),
    "the same, quoted": ('"sep=:"\n' + text(sep=":"), {}),
    "the same, over a title": ("sep=,\nSales\n" + text(), {"skip_rows": 2}),
    "decimal commas": (text(sep=";").replace(".", ","), {"decimal": ","}),
    "a comma in a name": (text(header=["weight, kg", *HEADER[1:]], sep=";"), {}),
    "a semicolon in a name": (text(header=["weight; kg", *HEADER[1:]]), {}),
    "quotes and tabs": (text([[f'"{cell}"' for cell in row] for row in ROWS], sep="\t"), {}),
    "title over bars": ("Sales, 2020\r\n" + text(sep="|").replace("\n", "\r\n"), {"skip_rows": 1}),
    "json lines": ("\n".join(json.dumps(dict(zip(HEADER, row, strict=True))) for row in ROWS), {}),
    "title": ("Sales, 2020\n" + text(), {"skip_rows": 1}),
    "no header": (text(header=None, sep="   "), {"label": -1, "header": False, "sep": " "}),
    "utf-16": (text().encode("utf-16"), {"encoding": "utf-16"}),
    "accents in two forms": (text().replace("red", "re\u0301d", 1).replace("red", "réd"), {}),
    "mark before a quoted comma": ("\ufeff" + text(header=['"weight, kg"', *HEADER[1:]]), {}),
    "accents in a name": (text(header=[*HEADER[:3], "achete\u0301"]), {"label": "acheté"}),
    "ignored index": (with_column("", lambda i: str(3 * i)), {"ignore": [""]}),
    "two levels of index": (with_column(",", lambda i: f"{i // 5},{i % 5}"), {"ignore": ""}),
    "ignored id": (with_column("id", str), {"ignore": ["ID"]}),
    "dropped row": (
        text([*ROWS, ["1", "red", "", "yes"], ["1", "red", "2", "NA"]]),
        {"missing": "drop"},
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_files_as_people_save_them(read, name):
    content, options = SAME[name]
    clean, found = read(text()), read(content, **options or {})
    assert clean.features.shape == (30, 6)
    columns = [4, 1, 2, 3, 0, 5] if options is None else slice(None)
    np.testing.assert_allclose(found.features[:, columns], clean.features)
    np.testing.assert_array_equal(found.labels, clean.labels)


REFUSED = {
    r"'weight', data row 5: 'heavy' is not a finite number": (edited(5, 0, "heavy"), {}),
    r"'count', data row 2: '1,200'": (edited(2, 2, '"1,200"'), {}),
    r"data row 9: '' is a missing label": (edited(9, 3, ""), {}),
    r"data row 4: '\?' is a missing number": (edited(4, 2, "?"), {}),
    r"data row 3: 'Yes' differs from 'yes'": (edited(3, 3, "Yes"), {}),
    r"'user', data row 1.*looks like an ID": (with_column("user", lambda i: f"u{i}"), {}),
    r"'row', data row 1.*looks like an ID": (with_column("row", str), {}),
    r"'0,5' is not a finite number with decimal='.'": (
        text(sep=";").replace(".", ","),
        {"sep": ";"},
    ),
    r"'0.5' is not a finite number with decimal=','": (text(sep=";"), {"sep": ";", "decimal": ","}),
    "only one column was read": (text(sep=":"), {}),
    "'0,5' is not a finite number": (
        text(header=None, sep=";").replace(".", ","),
        {"label": -1, "header": False},
    ),
    "line 2.*skip_rows=": ("Sales\n" + text(), {}),
    "unknown column 'bought'.*skip_rows=": ("Sales,,,\n" + text(), {}),
    "did you mean 'bought'": (text(), {"label": "bougth"}),
    "data row 31 has too few cells": (text() + "1,red\n", {}),
    "2 columns are named": (text(header=["a", "b", "bought", "bought"]), {}),
    "set header=False": (text(header=None), {"label": 3}),
    "looks like a header": (
        text([row[1::2] for row in ROWS], HEADER[1::2]),
        {"label": 1, "header": False},
    ),
    "set encoding=": (text().replace("red", "röd").encode("cp1252"), {}),
    r"'yes\.' differs from 'yes'": (edited(3, 3, "yes."), {}),
    "is empty": ("", {}),
    "saved index.*list '' in ignore=": (with_column("", lambda i: str(3 * i)), {}),
    "list 'Unnamed: 0' in ignore=": (with_column("Unnamed: 0", lambda i: str(3 * i)), {}),
    "'index', data row 1.*looks like an ID": (with_column("index", lambda i: str(3 * i)), {}),
    "'1.10' is the same number as the label '1.1'": ("x,bought\n1,1.1\n2,1.10\n3,2\n", {}),
    "'007' is the same number as the label '7'": ("x,bought\n1,7\n2,007\n3,2\n", {}),
    "line 4 has a stray or unclosed quote": (edited(3, 1, '"red'), {}),
    "is not utf-8 text": (text().encode("utf-16"), {}),
    r"evenly at each of \[',', '\|'\]; name the separator": ("a|b,bought\nx|y,1\nx|z,0\n", {}),
    "leave out sheet=": (text(), {"sheet": "rows"}),
    "unknown encoding 'ansi-1'": (text(), {"encoding": "ansi-1"}),
    "no data rows": (text([]), {}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_ambiguous_is_refused_with_its_cause(read, message):
    content, options = REFUSED[message]
    with pytest.raises(ValueError, match=message):
        read(content, **options)


def test_a_blank_column_keeps_its_position(read):
    found = read(text([[row[0], "", row[3], row[1]] for row in ROWS], None), 2, header=False)
    assert found.classes == ["no", "yes"]


def test_a_column_can_be_declared_categorical(read):
    assert read(edited(5, 0, "heavy"), categorical="weight").features.shape == (30, 12 + 3 + 1 + 1)


def test_measured_delays_from_a_file(tmp_path):
    path = tmp_path / "delays.csv"
    path.write_text("Seconds;n\n90,0;1\n-3;5\n30;3\n")
    options = {"sep": ";", "decimal": ",", "weights": "n", "time_per_round": 30}
    with pytest.raises(ValueError, match=r"data row 2: '-3' is a negative or missing delay"):
        delays.Empirical.from_csv(path, "seconds", **options)
    assert delays.Empirical.from_csv(path, "seconds", invalid="drop", **options).mean == 1.5
    assert delays.Empirical.from_csv(
        path, "seconds", invalid="zero", **options
    ).mean == pytest.approx(6 / 9)
    with pytest.raises(ValueError, match="'90,0' is not a number"):
        delays.Empirical.from_csv(path, "seconds", sep=";", invalid="drop")


def test_a_row_of_totals_is_not_taken_for_a_delay(tmp_path):
    path = tmp_path / "delays.csv"
    path.write_text("shop,days,n\na,2,3\nb,6,1\nTotal,8,4\n")
    with pytest.raises(ValueError, match="data row 3: 'Total' starts a row of totals"):
        delays.Empirical.from_csv(path, "days", weights="n")
    path.write_text("shop,days,n\nTotal,2,3\nb,6,1\nTotal,8,4\n")  # here it is a shop's name
    assert delays.Empirical.from_csv(path, "days", weights="n").mean == 5.5


def test_labels_that_are_one_number(read):
    assert read("x,bought\n1,1\n2,+1\n3,1.0\n4,-1\n").labels.tolist() == [1, 1, 1, 0]
    apart = read("x,bought\n1,1.1\n2,1.10\n3,2\n", categorical="bought")
    assert apart.classes == ["1.1", "1.10", "2"]


@pytest.mark.parametrize(
    "content",
    [
        "shop,days\na,1\nb,3\nTotal:,4\n",
        "shop,days\na,1\nb,3\n** GRAND TOTAL **,9\n",
        "shop,days\na,1\nb,3\nTotal (2 shops),4\n",
        "shop,days\na,1\nb,3\nAll,4\n",
        "shop,days\na,1\nb,4\nAverage,2.5\n",
        "shop,days\na,1\nb,3\nTOTAL,4\nAverage,2\n",
        "shop,days\na,1\nb,3\nAverage,2\nAll,4\n",
        "shop,days\na,1\nb,3\nTOTAL,4\nMax,3\nCount,2\n",
        "shop,days\nAverage,2\nTotal,4\na,1\nb,3\n",
        "shop,days\nTotal,4\na,1\nb,3\n",
        "days,shop\n1,a\n3,b\n4,Total\n",
        "days\n" + "1\n3\n" * 10 + "40\n",
    ],
)
def test_totals_however_they_are_marked(tmp_path, content):
    (tmp_path / "delays.csv").write_text(content)
    with pytest.raises(ValueError, match="row of totals"):
        delays.Empirical.from_csv(tmp_path / "delays.csv", "days")


@pytest.mark.parametrize("last", ["average,2", "Total Energies,9", "c,4"])
def test_a_row_that_only_resembles_totals_is_kept(tmp_path, last):
    (tmp_path / "delays.csv").write_text(f"shop,days\na,2\nb,2\n{last}\n")
    assert len(delays.Empirical.from_csv(tmp_path / "delays.csv", "days").values) == 3


def test_totals_in_a_frame():
    frame = pd.DataFrame({"x": [1.5, 2, 4], "y": [0, 1, 1]})
    frame.loc["Total"] = frame.sum()
    for build in (
        lambda: envs.Classification.from_frame(frame, "y"),
        lambda: envs.Classification.from_frame(frame.reset_index(), "y"),
        lambda: envs.Classification(frame[["x"]], frame["y"]),
        lambda: delays.Empirical(frame["x"]),
    ):
        with pytest.raises(ValueError, match="data row 4: 'Total' starts a row of totals"):
            build()


MINUTES = np.array([30, 90, "NaT"], "timedelta64[m]")


@pytest.mark.parametrize(
    ("values", "time_per_round"),
    [
        (MINUTES, np.timedelta64(15, "m")),
        (pd.Series(MINUTES), pd.Timedelta("15min")),
        ([timedelta(hours=0.5), timedelta(hours=1.5)], timedelta(seconds=900)),
        (list(MINUTES), "15min"),
    ],
)
def test_durations_as_delays(values, time_per_round):
    law = delays.Empirical(values, time_per_round=time_per_round, invalid="drop")
    assert (law.mean, law.largest) == (4, 6)


def test_durations_and_numbers_do_not_mix():
    for values, options in [(MINUTES, {}), ([30, 90], {"time_per_round": timedelta(1)})]:
        with pytest.raises(TypeError, match="both be numbers, or both durations"):
            delays.Empirical(values, **options)
    with pytest.raises(ValueError, match="a number and a unit"):
        delays.Empirical(MINUTES, time_per_round="900")
    with pytest.raises(TypeError, match="values are dates"):
        delays.Empirical(np.datetime64("2020-01-01") + MINUTES)


def test_durations_from_a_file(tmp_path):
    path = tmp_path / "delays.csv"
    path.write_text("wait,n\n00:30:00,1\n1 days 01:30:00,2\n,3\n")
    assert delays.Empirical.from_csv(path, "wait", time_per_round="1h", invalid="drop").mean == 13
    with pytest.raises(ValueError, match="'1' is not a duration"):
        delays.Empirical.from_csv(path, "n", time_per_round="1h")


@pytest.mark.parametrize("other", ["1", "", "?", "1_000", "１２", "1\x005", "1e 5"])
def test_a_number_is_read_exactly_whatever_else_its_column_holds(other):
    values = np.random.default_rng(0).lognormal(0, 9, 200).tolist()
    column = [*map(repr, values), "1", other]
    found = Table.of_frame(pd.DataFrame({"x": column})).numbers(0)
    np.testing.assert_array_equal(found, [*values, 1, 1 if other == "1" else np.nan])


@pytest.mark.parametrize("sep", ";\t")
def test_a_decimal_comma_is_not_taken_for_the_separator(tmp_path, sep):
    (path := tmp_path / "delays.csv").write_text(f"1,5{sep}7\n2,5{sep}8\n")
    assert delays.Empirical.from_csv(path, 0, header=False, decimal=",").mean == 2
    with pytest.raises(ValueError, match="'1,5' is not a number"):
        delays.Empirical.from_csv(path, 0, header=False)


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("sep", ",;\t|")
def test_cells_may_hold_the_other_separators(tmp_path, sep, header):
    for cells in (
        ['a, "b"; c', "d|e"],
        ["x;'y';z", "x;'w';z"],
        ['1|"2"|3', "a\tb,c"],
        ["a, b", "c, d"],
    ):
        rows = [["note", "days", "more"]] * header + [
            [cells[i % 2], i, cells[0]] for i in range(12)
        ]
        with (path := tmp_path / "delays.csv").open("w", newline="") as file:
            csv.writer(file, delimiter=sep).writerows(rows)
        try:
            law = delays.Empirical.from_csv(path, "days" if header else 1, header)
        except ValueError as error:  # with no names, two separators may fit
            assert not header, error  # noqa: PT017
            assert "name the separator" in str(error)  # noqa: PT017
        else:
            assert law.values.tolist() == list(range(12))


def test_dropping_many_rows_or_a_class_names_the_column_with_the_gaps():
    frame = pd.DataFrame({"x": np.arange(90) % 7, "y": np.arange(90) % 3})
    for gaps, loss in (
        (frame.index >= 9, "keeps 9 of 90 rows; column 'x' has 81 gaps"),
        (frame.y == 2, r"keeps 60 of 90 rows, and none of the classes \['2'\]; column 'x' has 30"),
    ):
        with pytest.warns(UserWarning, match=loss):
            env = envs.Classification.from_frame(
                frame.assign(x=frame.x.mask(gaps)), "y", missing="drop"
            )
        assert env.labels.tolist() == frame.y[~gaps].tolist()
    with pytest.raises(ValueError, match="column 'x' has 60 gaps"):
        envs.Classification.from_frame(
            frame.assign(x=frame.x.mask(frame.y > 0)), "y", missing="drop"
        )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("length", "hours"), [("7d", 168), ("1w", 168), ("1d 12H", 36), ("90MIN", 1.5)]
)
def test_a_unit_that_pandas_deprecates_is_read_without_a_warning(length, hours):
    assert delays.Empirical([timedelta(hours=hours)], time_per_round=length).mean == 1
