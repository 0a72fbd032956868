"""Imports point down the table of docs/architecture.md, and never go in a circle."""

import ast
import graphlib
import importlib.util
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def imports():
    """For each module of the package, the others that it imports, wherever it does so."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "jaxbandit").rglob("*.py")
    }
    found = {module: set() for module in paths}
    for module, path in paths.items():
        package = module if path.stem == "__init__" else module.rpartition(".")[0]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                named = (f"{base}.{alias.name}" for alias in node.names)
                found[module] |= {name if name in paths else base for name in named} & paths.keys()
    return found


def test_no_modules_import_each_other():
    graph = imports()
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph) > 100


def test_imports_point_down():
    section = (
        (ROOT / "docs/architecture.md").read_text("utf-8").split("## Layers")[1].split("##")[0]
    )
    rows = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    order = [name for row in rows for name in re.findall(r"`(\w+)", row)]

    def depth(module):
        return order.index((*module.split("."), "__init__")[1])

    pairs = [(module, other) for module, others in imports().items() for other in others]
    assert not [(module, other) for module, other in pairs if depth(other) < depth(module)]


def test_the_compiler_imports_nothing_of_bandits():
    general = ("jaxbandit._compiler", "jaxbandit._jaxtools")
    used = [others for module, others in imports().items() if module.startswith(general)]
    assert len(used) > 30
    assert not [other for others in used for other in others if not other.startswith(general)]


def test_the_compiler_is_used_only_through_its_package():
    used = [x for module, x in imports().items() if not module.startswith("jaxbandit._compiler")]
    inner = {other.partition("._compiler.")[2] for others in used for other in others}
    assert inner <= {"", "lapack", "toolchain"}
