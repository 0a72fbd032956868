import resource
from types import SimpleNamespace

import psutil
import pytest

from jaxbandit._study import machine

from ..small import study

GIB = 2**30


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": GIB}),
        ("0::/job/step", {"job/memory.max": GIB, "job/step/memory.max": "max"}),
        ("4:memory:/job\n1:cpu:/", {"memory/job/memory.limit_in_bytes": GIB}),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": GIB}),
    ],
)
def test_memory_follows_the_cgroup(tmp_path, monkeypatch, membership, limits):
    for name, content in {"cgroup": membership, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(machine, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    assert machine.host_memory() == GIB


@pytest.mark.skipif(not psutil.LINUX, reason="other systems do not enforce these limits")
@pytest.mark.parametrize("kind", [resource.RLIMIT_DATA, resource.RLIMIT_AS])
def test_a_block_beyond_a_resource_limit_is_refused(monkeypatch, kind):
    def rlimit(self, asked):
        return (3 * GIB if asked == kind else resource.RLIM_INFINITY), resource.RLIM_INFINITY

    monkeypatch.setattr(psutil.Process, "rlimit", rlimit, raising=False)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(data=GIB, vms=GIB))
    with pytest.raises(ValueError, match=r"the limit is 1.0 GiB.*lower block_size"):
        study(block_size=2**18)
