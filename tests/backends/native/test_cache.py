"""Kernels on disk, and what happens to stored work when the compiler changes."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax.numpy as jnp
import pytest

import jaxbandit as jb
from jaxbandit._backends import cache, fingerprint
from jaxbandit._backends.native import cpu

from ...small import assert_same, counting_compiles, study
from ...test_layers import imports

COINS = jb.envs.Bernoulli([0.0, 0.5, 1.0])
FAVOURITE = [0]


class Stubborn(jb.policies.Uniform):
    def select(self, state, key, context, clock):
        scores = jnp.linalg.eigvalsh(jnp.eye(3) * clock.round).at[FAVOURITE[0]].add(1)
        return state, jb.Choice(scores.argmax())


@pytest.fixture
def folder(tmp_path, monkeypatch):
    if sys.platform == "win32":
        pytest.skip("it keeps no kernels on disk")
    monkeypatch.setenv("JAXBANDIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "kernels"


@pytest.fixture
def restarted(folder, monkeypatch):
    """A study as a new process would run it: its regret, and how many stages it compiled."""

    def run(favourite=0):
        FAVOURITE[0] = favourite
        monkeypatch.setattr(cache, "MEMORY", cache.Cache())
        with counting_compiles() as compiles:
            result = study(Stubborn(), COINS, backend="native")
        return result.summary()["mean"].item(), compiles.count("native")

    return run


def test_a_kernel_is_found_again_until_its_policy_or_processor_changes(restarted, monkeypatch):
    assert [restarted(), restarted(), restarted(favourite=1)] == [(50, 5), (50, 0), (25, 3)]
    host = cpu.host()
    monkeypatch.setattr(cpu, "host", lambda: host._replace(chip=host.chip._replace(name="generic")))
    assert restarted() == (50, 5)


def test_damaged_kernels_are_compiled_again(restarted, folder):
    restarted()
    first, second, third = sorted(folder.iterdir(), key=lambda path: path.stat().st_size)
    whole = third.read_bytes()
    first.write_bytes(b"")
    second.write_bytes(whole)  # sound, but under another's name
    third.write_bytes(whole[:2000] + bytes([whole[2000] ^ 1]) + whole[2001:])
    assert [restarted(), restarted()] == [(50, 5), (50, 0)]


def test_nothing_is_stored_or_loaded_on_windows(folder, monkeypatch):
    cache.on_disk("key", lambda: b"planted")
    with monkeypatch.context() as patched:
        patched.setattr(sys, "platform", "win32")
        assert [cache.on_disk(key, lambda: b"own") for key in ("key", "other")] == [b"own"] * 2
    assert len(list(folder.iterdir())) == 1


def test_only_a_private_folder_is_used(folder):
    assert [cache.on_disk("key", lambda n=n: n) for n in (b"1", b"2")] == [b"1", b"1"]
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())} == {0}
    folder.chmod(0o777)
    assert cache.on_disk("key", lambda: b"3") == b"3"


@pytest.mark.parametrize("setting", ["", "a file/below"])
def test_a_cache_that_is_off_or_cannot_be_written_is_skipped(setting, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAXBANDIT_CACHE", setting)
    Path("a file").touch()
    assert [cache.on_disk("key", lambda n=n: n) for n in (b"1", b"2")] == [b"1", b"2"]
    assert os.listdir() == ["a file"]


def test_the_least_recently_used_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "DISK_BYTES", 100_000)
    for number in range(30):
        for key in ("favourite", str(number)):
            cache.on_disk(key, lambda: bytes(10_000))
        os.utime(folder / f"{number}.kernel", (number, number))
    cache.on_disk("too large", lambda: bytes(50_000))
    assert {path.stem for path in folder.iterdir()} == {"favourite", *map(str, range(22, 30))}


def test_several_writers_at_once_see_only_whole_entries(folder, monkeypatch):
    monkeypatch.setattr(cache, "DISK_BYTES", 400_000)

    def is_right(number):
        content = bytes([number % 13]) * 40_000
        return cache.on_disk(str(number % 13), lambda: content) == content

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, range(800)))


STUDY = """
import json, sys, warnings
import jaxbandit as jb
cell = jb.policies.UCB1(), jb.envs.Bernoulli([0.2, 0.8]), jb.delays.Constant(1)
with warnings.catch_warnings(record=True) as told:
    result = jb.simulate(*cell, horizon=300, seeds=4, out=sys.argv[1], progress=False)
print(json.dumps([result.summary()["mean"].item(), [str(one.message) for one in told]]))
"""


@pytest.mark.thorough
def test_neither_blocks_nor_kernels_outlive_a_fix_to_the_compiler(tmp_path, folder):
    def run():
        command = [sys.executable, "-B", "-c", STUDY, "out"]
        return json.loads(subprocess.check_output(command, cwd=tmp_path))

    package = shutil.copytree(Path(jb.__file__).parent, tmp_path / "jaxbandit")
    source = package / "_compiler/arithmetic.py"
    sound = source.read_text(encoding="utf-8")
    source.write_text(sound.replace('"abs": "fabs"', '"abs": "fabs", "sqrt": "ceil"'), "utf-8")
    wrong, _ = run()
    source.write_text(sound, "utf-8")
    mended, (warning,) = run()
    cell = jb.policies.UCB1(), jb.envs.Bernoulli([0.2, 0.8]), jb.delays.Constant(1)
    expected = study(*cell, horizon=300, seeds=4, backend="jax").summary()["mean"].item()
    assert wrong != pytest.approx(expected, rel=0.1)
    assert mended == pytest.approx(expected)
    assert "differs in compiler" in warning


def test_the_key_covers_all_the_source_that_the_compiler_runs():
    package, graph = Path(jb.__file__).parent, imports()
    waiting, reached = (
        ["jaxbandit._backends.native.backend", "jaxbandit._backends.native.cpu"],
        set(),
    )
    while waiting:
        reached.add(module := waiting.pop())
        waiting += graph[module] - reached
    hashed = {path.relative_to(package.parent) for path in fingerprint.sources("native")}
    hashed = {".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in hashed}
    assert reached - hashed == {"jaxbandit._version"}


@pytest.mark.thorough
def test_a_released_folder_says_why_it_is_computed_again(tmp_path):
    out = shutil.copytree(Path(__file__).parents[2] / "stored/v2", tmp_path / "v2")
    before = jb.load(out)
    parts = jb.policies.UCB1(alpha=0), jb.envs.Table(None, [[0, 1]] * 4), jb.delays.Constant(0)
    cell = [
        {before.data[dim].item(): x}
        for dim, x in zip(("policy", "env", "delay"), parts, strict=True)
    ]
    with pytest.warns(UserWarning, match="differs in .*compiler"):
        study(*cell, horizon=4, seeds=3, block_size=None, out=out)


@pytest.mark.thorough
def test_one_switch_prints_the_steps_and_the_llvm_text(folder, monkeypatch, capsys):
    monkeypatch.setattr(cache, "MEMORY", cache.Cache())
    expected = study(jb.policies.UCB1(), COINS, backend="native")
    monkeypatch.setattr(cache, "MEMORY", cache.Cache())
    monkeypatch.setenv("JAXBANDIT_DUMP", "1")
    assert_same(study(jb.policies.UCB1(), COINS, backend="native"), expected)
    printed = capsys.readouterr().err
    assert "= sqrt v" in printed
    assert "@llvm.sqrt" in printed
