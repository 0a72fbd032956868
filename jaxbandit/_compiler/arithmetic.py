"""Each elementwise operation in LLVM, with JAX's result wherever LLVM's is undefined or a trap."""

import numpy as np

from .code import Code, Register, literal, type_name
from .ir import BOOL, DType

_ON_BOOLEANS = {"add": "or", "max": "or", "mul": "and", "min": "and"}
_SHIFTS = {"shift_left": "shl", "shift_right_logical": "lshr", "shift_right_arithmetic": "ashr"}
_INTRINSICS = {"max": "maximum", "min": "minimum", "abs": "fabs"}  # these two pass NaN on
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def apply(code: Code, name: str, *operands: Register, dtype: DType | None = None) -> Register:
    """Write the elementwise operation `name`. `dtype` is the result's, where it converts."""
    width = max(x.width for x in operands)
    x, *others = (code.widen(operand, width) for operand in operands)
    if name in ("copy", "store"):
        return x
    if name == "select":
        return code.compute(f"select {x}, {others[0]}, {others[1]}", others[0].dtype, width)
    if name in _COMPARISONS:
        return _compare(code, name, x, others[0])
    if name in ("convert", "bitcast"):
        assert dtype is not None
        return _convert(code, x, dtype) if name == "convert" else _cast(code, name, x, dtype)
    return (_on_floats if x.dtype.kind == "f" else _on_integers)(code, name, x, *others)


def _binary(code: Code, instruction: str, a: Register, b: Register) -> Register:
    return code.compute(f"{instruction} {a}, {b.text}", a.dtype, a.width)


def _cast(code: Code, instruction: str, x: Register, dtype: DType) -> Register:
    target = type_name(dtype, x.width)
    if target == x.type:
        return x._replace(dtype=dtype)
    return code.compute(f"{instruction} {x} to {target}", dtype, x.width)


def _like(x: Register, number: float) -> Register:
    return literal(number, x.dtype, x.width)


def _sign_letter(dtype: DType) -> str:
    return "s" if dtype.kind == "i" else "u"


def _compare(code: Code, name: str, a: Register, b: Register) -> Register:
    if a.dtype.kind == "f":
        test = "fcmp une" if name == "ne" else f"fcmp o{name}"
    else:
        test = f"icmp {name}" if name in ("eq", "ne") else f"icmp {_sign_letter(a.dtype)}{name}"
    return _binary(code, test, a, b)._replace(dtype=BOOL)


def _on_floats(code: Code, name: str, x: Register, *others: Register) -> Register:
    # With no flag that lets LLVM fuse them: a value computed in two kernels has the same bits.
    if name in ("add", "sub", "mul", "div"):
        return _binary(code, f"f{name}", x, others[0])
    if name == "neg":
        return code.compute(f"fneg {x}", x.dtype, x.width)
    return code.intrinsic(_INTRINSICS.get(name, name), x, *others)


def _on_integers(code: Code, name: str, x: Register, *others: Register) -> Register:
    name = _ON_BOOLEANS.get(name, name) if x.dtype == BOOL else name
    if name == "div":
        return _divide(code, x, others[0])
    if name in _SHIFTS:
        return _shift(code, _SHIFTS[name], x, others[0])
    if name in ("max", "min"):
        return code.intrinsic(_sign_letter(x.dtype) + name, x, others[0])
    if name in ("abs", "clz"):  # the flag keeps the lowest integer, and zero, defined
        return code.intrinsic("ctlz" if name == "clz" else name, x, literal(False, BOOL))
    if name == "population_count":
        return code.intrinsic("ctpop", x)
    if name == "neg":
        return _binary(code, "sub", _like(x, 0), x)
    if name == "not":
        return _binary(code, "xor", x, _like(x, -1))
    return _binary(code, name, x, others[0])


def _divide(code: Code, a: Register, b: Register) -> Register:
    """Divide integers as XLA does: by zero every bit is set, and overflow wraps around."""
    by_zero = unsafe = _compare(code, "eq", b, _like(b, 0))
    if a.dtype.kind == "i":
        lowest = _compare(code, "eq", a, _like(a, np.iinfo(a.dtype).min))
        overflows = _binary(code, "and", lowest, _compare(code, "eq", b, _like(b, -1)))
        unsafe = _binary(code, "or", by_zero, overflows)
    divisor = apply(code, "select", unsafe, _like(b, 1), b)
    result = _binary(code, _sign_letter(a.dtype) + "div", a, divisor)
    return apply(code, "select", by_zero, _like(a, -1), result)


def _shift(code: Code, instruction: str, x: Register, count: Register) -> Register:
    """Shift as XLA does: a count that is negative or too large shifts every bit out."""
    bits = 8 * x.dtype.itemsize
    if (known := count.text.removesuffix(")").rpartition(" ")[2]).isdigit() and int(known) < bits:
        return _binary(code, instruction, x, count)
    most = _like(x, bits - 1)
    shifted = _binary(code, instruction, x, code.intrinsic("umin", count, most))
    if instruction == "ashr":
        return shifted
    fits = _binary(code, "icmp ule", count, most)._replace(dtype=BOOL)
    return apply(code, "select", fits, shifted, _like(x, 0))


def _convert(code: Code, x: Register, dtype: DType) -> Register:
    if dtype == BOOL:
        return _compare(code, "ne", x, _like(x, 0))
    grows = x.dtype == BOOL or dtype.itemsize > x.dtype.itemsize
    if x.dtype.kind != "f" and dtype.kind == "f":
        return _cast(code, f"{_sign_letter(x.dtype)}itofp", x, dtype)
    if x.dtype.kind != "f":
        return _cast(
            code, ("sext" if x.dtype.kind == "i" else "zext") if grows else "trunc", x, dtype
        )
    if dtype.kind == "f":
        return _cast(code, "fpext" if grows else "fptrunc", x, dtype)
    # Out of range gives the nearest integer, and NaN gives 0.
    result, limits = _cast(code, f"fpto{_sign_letter(dtype)}i", x, dtype), np.iinfo(dtype)
    for outside, instead in (
        (_compare(code, "ge", x, _like(x, float(limits.max + 1))), limits.max),
        (_compare(code, "le", x, _like(x, float(limits.min))), limits.min),
        (_compare(code, "ne", x, x), 0),
    ):
        result = apply(code, "select", outside, _like(result, instead), result)
    return result
