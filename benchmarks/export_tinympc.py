"""Generates TinyMPC's code. It runs in TinyMPC's own environment, on problem.npz in the folder that it is given."""

# ruff: noqa: SLF001

import shutil
import sys
from pathlib import Path

import numpy as np
import tinympc

folder = Path(sys.argv[1])
problem = dict(np.load(folder / "problem.npz"))
A, B, Q, R = (problem[name] for name in "ABQR")


def solver(rho):
    """Its set-up adds rho to the weights twice, so taking it off once gives the problem as stated."""
    made = tinympc.TinyMPC()
    weights = Q - rho * np.eye(len(Q)), R - rho * np.eye(len(R))
    made.setup(A, B, *weights, int(problem["horizon"]) + 1, rho=rho, u_min=problem["u_min"], u_max=problem["u_max"])
    return made


def iterations(rho):
    made, total = solver(rho), 0
    for x in problem["states"]:
        made.set_x0(x)
        made.solve()
        total += made._solver.solution.iter
    return total


# The public `codegen` goes on to build a Python module, which is not needed.
solver(min(R.max() * 4.0 ** np.arange(-3, 3), key=iterations))._solver.codegen(f"{folder}/", False)
shutil.copytree(Path(tinympc.__file__).parent / "codegen/codegen_src", folder, dirs_exist_ok=True)
