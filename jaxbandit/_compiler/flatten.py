"""From a jaxpr to the compiler's own operations, by the allow-list.

The list has three tables: `RULES`, `control.CONTROL` and `rewrites.REWRITES`. Whatever
is in none of them, or comes with a parameter or dtype that its rule does not know, is refused.

A product and a sum round separately, as they do when JAX runs them one by one. They are fused only
where nothing else sees the product: in matrix products, rewrites and the library's `FUSED` scopes.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import source_info_util
from jax.extend.core import JaxprEqn, Literal

from .._jaxtools.jaxprs import CALLS, count_uses
from .._jaxtools.series import FUSED
from . import ir, primitives
from .builder import Builder, Tensor
from .control import CONTROL
from .ir import BOOL, Function, UnsupportedError
from .primitives import as_native, native_dtype
from .products import dot_general
from .rewrites import REWRITES, lapack, rewritten

RULES: dict[str, primitives.Rule] = primitives.RULES | {"dot_general": dot_general}
# Parameters that never change a result here: hints, names, and promises that are not relied on.
_HARMLESS = {"name", "sharding", "out_sharding", "weak_type", "unroll"}
_HARMLESS |= {"indices_are_sorted", "unique_indices"}
_FLOATS = {"float32"}, {"float64"}
_MAX_ELEMENTS = 2**31 - 1  # indices have 32 bits


def flatten(program: Any, has_lapack: bool, vector: int) -> Function:
    """Inline a jaxpr. A refused primitive becomes `Unsupported`, for `analyse` to judge."""
    flattener = _Flattener(has_lapack, vector)
    arguments = [Tensor.new(aval.shape, native_dtype(aval.dtype)) for aval in program.in_avals]
    results = flattener.inline(program, arguments)
    if program.effects:  # these count even if no result needs them
        raise UnsupportedError(next(iter(flattener.effects), "side effects"))
    body, shapes = flattener.build.ops, ([x.shape for x in arguments], [x.shape for x in results])
    return Function([x.value for x in arguments], body, [x.value for x in results], shapes)


class _Flattener:
    def __init__(self, has_lapack: bool, vector: int) -> None:
        self.build, self.effects, self._has_lapack = Builder(vector), list[str](), has_lapack
        self._rewriting = 0
        self._within: list[JaxprEqn] = []

    def inline(self, program: Any, arguments: Sequence[Tensor]) -> list[Tensor]:
        jaxpr = getattr(program, "jaxpr", program)
        tensors = dict(zip(jaxpr.invars, arguments, strict=True))
        constants = dict(zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True))

        def read(variable: Any) -> Tensor:
            if isinstance(variable, Literal):
                return self._constant(variable.val, variable.aval)
            if variable not in tensors:
                tensors[variable] = self._constant(constants[variable], variable.aval)
            return tensors[variable]

        sources = _used_once(jaxpr)
        sums = _sums_of_products(jaxpr, sources, everywhere=self._rewriting > 0)
        for equation in (_transposed_product(one, sources) or one for one in jaxpr.eqns):
            if (product := sums.get(id(equation))) is not None:
                tensors[equation.outvars[0]] = self._fused(equation, product, read)
                continue
            self._within.append(equation)
            try:
                results = self._apply(equation, list(map(read, equation.invars)))
            except UnsupportedError as error:
                reason = self._describe(str(error))
                self.effects += [reason] * bool(equation.effects)
                results = [
                    self._unsupported(reason, variable.aval) for variable in equation.outvars
                ]
            self._within.pop()
            tensors.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _fused(self, total: JaxprEqn, product: JaxprEqn, read: Callable[[Any], Tensor]) -> Tensor:
        first = total.invars[0] is product.outvars[0]
        a, b, c = map(read, (*product.invars, total.invars[first]))
        if total.primitive.name == "sub":
            a, c = (a, self.build.map("neg", c)) if first else (self.build.map("neg", a), c)
        return self.build.map("fmuladd", a, b, c)

    def _constant(self, contents: Any, aval: Any) -> Tensor:
        return self.build.constant(as_native(contents), native_dtype(aval.dtype))

    def _apply(self, equation: JaxprEqn, operands: list[Tensor]) -> Sequence[Tensor]:
        name = equation.primitive.name
        if name in CALLS:
            return self.inline(equation.params[CALLS[name]], operands)
        rule = lapack.rewrite_for(equation) if self._has_lapack else None
        rule = rule or RULES.get(name) or CONTROL.get(name) or REWRITES.get(name)
        if rule is None:
            raise UnsupportedError
        avals: list[Any] = [variable.aval for variable in (*equation.invars, *equation.outvars)]
        forms = [(aval.shape, native_dtype(aval.dtype)) for aval in avals]
        if any(aval.size > _MAX_ELEMENTS for aval in avals):
            raise UnsupportedError(f"more than {_MAX_ELEMENTS:,} elements")

        parameters = _parameters(rule, equation)
        results: Any
        if name in RULES:
            results = rule(self.build, *operands, **parameters)
        elif name in CONTROL:
            results = rule(self.build, self.inline, *operands, **parameters)
        else:
            program = rewritten(rule, equation, parameters)
            self._rewriting += 1
            results = self.inline(program, operands)
            self._rewriting -= 1
        results = [results] if isinstance(results, Tensor) else results
        if [(x.shape, x.dtype) for x in results] != forms[len(operands) :]:
            raise UnsupportedError("results of an unexpected form")
        return results

    def _unsupported(self, reason: str, aval: Any) -> Tensor:
        try:
            dtype = native_dtype(aval.dtype)
        except UnsupportedError:
            dtype = BOOL  # whatever reads it is refused too
        out = Tensor.new(getattr(aval, "shape", ()), dtype)
        self.build.ops.append(ir.Unsupported(out.value, reason))
        return out

    def _describe(self, detail: str) -> str:
        """Name the current primitive, and the innermost line outside JAX that led to it."""
        lines = (source_info_util.summarize(one.source_info) for one in reversed(self._within))
        line, name = next(filter(None, lines), ""), self._within[-1].primitive.name
        return name + f" with {detail}" * bool(detail) + f" at {line}" * bool(line)


def _used_once(jaxpr: Any) -> dict[int, JaxprEqn]:
    """Map the `id` of each variable that is read just once to the equation that gives it."""
    uses = count_uses(jaxpr)
    return {
        id(x): equation for equation in jaxpr.eqns for x in equation.outvars if uses[id(x)] == 1
    }


def _transposed_product(equation: JaxprEqn, sources: dict[int, JaxprEqn]) -> JaxprEqn | None:
    """Rewrite (A'B)' as B'A. JAX writes a layer's gradient so, which reads across its rows."""
    if equation.primitive.name != "transpose" or tuple(equation.params["permutation"]) != (1, 0):
        return None
    product: Any = sources.get(id(equation.invars[0]))
    if product is None or product.primitive.name != "dot_general":
        return None
    summed, batch = product.params["dimension_numbers"]
    if batch[0] or any(x.aval.ndim != 2 for x in product.invars):
        return None
    turned = product.params | {"dimension_numbers": (summed[::-1], batch)}
    return product.replace(invars=product.invars[::-1], outvars=equation.outvars, params=turned)


def _sums_of_products(jaxpr: Any, sources: dict[int, Any], everywhere: bool) -> dict[int, JaxprEqn]:
    """Map the `id` of each sum or difference to a product that it may be fused with."""
    products = {
        variable: equation
        for variable, equation in sources.items()
        if equation.primitive.name == "mul"
        and (everywhere or FUSED in str(equation.source_info.name_stack))
        and {x.aval.dtype.name for x in (*equation.invars, *equation.outvars)} in _FLOATS
    }
    return {
        id(equation): products[id(variable)]
        for equation in jaxpr.eqns
        if equation.primitive.name in ("add", "sub")
        for variable in equation.invars
        if id(variable) in products
    }


def _parameters(rule: Callable[..., Any], equation: JaxprEqn) -> dict[str, Any]:
    understood, given = _keywords(rule), {}
    for name, value in equation.params.items():
        if name in understood:
            given[name] = value
        elif not (value is None or name in _HARMLESS or _asks_for_accuracy(name, value)):
            raise UnsupportedError(f"{name}={value}")
    if missing := [name for name, needed in understood.items() if needed and name not in given]:
        raise UnsupportedError(f"no parameter {missing[0]}")
    return given


def _asks_for_accuracy(name: str, value: Any) -> bool:
    """Recognise a request for precision, which native arithmetic always meets."""
    if name == "precision":
        return isinstance(value, tuple) and all(isinstance(x, jax.lax.Precision) for x in value)
    return name == "accuracy" and isinstance(value, jax.lax.AccuracyMode)


@functools.cache
def _keywords(rule: Callable[..., Any]) -> dict[str, bool]:
    parameters = inspect.signature(rule).parameters.values()
    return {p.name: p.default is p.empty for p in parameters if p.kind is p.KEYWORD_ONLY}
