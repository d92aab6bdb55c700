"""What kernels work on: named tuples of arrays, each of which is constant, persists, or is scratch.

A field's annotation gives its role, and a plain `Array` persists. Checkpoints leave out what is scratch, and
exported C puts what is constant in flash. Plain numbers in a tuple are constants.
"""

import functools
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self, TypeAlias, get_type_hints

import numpy as np
from numpy.typing import NDArray

Role: TypeAlias = Literal["constant", "persistent", "scratch"]

Constant: TypeAlias = Annotated[NDArray[np.float64], "constant"]  # no kernel writes it
Scratch: TypeAlias = Annotated[NDArray[np.float64], "scratch"]  # means nothing between steps
Indices: TypeAlias = NDArray[np.int64]
ConstantIndices: TypeAlias = Annotated[NDArray[np.int64], "constant"]
ScratchIndices: TypeAlias = Annotated[NDArray[np.int64], "scratch"]
Scalars: TypeAlias = NDArray[Any]


class ByPrecision(float):
    """A constant for kernels that has another value, `single`, in C that is exported in single precision."""

    single: float

    def __new__(cls, double: float, single: float = 0.0) -> Self:
        constant = super().__new__(cls, double)
        constant.single = single
        return constant


def scalars(**values: float) -> Scalars:
    """Named numbers that a kernel can change: `state.now[0]["steps"] += 1`."""
    fields = [(name, np.int64 if isinstance(value, int) else np.float64) for name, value in values.items()]
    return np.array([tuple(values.values())], dtype=np.dtype(fields, align=True))


@functools.cache
def roles(kind: type) -> dict[str, Role]:
    """The role of each field of a state's class."""
    hints = get_type_hints(kind, include_extras=True)
    return {name: getattr(hint, "__metadata__", ("persistent",))[0] for name, hint in hints.items()}


def leaves(state: Any, *wanted: Role, path: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    """A writable view of every array in `state`, or of those with the `wanted` roles, named as "hedge/weights"."""
    for name, role in roles(state.__class__).items():
        part = getattr(state, name)
        if isinstance(part, tuple):
            yield from leaves(part, *wanted, path=f"{path}{name}/")
        elif isinstance(part, np.ndarray) and (role in wanted or not wanted):
            if part.dtype.names:
                yield from ((f"{path}{name}/{field}", part[field]) for field in part.dtype.names)
            else:
                yield path + name, part
