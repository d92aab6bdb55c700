"""Times deluca's GPC. It runs in deluca's own environment: arrays in a .npz file in, seconds a step out."""

import importlib
import sys
import time

import deluca.core
import jax
import numpy as np

# The GPC of version 0.0.17 uses two names that its own package and today's JAX no longer define.
deluca.core.JaxObject = object
jax.ops.index_update = lambda array, index, value: array.at[index].set(value)
GPC = importlib.import_module("deluca.agents._gpc").GPC

with np.load(sys.argv[1]) as problem:
    A, B, Q, R, states, memory = (problem[name] for name in ("A", "B", "Q", "R", "states", "memory"))
controller = GPC(A, B, Q, R, H=int(memory), HH=int(memory), lr_scale=1e-6)
times = []
for state in states[:600]:
    start = time.perf_counter()
    np.asarray(controller(state[:, None]))
    times.append(time.perf_counter() - start)
print(np.median(times[100:]))  # the first steps compile
