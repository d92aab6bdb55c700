"""Passes a named tuple of arrays to kernels by reference.

Numba would unpack every array of the tuple at each call, and copy them all into each callee. For a
controller's fifty arrays that takes longer than the step itself, and triples the time to compile.
Here the addresses and shapes are written once into a table, and kernels get the table's address.
"""

import hashlib
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model, unbox
from numba.extending import NativeValue
from numba.np.arrayobj import populate_array


class Reference(types.Type):  # type: ignore[misc]
    """The Numba type of a table. `fields` gives each field's type, and the word at which it starts."""

    def __init__(self, kind: type, fields: dict[str, tuple[Any, int]]) -> None:
        self.kind, self.fields = kind, fields
        layout = hashlib.sha256(repr(fields).encode()).hexdigest()[:12]
        super().__init__(name=f"{kind.__name__}_{layout}")


class Table:
    """The table of `state`. It keeps the arrays alive; whoever uses `address` must keep the table alive."""

    def __init__(self, state: Any) -> None:
        words: list[int] = []
        self.state, self.type = state, _lay_out(state, words)
        self.words = np.array(words, np.int64)
        self.address = self.words.ctypes.data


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


register_model(Reference)(models.OpaqueModel)


@unbox(Reference)  # type: ignore[untyped-decorator]
def _from_address(_: Reference, address: Any, unboxing: Any) -> Any:
    return NativeValue(unboxing.pyapi.long_as_voidptr(address))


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
        loaded = builder.load(builder.bitcast(builder.gep(table, [constant(8 * (offset + index))]), as_type.as_pointer()))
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
