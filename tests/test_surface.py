"""The public names, and the direction of imports."""

import ast
import inspect
import subprocess
import sys

import typer.main
from cases import FIXTURES, ROOT

import scream
from scream.cli import app

SOURCE = ROOT / "src/scream"
LAYERS = [
    "learning",
    "models",
    "identification",
    "control",
    "simulation",
    "analysis",
    "files",
    "interop",
    "export",
    "studies",
    "cli",
]


def signature(function):
    found = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in found.parameters.values() if each.name != "self"]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def surface(module=scream, prefix="scream"):
    for name in module.__all__:
        value, path = getattr(module, name), f"{prefix}.{name}"
        if inspect.ismodule(value):
            yield from surface(value, path)
        elif not inspect.isclass(value):
            yield path + signature(value)
        else:
            ours = [kind for kind in value.__mro__ if kind.__module__.startswith("scream")]
            yield path + (signature(value) if any("__init__" in vars(kind) for kind in ours) else "")
            for member in sorted({member for kind in ours for member in vars(kind) if not member.startswith("_")}):
                part = getattr(value, member)
                yield f"{path}.{member}" + (signature(part) if inspect.isroutine(part) and callable(part) else "")
    if module is scream:
        for name, command in typer.main.get_command(app).commands.items():
            yield from (f"scream {name} {option}" for parameter in command.params for option in parameter.opts)


def test_the_public_surface_is_as_released():
    """Lines may be added to the file. None may go, or change in a way that breaks a caller."""
    assert list(surface()) == (FIXTURES / "surface.txt").read_text().splitlines()


def test_type_checkers_see_the_same_names():
    stub = ast.parse((SOURCE / "__init__.pyi").read_text())
    assert (
        sorted(alias.name for node in stub.body if isinstance(node, ast.ImportFrom) for alias in node.names)
        == scream.__all__
    )


def test_imports_point_one_way():
    def rank(parts):
        return LAYERS.index(parts[0]) if parts and parts[0] in LAYERS else -1

    for path in set(SOURCE.rglob("*.py")) - {SOURCE / "__main__.py"}:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    target = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                    if target.startswith("scream."):
                        assert rank(target.split(".")[1:]) <= rank(path.relative_to(SOURCE).parts), (
                            f"{path} imports {target}"
                        )


def test_the_core_loads_no_plotting_table_command_line_or_optional_library():
    script = (
        "import sys, scream; assert 'numba' not in sys.modules;"
        "scream.AutoScreamControl, scream.AutoScream, scream.simulate, scream.play, scream.load, scream.hindsight;"
        "print(*{name.split('.')[0] for name in sys.modules})"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {
        "matplotlib",
        "pandas",
        "typer",
        "rich",
        "pydantic",
        "jinja2",
        "cvxpy",
        "control",
        "river",
        "dask",
    } & set(loaded)
