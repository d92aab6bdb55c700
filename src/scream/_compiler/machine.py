"""Optimises LLVM's text for this processor, and loads the result into this process."""

import ctypes
import functools
import hashlib
import re
import threading
from collections.abc import Callable
from typing import Any

import llvmlite
import numpy as np

from scream._compiler import cache
from scream._compiler.entry import check_layout

LISTENERS: list[Callable[[], None]] = []  # each is told before anything is compiled

_LOCK = threading.Lock()  # LLVM's state is not safe to share
_FASTCALL = 0x80
_RECIPE = 3  # raise this when `_optimised` changes, since the cache cannot see that


class _Method(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.POINTER(_Method), ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class Code:
    """A module that defines "kernel" and "entry", loaded. It must outlive the functions made from it."""

    def __init__(self, name: str, text: str) -> None:
        with _LOCK:
            llvm, processor = _llvm(), _processor()
            digest = hashlib.sha256(repr((_RECIPE, llvmlite.__version__, processor, text)).encode()).hexdigest()
            key = f"{name}-{digest[:32]}"
            code = cache.read(key)
            if code is None:
                for notify in LISTENERS:
                    notify()
                code = _optimised(text)
                cache.write(key, code)
            for symbol in set(re.findall(r"@(Py\w+)", text)):
                llvm.add_symbol(symbol, ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, symbol)))
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target())
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self.address: int = self._engine.get_function_address("kernel")
            self._method = _Method(name.encode(), self._engine.get_function_address("entry"), _FASTCALL, None)

    def function(self, table: np.ndarray[Any, Any]) -> Callable[..., Any]:
        """The entry as a built-in function, whose `__self__` is `table`."""
        made: Callable[..., Any] = _new_function(self._method, table, None)
        return made


@functools.cache
def _llvm() -> Any:
    from llvmlite import binding

    check_layout()
    try:
        binding.check_jit_execution()
    except OSError as error:
        raise PermissionError(
            "this process may not make memory executable, so the compiled kernels cannot run. Allow that (under "
            "systemd, MemoryDenyWriteExecute=no; under SELinux, execmem), or export the controller as C elsewhere"
        ) from error
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.add_symbol("scream_ndarray", id(np.ndarray))
    return binding


@functools.cache
def _processor() -> tuple[str, str, str]:
    llvm = _llvm()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system; the processor's name implies them
        features = ""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def _target() -> Any:
    triple, name, features = _processor()
    relocation = "static" if triple.startswith("x86") else "default"
    return _llvm().Target.from_triple(triple).create_target_machine(name, features, 2, relocation, jit=True)


def _optimised(text: str) -> bytes:
    llvm, target = _llvm(), _target()
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=1)  # 2 compiles a fifth longer, and is no faster
    options.loop_vectorization = options.loop_interleaving = True
    options.loop_unrolling = False  # it took a quarter of the compilation, and gained nothing
    passes = llvm.create_pass_builder(target, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(target.emit_object(module))
