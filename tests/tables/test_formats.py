import bz2
import gzip
import io
import json
import math
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import jaxbandit as jb
from jaxbandit import delays, envs
from jaxbandit._study_files.study_file import StudyFile

from ..logs.small import DELAYED, by_hand, read
from ..small import STUDY_FILE

NUMBERS = np.array([[0.25, 1.5, 0], [0, 2, -1], [3, 0, 0.5], [0, 0, 0]])
LIBSVM = "+1 1:0.25 2:1.5\n-1 2:2 3:-1 # a remark\n+1 1:3 3:5e-1 \n-1\n"
ARFF_HEADER = """% Title: four rows, of three numbers
@RELATION\tfour

@ATTRIBUTE 'first one'\tREAL
@attribute b integer
@attribute c numeric
@attribute label {no, 'yes, é'}
@data
"""
ARFF = ARFF_HEADER + "0.25,1.5,0,'yes, é'\n0,2,-1,no\n3,0,.5,'yes, é'\n0,0,0,no\n%\n%\n"
SPARSE = ARFF_HEADER + "{0 0.25,1 1.5,3 'yes, é'}\n{1 2,2 -1}\n{0 3,2 .5,3 'yes, é'}\n{0 0}\n"
FRAME = pd.DataFrame(NUMBERS, columns=list("abc")).assign(label=["yes", "no"] * 2)


def written(save):
    save(file := io.BytesIO())
    return file.getvalue()


def zipped(files):
    def save(file):
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)

    return written(save)


def workbook(**sheets):
    book = openpyxl.Workbook()  # its first sheet stays empty
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(list(row))
    return written(book.save)


def transport(frame):
    """A SAS transport file of version 5, with eight bytes for each cell."""

    def header(name, digits=""):
        return f"HEADER RECORD*******{name:8}HEADER RECORD!!!!!!!{digits:0<30}  ".encode()

    def cell(x):
        if isinstance(x, str) or not x:
            return x.ljust(8).encode() if isinstance(x, str) else bytes(8)
        power = math.floor(math.log2(abs(x)) / 4) + 1  # IBM's hexadecimal floating point
        return bytes([(x < 0) * 128 + 64 + power]) + int(abs(x) * 16 ** (14 - power)).to_bytes(7)

    def cards(content):
        return content + b" " * (-len(content) % 80)

    def field(at, name):
        numbers = 1 if frame[name].dtype.kind == "f" else 2, 0, 8, at + 1
        start = b"".join(x.to_bytes(2) for x in numbers) + name.ljust(56).encode()
        return start + bytes(20) + (8 * at).to_bytes(4) + bytes(52)

    date = b"01JAN26:00:00:00"
    return b"".join([
        header("LIBRARY"), b"SAS     SAS     SASLIB  9.4".ljust(64) + date, cards(date),
        header("MEMBER", "000000000000000001600000000140"), header("DSCRPTR"),
        b"SAS     ROWS    SASDATA 9.4".ljust(64) + date, cards(date),
        header("NAMESTR", f"{frame.shape[1]:010}"),
        cards(b"".join(field(*column) for column in enumerate(frame))), header("OBS"),
        cards(b"".join(map(cell, frame.to_numpy(object).flat))),
    ])  # fmt: skip


FILES = {
    "table.xlsx": workbook(rows=[FRAME.columns, *FRAME.to_numpy()]),
    "old.dta": written(lambda file: FRAME.to_stata(file, write_index=False, version=114)),
    "new.dta": written(lambda file: FRAME.to_stata(file, write_index=False, version=118)),
    "table.xpt.gz": gzip.compress(transport(FRAME)),
    "table.sas7bdat.gz": Path(__file__).with_name("table.sas7bdat.gz").read_bytes(),  # by ReadStat
    "mac.zip": zipped(
        {"data/": "", "data/a9a": LIBSVM, "data/.DS_Store": "?", "__MACOSX/data/._a9a": "?"}
    ),
    "a9a": LIBSVM.encode(),
    "windows.txt": ("\ufeff" + LIBSVM.replace("\n", "\r\n")).encode(),
    "scaled.bz2": bz2.compress(LIBSVM.encode()),
    "dense.arff": ARFF.encode(),
    "sparse.arff": SPARSE.encode(),
    "table.parquet": pd.DataFrame(NUMBERS, [7, 2, 9, 4], list("abc"))
    .assign(label=[True, False] * 2)
    .to_parquet(),
}


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def environment(write, keys):
    study = write("study.toml", STUDY_FILE.replace('kind = "GLM"\ndim = 3\narms = 4', keys))
    return StudyFile(study).arguments()["env"][0].entry


@pytest.mark.parametrize("name", FILES)
def test_published_formats(write, name):
    rows = np.c_[(NUMBERS - NUMBERS.mean(0)) / NUMBERS.std(0), np.ones(4)]
    for env in (
        envs.Classification.from_csv(write(name, FILES[name]), "label"),
        environment(write, f'kind = "Classification"\npath = "{name}"\nlabel = "label"'),
    ):
        np.testing.assert_allclose(env.features, rows / np.linalg.norm(rows, axis=1)[:, None])
        assert env.labels.tolist() == [1, 0, 1, 0]


def test_libsvm_described_as_text_is_not_made_categories(write):
    path = write("rows", "2 1:0.25 2:1.5\n1 1:0.5 2:1.5\n2 1:0.75 2:1.5\n")
    env = envs.Classification.from_csv(path, 0, header=False, sep=" ")
    assert np.sign(env.features).tolist() == [[-1, 0, 1], [0, 0, 1], [1, 0, 1]]


@pytest.mark.parametrize("content", ["1 09:30 17:00\n0 10:15 17:00\n", "1 16:9\n0 4:3\n"])
def test_times_and_ratios_are_not_libsvm(write, content):
    env = envs.Classification.from_csv(write("rows", content), 0, header=False, sep=" ")
    assert env.features.shape == (2, 2 + content.count(":") // 2)


def test_arff_keeps_its_declared_types_and_can_still_be_read_as_csv(write):
    content = "@relation r\n@attribute a {1,2,3}\n@attribute y {p,q}\n@data\n1,p\n2,q\n3,p\n"
    path = write("rows.arff", content)
    assert envs.Classification.from_csv(path, -1).features.shape == (3, 3 + 1)
    assert envs.Classification.from_csv(path, -1, False, skip_rows=4).features.shape == (3, 1 + 1)
    with pytest.raises(ValueError, match="leave out skip_rows=, since it is ARFF"):
        envs.Classification.from_csv(write("rows.arff", content + "%\n"), -1, False, skip_rows=4)


def test_durations_in_parquet(write):
    path = write("delays", pd.DataFrame({"wait": pd.to_timedelta([0.5, 1.5], "s")}).to_parquet())
    assert delays.Empirical.from_csv(path, "wait", time_per_round="250ms").mean == 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FILES["table.parquet"][:-20], "cannot be read as Parquet"),
        (ARFF.replace("-1,no", "-1,maybe"), "cannot be read as ARFF.*maybe.*line 10"),
        (ARFF.replace("0,2,", "?,2,"), "'first one', data row 2.*missing number"),
        (LIBSVM.replace("2:2", "4:2"), "cannot be read as LIBSVM.*sorted"),
        (LIBSVM.replace("3:-1", "999999999:1"), "the limit is"),
        (FILES["table.xlsx"][:-30], "cannot be read as Excel"),
        (FILES["new.dta"][:200], "cannot be read as Stata"),
        (bytes(12) + b"\xc2\xea\x81\x60" + bytes(300), "cannot be read as SAS"),
        (transport(FRAME) + transport(FRAME)[240:], "several data sets"),
    ],
    ids=range(9),
)
def test_faults_in_other_formats_are_named(write, content, message):
    with pytest.raises(ValueError, match=message):
        envs.Classification.from_csv(write("rows", content), "label")


@pytest.mark.parametrize(
    ("name", "library"),
    [
        ("a9a", "sklearn.datasets"),
        ("dense.arff", "arff"),
        ("table.parquet", "pyarrow"),
        ("table.xlsx", "openpyxl"),
    ],
)
def test_a_missing_library_names_the_extra(write, monkeypatch, name, library):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match="'formats' extra"):
        envs.Classification.from_csv(write(name, FILES[name]), "label")


def test_a_matrix_loses_no_row_and_gains_no_column(write, tmp_path):
    def features(keys=""):
        arms = f'kind = "GLM"\nfeatures = {{ file = "arms.csv"{keys} }}'
        return environment(write, arms).features.tolist()

    path, frame = tmp_path / "arms.csv", pd.DataFrame(NUMBERS)
    np.savetxt(path, NUMBERS, delimiter=",")
    with pytest.raises(ValueError, match="only numbers; set header = false"):
        features()
    assert features(", header = false") == NUMBERS.tolist()
    np.savetxt(path, NUMBERS)
    with pytest.raises(ValueError, match="only one column was read, so set sep="):
        features(", header = false")
    frame.to_csv(path)
    with pytest.raises(ValueError, match="saved index"):
        features()
    frame.to_csv(path, index=False)
    assert features(", header = true") == NUMBERS.tolist()
    path.write_text("1,2,3\n4,5,6\n7,8,9\n")
    with pytest.raises(ValueError, match="only numbers; set header = false"):
        features()
    frame.add_prefix("x").to_parquet(path)
    assert features() == NUMBERS.tolist()


def test_json_lines_give_what_csv_does(write):
    rows = """{"item": 1.10, "click": true, "wait": 2, "p": 0.5}

{"p": 5e-1, "click": false, "item": 1.1, "wait": null}
{"item": 1.10, "click": true, "p": 0.25}
"""
    csv = "item,click,wait,p\n1.10,true,2,0.5\n1.1,false,,5e-1\n1.10,true,,0.25\n"
    paths = write("log.jsonl", rows), write("log.csv", csv)
    logs = [jb.Log.from_csv(x, action="item", reward="click", propensity="p") for x in paths]
    pd.testing.assert_frame_equal(*(log.to_frame() for log in logs))
    assert len(logs[0].arms) == 2
    assert delays.Empirical.from_csv(paths[0], "wait", invalid="zero").values.tolist() == [2, 0, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"label": 1}\n{"label": \n', "cannot be read as JSON Lines: line 2"),
        ('{"label": 1}\n[2]\n', "line 2 is not a JSON object"),
        ('# a title\n{"label": 1}\n', "cannot be read as JSON Lines: line 1"),
        ('[\n  {\n    "label": 1\n  }\n]', "line 1 is not a JSON object; write one on each line"),
        ("1,3 1:0.5 4:1\n2 2:0.25 3:1\n", "multi-label LIBSVM, with labels such as '1,3'"),
        ("1:2:0.4 | a c\n3:0.5:0.2 | b d\n", "Vowpal Wabbit"),
        ("2:-1:0.5 |user age:0.25\n", "Vowpal Wabbit"),
        ("shared |User user=Tom\n0:-1:0.5 |Action a=sports\n|Action a=music\n", "Vowpal Wabbit"),
        ("shared | s_1 s_2\n0:1.0:0.5 | a:1 b:1\n| a:0.5 b:2\n", "Vowpal Wabbit"),
        ("0 | price:.23 sqft:.25\n1 2 'second | price:.18 sqft:.15\n", "Vowpal Wabbit"),
        ("-1 |words two of them\n1 |words one\n", "Vowpal Wabbit"),
    ],
)
def test_a_format_that_cannot_be_read_is_named(write, content, message):
    with pytest.raises(ValueError, match=message):
        envs.Classification.from_csv(write("rows", content), "label")


@pytest.mark.parametrize("first", ["1 | red", "12:30:00 | red", "1|dark red", "shared | red"])
def test_cells_between_bars_are_not_vowpal_wabbit(write, first):
    path = write("rows", f"{first} | 2\n{first} | 4\n")
    assert delays.Empirical.from_csv(path, -1, header=False).mean == 3


def test_a_log_in_a_workbook_or_a_stata_file_keeps_its_dates(write):
    frame = by_hand().astype({"shown": "M8[s]", "bought": "M8[s]", "item": "category"})
    rows = [
        ["Shop, 2026"],
        [],
        frame.columns,
        *frame.astype(object).where(frame.notna(), None).values,
    ]
    book = write("log.xlsx", workbook(notes=[["about the log"]], rows=rows))
    columns = DELAYED | {"until": "2026-01-11", "covariates": ["age"]}
    with pytest.raises(ValueError, match=r"sheets \['notes', 'rows'\]; name one in sheet="):
        jb.Log.from_csv(book, **columns)
    for log in (
        jb.Log.from_csv(book, sheet="rows", skip_rows=1, **columns),
        jb.Log.from_csv(write("log.dta", written(frame.to_stata)), **columns),
    ):
        pd.testing.assert_frame_equal(log.to_frame(), read(frame, covariates=["age"]).to_frame())


def test_a_stata_measurement_with_one_labelled_value_is_not_made_categories(write):
    frame, labels = FRAME.assign(a=[31, 45, 99, 27]), {"a": {99: "Unknown"}}
    content = written(lambda file: frame.to_stata(file, write_index=False, value_labels=labels))
    with pytest.raises(ValueError, match="'a', data row 3: 'Unknown' is not a finite number"):
        envs.Classification.from_csv(write("rows.dta", content), "label")


def test_a_sas_transport_file_keeps_its_zeros_and_its_last_rows(write):
    frame = pd.DataFrame({"days": [0, 1.5, 0, 4], "remark": ""})
    law = delays.Empirical.from_csv(write("rows.xpt", transport(frame)), "days")
    assert law.values.tolist() == [0, 1.5, 0, 4]


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
@pytest.mark.parametrize(
    "content",
    [
        pickle.dumps(FRAME),
        written(lambda file: np.save(file, NUMBERS)),
        written(FRAME.to_feather),
        gzip.compress(b"label\n1\n"),
        zipped({"mimetype": "", "content.xml": ""}),
        np.random.default_rng(0).bytes(999),
    ],
    ids=range(6),
)
def test_any_other_binary_file_is_not_blamed_on_its_encoding(write, content, encoding):
    with pytest.raises(ValueError, match=r"rows is a binary file(?!.*encoding)"):
        envs.Classification.from_csv(write("rows", content), "label", encoding=encoding)


def test_a_zip_of_two_tables_names_them(write):
    with pytest.raises(ValueError, match=r"one table, and not \['a', 'b'\]"):
        envs.Classification.from_csv(write("two.zip", zipped({"a": LIBSVM, "b": LIBSVM})), "label")


@pytest.mark.parametrize("nest", [lambda x: {"age": x}, lambda x: [x, 0.5], lambda x: [str(x)]])
def test_nested_values_are_not_made_categories(write, nest):
    rows = [{"user": nest(20 + i % 3), "x": i % 5, "label": i % 2} for i in range(30)]
    frame = pd.DataFrame(rows)
    for path in (
        write("rows.jsonl", "\n".join(map(json.dumps, rows))),
        write("rows.parquet", frame.to_parquet()),
        write("rows.csv", frame.to_csv(index=False)),
    ):
        with pytest.raises(ValueError, match=r"'user', data row 1.*is nested"):
            envs.Classification.from_csv(path, "label")
        assert envs.Classification.from_csv(path, "label", ignore="user").features.shape == (30, 2)
    bands = frame.assign(user=["[0-10)", "[10-20]", "(20, 30]"] * 10)
    assert envs.Classification.from_frame(bands, "label").features.shape == (30, 5)
