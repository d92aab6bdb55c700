"""Turns kernels into a typed tree (`ir`), and that into machine code. `scream.export` turns the same tree into C."""
