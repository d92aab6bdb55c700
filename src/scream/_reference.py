"""Passes named tuples of arrays, and other kernels, to kernels by reference.

Numba would unpack every array of the tuple at each call, and copy them all into each callee. For a
controller's fifty arrays that takes longer than the step itself. Here the addresses and shapes are written
once into a table, and kernels get the table's address.

A bound kernel is passed the same way, and reached with `call`. Its machine code is then shared rather
than compiled again into each caller, so stepping from Python and a compiled run execute the same code.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, intrinsic, lower_getattr_generic, models, register_model, unbox
from numba.np.arrayobj import populate_array


class Reference(types.Type):  # type: ignore[misc]
    """The Numba type of a table. `fields` gives each field's type, and the word at which it starts."""

    def __init__(self, kind: type, fields: dict[str, tuple[Any, int]]) -> None:
        self.kind, self.fields = kind, fields
        layout = hashlib.sha256(repr(fields).encode()).hexdigest()[:12]
        super().__init__(name=f"{kind.__name__}_{layout}")


class Callee(types.Type):  # type: ignore[misc]
    """The Numba type of a bound kernel's table: the address of its code, then those of its `bound` tables."""

    def __init__(self, result: Any, bound: int, free: tuple[Any, ...]) -> None:
        self.result, self.bound, self.free = result, bound, free
        super().__init__(name=f"Callee({result}, {bound}, {free})")


class Table:
    """Keeps `owned`, which the words point into, alive. Whoever uses `address` must keep the table alive."""

    def __init__(self, kind: Reference | Callee, words: list[int], owned: object) -> None:
        self.type, self.words, self.owned = kind, np.array(words, np.int64), owned
        self.address = self.words.ctypes.data


def state_table(state: Any) -> Table:
    words: list[int] = []
    return Table(_lay_out(state, words), words, state)


def callee_table(compiled: Any, bound: list[Table], free: tuple[Any, ...]) -> Table:
    code = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    kind = Callee(types.unliteral(compiled.signature.return_type), len(bound), free)
    return Table(kind, [code, *(table.address for table in bound)], bound)


def _lay_out(state: Any, words: list[int]) -> Reference:
    fields, start = {}, len(words)
    for name, value in state._asdict().items():
        offset = len(words) - start
        if isinstance(value, tuple):
            kind = _lay_out(value, words)
        elif isinstance(value, np.ndarray):
            if not (value.flags.c_contiguous and value.flags.writeable):
                raise TypeError(f"{type(state).__name__}.{name} must be a writable, C-ordered array")
            kind = numba.typeof(value)
            words += [value.ctypes.data, *value.shape]
        else:
            kind = types.float64 if isinstance(value, float) else types.int64
            words.append(int(np.float64(value).view(np.int64)) if isinstance(value, float) else int(value))
        fields[name] = kind, offset
    return Reference(type(state), fields)


def _from_address(_: Any, address: Any, unboxing: Any) -> Any:
    return NativeValue(unboxing.pyapi.long_as_voidptr(address))


for _kind in (Reference, Callee):
    register_model(_kind)(models.OpaqueModel)
    unbox(_kind)(_from_address)


@infer_getattr
class _FieldTypes(AttributeTemplate):  # type: ignore[misc]
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:
        return reference.fields[name][0] if name in reference.fields else None


@lower_getattr_generic(Reference)  # type: ignore[untyped-decorator]
def _read_field(context: Any, builder: Any, reference: Reference, table: Any, name: str) -> Any:
    kind, offset = reference.fields[name]

    def constant(value: int) -> Any:
        return context.get_constant(types.intp, value)

    def word(index: int, as_type: Any) -> Any:
        loaded = builder.load(
            builder.bitcast(builder.gep(table, [constant(8 * (offset + index))]), as_type.as_pointer())
        )
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))  # lets loops hoist it
        return loaded

    if isinstance(kind, Reference):
        return builder.gep(table, [constant(8 * offset)])
    if not isinstance(kind, types.Array):
        return word(0, context.get_value_type(kind))
    item = context.get_data_type(kind.dtype)
    shape = [word(1 + axis, context.get_value_type(types.intp)) for axis in range(kind.ndim)]
    strides = [constant(context.get_abi_sizeof(item))]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(kind)(context, builder)
    populate_array(array, word(0, item.as_pointer()), shape, strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


def _type_call(_: Any, callee: Callee, *given: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = builder.bitcast(values[0], cgutils.voidptr_t.as_pointer())
        code, *tables = (builder.load(cgutils.gep_inbounds(builder, words, i)) for i in range(1 + callee.bound))
        kinds = (*(types.voidptr,) * callee.bound, *callee.free)
        pairs = zip(cgutils.unpack_tuple(builder, values[1]), signature.args[1], callee.free, strict=True)
        arguments = [*tables, *(context.cast(builder, *pair) for pair in pairs)]
        function = builder.bitcast(code, context.call_conv.get_function_type(callee.result, kinds).as_pointer())
        return context.call_conv.call_function(builder, function, callee.result, kinds, arguments)[1]

    return callee.result(callee, types.StarArgTuple.from_types(given)), generate


call: Callable[..., int] = intrinsic(_type_call)  # call(bound_kernel, *its other arguments), inside a kernel
