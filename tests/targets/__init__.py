"""Builds exported C, and runs it in a closed loop on the host or on an emulated Cortex-M. Benchmarks use it too."""

import ctypes
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np

import scream

LOOP = Path(__file__).with_name("loop.c")
STRICT = [
    "-std=c99",
    "-pedantic",
    "-Wall",
    "-Wextra",
    "-Wvla",
    "-Wshadow",
    "-Wdouble-promotion",
    "-Wconversion",
    "-Werror",
]
SANITIZED = ["-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
BOARDS = {
    "cortex-m4": ("mps2-an386", ["-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"]),
    "cortex-m7": ("mps2-an500", ["-mcpu=cortex-m7", "-mfpu=fpv5-d16", "-mfloat-abi=hard"]),
}
HAS_ARM = all(map(shutil.which, ("arm-none-eabi-gcc", "qemu-system-arm")))


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[:4000]}")
    return done.stdout


class Instance:
    """One exported controller, in memory of its own."""

    def __init__(self, library, export):
        self.library, self.memory, self.inputs = library, np.full(export.ram, 255, np.uint8), len(export.controller.K)
        self.call("init")

    def call(self, function, *arguments):
        given = [np.asarray(each, float) if isinstance(each, list) else each for each in arguments]
        words = [ctypes.c_void_p(each.ctypes.data) if np.ndim(each) else each for each in (self.memory, *given)]
        words = [ctypes.c_int64(each) if isinstance(each, int) else each for each in words]
        return getattr(self.library, f"ctl_{function}")(*words)

    def step(self, x):
        u = np.zeros(self.inputs)
        assert self.call("step", x, u) >= 0
        return u


def built(controller, folder, **options):
    """The export, and a maker of instances. The build is strict."""
    export = scream.export_c(controller, folder, **options)
    run(folder, "cc", *STRICT, "-shared", "-fPIC", "ctl.c", "-lm", "-o", "ctl.so")
    library = ctypes.CDLL(str(folder / "ctl.so"))
    return export, lambda: Instance(library, export)


def bare(folder, program, *warnings):
    """Translated kernels, with the prefix t, as a library; and an instance. Its t_run returns a double."""
    lines = [f"#include <{name}.h>" for name in ("math", "stdbool", "stdint", "string")]
    lines += ["typedef double t_real;", *program.record_types, "typedef struct {", *program.members, "} t_instance;"]
    lines += [*program.settings, *program.constants, *program.starts, *program.helpers, *program.functions]
    lines += ["long t_init(t_instance *self) {", *program.initialisation, "return (long)sizeof *self; }", ""]
    (folder / "t.c").write_text("\n".join(lines))
    run(
        folder,
        "cc",
        "-std=c99",
        "-pedantic",
        *warnings,
        "-Werror",
        "-O2",
        "-shared",
        "-fPIC",
        "t.c",
        "-lm",
        "-o",
        "t.so",
    )
    library, instance = ctypes.CDLL(folder / "t.so"), ctypes.create_string_buffer(program.ram)
    library.t_run.restype = ctypes.c_double
    assert library.t_init(instance) == program.ram
    return library, instance


def write_plant(folder, controller, disturbance, *, passes=1, replays=0, **more):
    """For a plant whose state is measured, with no delay and no operating point. `more` are further arrays."""
    plant, cost = controller.plant, controller.cost
    sizes = {"STATES": len(plant.A), "CHANNELS": plant.E.shape[1], "ROWS": len(disturbance)}
    lines = [f"#define {name} {value}" for name, value in (sizes | {"PASSES": passes, "REPLAYS": replays}).items()]
    lines += ["#define HAS_HEALTH"] * ("ctl_health" in (folder / "ctl.h").read_text())
    arrays = {"A": plant.A, "B": plant.B, "E": plant.E, "Q": cost.Q, "R": cost.R, "D": disturbance}
    for name, values in (arrays | {"U_MIN": controller.u_min, "U_MAX": controller.u_max} | more).items():
        lines.append(f"static const double {name}[] = {{{str(np.nan_to_num(values).ravel().tolist())[1:-1]}}};")
    (folder / "plant.h").write_text("\n".join(lines) + "\n")


def on_host(folder, flags=("-O2",)):
    run(folder, "cc", *STRICT, *flags, "-c", "ctl.c")
    run(folder, "cc", *flags, "-I.", LOOP, "ctl.o", "-lm", "-o", "loop")
    return json.loads(run(folder, "./loop"))


def replay(folder, readings, actions, flags):
    """The seconds of a step on the host: the least, over ten replays of a loop, of the mean."""
    np.hstack([readings, actions]).tofile(folder / "loop.bin")
    run(
        folder,
        "cc",
        *flags,
        "-I.",
        LOOP.with_name("replay.c"),
        "ctl.c",
        f"-DROWS={len(readings)}",
        "-lm",
        "-o",
        "replay",
    )
    return float(run(folder, "./replay"))


def on_arm(folder, core, *defines, built=False):
    """Adds the instructions of each step, the stack, and the flash that the controller's object takes.

    Products and sums are fused, as GCC does unless it is given a strict -std.
    """
    board, flags = BOARDS[core]
    if not built:
        run(folder, "arm-none-eabi-gcc", *STRICT, *flags, "-ffp-contract=fast", "-O2", "-c", "ctl.c")
    code, initialised, zeroed = map(int, run(folder, "arm-none-eabi-size", "ctl.o").splitlines()[1].split()[:3])
    link = ["--specs=rdimon.specs", "-Wl,--section-start=.vectors=0", "-lm", "-o", "loop.elf"]
    run(folder, "arm-none-eabi-gcc", *flags, "-O2", "-I.", *defines, LOOP, "ctl.o", *link)
    quiet = ["-display", "none", "-monitor", "none", "-serial", "none", "-nic", "none"]
    emulator = ["qemu-system-arm", "-M", board, *quiet, "-semihosting", "-icount", "shift=7", "-kernel", "loop.elf"]
    return json.loads(run(folder, "timeout", "300", *emulator)) | {"flash": code, "static_ram": initialised + zeroed}
