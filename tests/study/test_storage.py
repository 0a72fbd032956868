import errno
import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxbandit as jb
from jaxbandit import delays, envs, policies
from jaxbandit._study.blocks import Runner
from jaxbandit._study.folder import Folder

from ..small import DELAY, assert_same, study

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def computed(monkeypatch):
    """The block of each cell that is really run."""
    blocks, run = [], Runner.run

    def counting(self, task, *rest):
        blocks.extend(task.block for pack in task.packs for _ in pack)
        return run(self, task, *rest)

    monkeypatch.setattr(Runner, "run", counting)
    return blocks


def test_save_and_load_keep_everything(tmp_path):
    labels = ["007", "=1+1", "naïve $x$ / 策略", ""]
    result = study(dict.fromkeys(labels, policies.LinUCB()))
    result.save(tmp_path / "new folder" / "study.nc")
    xr.testing.assert_identical(jb.load(tmp_path / "new folder" / "study.nc").data, result.data)


def test_what_is_not_a_result_is_refused(tmp_path):
    study().data.assign_attrs(format_version=99).to_netcdf(tmp_path / "newer.nc", engine="h5netcdf")
    xr.Dataset({"x": 1}).to_netcdf(tmp_path / "foreign.nc", engine="h5netcdf")
    (tmp_path / "cut.nc").write_bytes((tmp_path / "newer.nc").read_bytes()[:999])
    for name, message in {
        "newer": "upgrade",
        "foreign": "no format version",
        "cut": "damaged",
    }.items():
        with pytest.raises(ValueError, match=message):
            jb.load(tmp_path / f"{name}.nc")


def test_only_what_is_missing_or_damaged_is_redone(tmp_path, computed):
    expected = study(out=tmp_path)
    gone, cut, flipped, misplaced, intact, _ = sorted(tmp_path.glob("blocks/*/*.npz"))
    gone.unlink()
    cut.write_bytes(cut.read_bytes()[:-100])
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    shutil.copy(intact, misplaced)
    (tmp_path / "result.nc").unlink()

    partial = jb.load(tmp_path)
    assert not partial.complete
    assert sorted(partial.summary()["seeds"]) == [0, 12]
    computed.clear()
    assert_same(study(out=tmp_path), expected)
    assert sorted(computed) == [0, 0, 1, 2]
    assert_same(jb.load(tmp_path), expected)


def test_more_seeds_and_cells_reuse_what_is_there(tmp_path, computed):
    study(policies.LinUCB(), out=tmp_path, seeds=12)
    computed.clear()
    grown = study(out=tmp_path, block_size=None)
    assert sorted(computed) == [0, 1, 2, 2]
    assert_same(grown, study())


def test_a_full_disk_loses_nothing(tmp_path, monkeypatch, computed):
    written, savez = [], np.savez

    def fills_up(file, **arrays):
        if len(written) == 2:
            file.write(b"PK")
            raise OSError(errno.ENOSPC, "No space left on device")
        written.append(savez(file, **arrays))

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", fills_up)
        with pytest.raises(OSError, match="No space"):
            study(out=tmp_path)
    assert len([path for path in tmp_path.glob("blocks/*/*") if path.is_file()]) == 2
    assert_same(study(out=tmp_path), study())


def test_changed_settings_or_data_are_never_served_from_old_blocks(tmp_path):
    study({"mine": policies.LinUCB(alpha=0.1)}, out=tmp_path)
    with pytest.warns(UserWarning, match=r"policy alpha \(0.1 against 1.0\)"):
        assert_same(
            study({"mine": policies.LinUCB()}, out=tmp_path), study({"mine": policies.LinUCB()})
        )

    rewards = np.zeros((50, 1))
    study(policies.Uniform(), envs.Table(None, rewards), out=tmp_path)
    rewards[33] = 1
    with pytest.warns(UserWarning, match="env rewards"):
        assert (
            study(policies.Uniform(), envs.Table(None, rewards), out=tmp_path).summary("reward")[
                "mean"
            ]
            == 1
        ).all()


def test_changed_code_under_the_same_name_is_noticed(tmp_path):
    closed_over = np.zeros(50)

    class Mine(jb.Delay):
        def draw(self, state, key, t, outcome):
            return state, jnp.asarray(closed_over.copy())[t - 1]

    def total():
        return study(policies.Uniform(), delay=Mine(), out=tmp_path).data["total_delay"].max()

    assert total() == 0
    closed_over[30] = 4
    with pytest.warns(UserWarning, match="traced program"):
        assert total() == 4


def test_two_runs_in_one_folder(tmp_path):
    laws, results = [DELAY, DELAY, delays.Geometric(1)], {}
    runs = [
        threading.Thread(
            target=lambda n=n: results.update({n: study(delay={f"run {n}": laws[n]}, out=tmp_path)})
        )
        for n in range(3)
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, runs))
    for n, law in enumerate(laws):
        assert_same(results[n], study(delay={f"run {n}": law}))
    assert jb.load(tmp_path).complete


def test_shards_merge_into_the_whole(tmp_path):
    study(seeds=range(5), out=tmp_path / "a")
    study(seeds=range(5, 11)).save(tmp_path / "b.nc")
    merged = jb.merge([study(seeds=range(11, 20)), tmp_path / "a", tmp_path / "b.nc"])
    xr.testing.assert_identical(merged.data, study().data)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"seeds": range(4, 9)}, "both hold seed 4"),
        ({"delay": delays.Geometric(6)}, r"delay mean \(5.0 against 6.0\)"),
        ({"checkpoints": 3}, "differ in checkpoints"),
        ({"policy": policies.LinUCB()}, "differ in policy"),
    ],
)
def test_shards_that_do_not_belong_together_are_refused(other, message):
    with pytest.raises(ValueError, match=message):
        jb.merge(study(seeds=5), study(**{"seeds": range(5, 9)} | other))


def test_policies_merge_into_one_study():
    a, b, c = (policies.LinUCB(alpha=alpha) for alpha in (0.1, 1, 3))
    parts = [
        study({"b": b, "a": a}, seeds=9),
        study({"c": c}),
        study({"b": b, "a": a}, seeds=range(9, 20)),
    ]
    xr.testing.assert_identical(jb.merge(parts).data, study({"b": b, "a": a, "c": c}).data)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"seeds": 19}, "also in their seeds"),
        ({"delay": delays.Geometric(6)}, r"delay mean \(5.0 against 6.0\)"),
        ({"env": envs.GLM(dim=3, arms=4, noise=1)}, "env noise"),
        ({"horizon": 40}, "also in horizon"),
        ({"policy": {"a": policies.LinUCB(), "b": policies.LinUCB()}}, "both have a policy 'a'"),
    ],
)
def test_policies_that_met_other_problems_are_refused(other, message):
    with pytest.raises(ValueError, match=message):
        jb.merge(study({"a": policies.LinUCB()}), study(**{"policy": policies.LinUCB()} | other))


def test_policies_that_met_other_code_are_refused():
    def run(label, gap):
        env = envs.Scripted(lambda t, key: (jb.Context(arms=2), jnp.array([0, gap])))
        return study({label: policies.Uniform()}, env)

    with pytest.raises(ValueError, match="the environment's code"):
        jb.merge(run("a", 0.5), run("b", 1.0))


@pytest.mark.parametrize("removed", [None, "result.nc", "blocks"])
def test_format_version_1_still_opens(tmp_path, removed):
    """Uniform play of Table(None, [[1, 1]] * 4) with Constant(1) delays, for three seeds."""
    ignored = shutil.ignore_patterns(removed) if removed else None
    result = jb.load(shutil.copytree(STORED / "v1", tmp_path / "v1", ignore=ignored))
    assert result.data["reward"].squeeze().values.tolist() == [[1, 2, 3, 4]] * 3
    assert result.data["pending"].squeeze().values.tolist() == [[0, 1, 1, 1]] * 3
    assert result.summary("total_delay")["mean"].item() == 3
    assert result.settings()["delay"] == {"kind": "Constant", "rounds": 1}
    assert result.data["backend"].dims == ("policy", "env", "delay", "horizon")
    assert result.data["backend"].item() == "jax"
    assert result.data.attrs["format_version"] == 4


@pytest.mark.parametrize("removed", [None, "result.nc", "blocks"])
def test_format_version_2_still_opens(tmp_path, removed):
    """UCB1, tuned over alpha 0 and 100 on Table(None, [[0, 1]] * 4), with its plays per arm."""
    ignored = shutil.ignore_patterns(removed) if removed else None
    result = jb.load(shutil.copytree(STORED / "v2", tmp_path / "v2", ignore=ignored))
    assert result.data["regret"].squeeze().values.tolist() == [[1, 1, 1, 1], *[[0, 1, 1, 1]] * 2]
    assert result.summary("plays")["mean"].tolist() == [1, 3]
    assert result.settings()["policy"] == {"kind": "UCB1", "alpha": 0}
    assert result.data["backend"].item() == "native"
    tried = result.tuning()[["policy_alpha", "mean", "chosen"]]
    assert tried.to_numpy().tolist() == [[0, 1, True], [100, 2, False]]


@pytest.mark.parametrize("removed", [None, "result.nc", "blocks"])
def test_format_version_3_still_opens(tmp_path, removed):
    """UCB1 with and without a stop after round 2, on Table(None, [[1, 1]] * 4) and Constant(1)."""
    ignored = shutil.ignore_patterns(removed) if removed else None
    data = jb.load(shutil.copytree(STORED / "v3", tmp_path / "v3", ignore=ignored)).data.squeeze()
    assert data["reward"].values.tolist() == [[[1, 2, 2, 2]] * 3, [[1, 2, 3, 4]] * 3]
    assert data["rounds"].values.tolist() == [[2] * 3, [4] * 3]
    assert data["missing"].values.tolist() == [[0] * 3, [1] * 3]
    np.testing.assert_array_equal(data["means"].max("means_index"), [[1] * 3, [np.nan] * 3])


@pytest.mark.parametrize("removed", [None, "result.nc", "blocks"])
def test_format_version_4_still_opens(tmp_path, removed):
    """Uniform play of Table(None, [[1, 1]] * 4) with Constant(1) delays, recording the round."""
    ignored = shutil.ignore_patterns(removed) if removed else None
    data = jb.load(shutil.copytree(STORED / "v4", tmp_path / "v4", ignore=ignored)).data.squeeze()
    assert data["reward"].values.tolist() == data["round"].values.tolist() == [[1, 2, 3, 4]] * 3
    assert "record 'round'" in json.loads(data["identity"].item())["problem"]


@pytest.mark.filterwarnings("ignore:.*holds other blocks")
def test_a_version_1_folder_is_resumed(tmp_path):
    out = shutil.copytree(STORED / "v1", tmp_path / "v1")
    env, delay = envs.Table(None, [[1, 1]] * 4), delays.Constant(1)
    resumed = study(policies.Uniform(), env, delay, horizon=4, seeds=5, block_size=None, out=out)
    assert resumed.data["reward"].squeeze().values.tolist() == [[1, 2, 3, 4]] * 5
    xr.testing.assert_identical(jb.load(out).data, resumed.data)


@pytest.mark.thorough
def test_a_failed_write_is_an_error_and_keeps_the_old_file(tmp_path):
    code = """
import errno, resource, sys
import jaxbandit as jb
assert not {"dask", "distributed", "matplotlib", "sklearn"} & set(sys.modules)
result = jb.load(sys.argv[1])
for limit in (100, 3000, 9000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        result.save(sys.argv[1])
    except OSError as error:
        print(errno.errorcode[error.errno])
"""
    path = Path(shutil.copy(STORED / "v1" / "result.nc", tmp_path))
    ran = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout.split()) == (0, ["EFBIG"] * 3), ran.stderr
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == (STORED / "v1" / "result.nc").read_bytes()


def test_damage_anywhere_in_a_result_is_detected(tmp_path):
    path = tmp_path / "result.nc"
    jb.load(STORED / "v1").save(path)
    whole = path.read_bytes()
    number, label = whole.index(np.float32([1, 2, 3, 4]).tobytes()), whole.index(b"Uniform")
    damaged = [whole[:-1], whole[:-32], whole[:-500] + bytes(500)]
    for at in (number + 2, label, *range(0, len(whole), 997), len(whole) - 1):
        damaged.append(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
    for content in damaged:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            jb.load(path)


def test_a_damaged_result_is_rebuilt_from_its_blocks(tmp_path):
    expected = study(out=tmp_path)
    (tmp_path / "result.nc").write_bytes((tmp_path / "result.nc").read_bytes()[:-1])
    with pytest.warns(UserWarning, match="checksum.*stored blocks"):
        assert_same(jb.load(tmp_path), expected)


def test_a_block_whose_shape_is_damaged_counts_as_missing(tmp_path):
    identity = study(policies.LinUCB(), out=tmp_path).data["identity"].item()
    (path,) = tmp_path.glob("blocks/*/0.npz")
    block = Folder(tmp_path).read(identity, 0)
    Folder(tmp_path).write(identity, 0, block._replace(curves=np.ones((8, 900, 3), np.float32)))
    path.write_bytes(path.read_bytes().replace(b"(8, 900, 3)", b"(8, 100, 3)"))
    assert Folder(tmp_path).read(identity, 0) is None


def test_a_result_edited_with_xarray_still_opens(tmp_path):
    jb.load(STORED / "v1").save(tmp_path / "whole.nc")
    xr.load_dataset(tmp_path / "whole.nc").isel(seed=[2]).to_netcdf(tmp_path / "part.nc")
    assert jb.load(tmp_path / "part.nc").data["reward"].squeeze().values.tolist() == [1, 2, 3, 4]


def test_a_stored_result_merges_with_a_new_policy():
    record = {"plays": jb.Record(lambda s: jax.nn.one_hot(s.decision.action, 2), "sum")}
    env, stored = envs.Table(None, [[0, 1]] * 4), jb.load(STORED / "v2")
    if json.loads(stored.data.attrs["versions"])["jax"] != jax.__version__:
        pytest.skip("another JAX may trace the environment differently")
    law = delays.Constant(stored.settings()["delay"]["rounds"])
    new = study(policies.Uniform(), env, law, horizon=4, seeds=3, record=record)
    with pytest.warns(UserWarning, match="earlier release, which stored too little"):
        assert jb.merge(stored, new).data["policy"].values.tolist() == ["mine", "Uniform"]
    record = {"plays": jb.Record(lambda s: jax.nn.one_hot(1 - s.decision.action, 2), "sum")}
    edited = study({"edited": policies.Uniform()}, env, law, horizon=4, seeds=3, record=record)
    with pytest.raises(ValueError, match="traced code of record 'plays'"):
        jb.merge(stored, new, edited)
