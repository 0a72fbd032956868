"""LLVM itself: from text to code for a target."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import llvmlite.binding as llvm

_compiling = threading.Lock()


class Chip(NamedTuple):
    """A processor or GPU, as LLVM names it."""

    triple: str
    name: str
    features: str = ""


class Loaded(NamedTuple):
    address: int
    engine: Any  # owns the machine code
    imports: dict[str, int]  # the functions that it calls, with their addresses


@functools.cache
def host_chip() -> Chip:
    features = llvm.get_host_cpu_features().flatten()
    return Chip(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def assembly(text: str, chip: Chip, hot: bool) -> str:
    with _optimised(text, chip, hot) as (module, machine):
        return machine.emit_assembly(module)


def object_code(text: str, chip: Chip, hot: bool) -> bytes:
    with _optimised(text, chip, hot) as (module, machine):
        return machine.emit_object(module)


def load(code: bytes, imports: dict[str, int]) -> Loaded:
    """Load object code into this process, and find its function `@run`."""
    with _compiling:
        for name, address in imports.items():
            llvm.add_symbol(name, address)
        # In the global context: the garbage collector may free any other before its engine.
        nothing = llvm.parse_assembly("")
        engine = llvm.create_mcjit_compiler(nothing, _machine(host_chip(), hot=False))
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return Loaded(engine.get_function_address("run"), engine, imports)


def _machine(chip: Chip, hot: bool) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(chip.triple).create_target_machine(
        chip.name, chip.features, opt=2 if hot else 1, jit=True
    )


@contextlib.contextmanager
def _optimised(text: str, chip: Chip, hot: bool) -> Iterator[tuple[Any, Any]]:
    """Parse and lightly optimise a module. Its loops are tiled and vectorised already."""
    with _compiling, llvm.parse_assembly(text, llvm.create_context()) as module:
        machine = _machine(chip, hot)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
        builder = llvm.create_pass_builder(machine, options)
        if hot:
            passes = builder.getModulePassManager()
        else:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
        passes.run(module, builder)
        yield module, machine
