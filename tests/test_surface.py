"""The public names, and the direction of imports."""

import ast
import graphlib
import inspect
import re
import subprocess
import sys

import pytest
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
    "live",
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


def test_the_public_surface_is_as_listed():
    assert list(surface()) == (FIXTURES / "surface.txt").read_text().splitlines()


def parameters(line):
    """Its name, and its positional and keyword parameters, each with whether it may be left out."""
    name, bracket, rest = line.partition("(")
    found = ast.parse(f"def f({re.sub('<.*?>', '...', rest) if bracket else ')'}: ...").body[0].args
    found.args = found.posonlyargs + found.args
    optional = [False] * (len(found.args) - len(found.defaults)) + [True] * len(found.defaults)
    positional = [(each.arg, given) for each, given in zip(found.args, optional, strict=True)]
    keywords = {each.arg: given is not None for each, given in zip(found.kwonlyargs, found.kw_defaults, strict=True)}
    return name, (positional, dict(positional) | keywords)


@pytest.mark.parametrize("release", ["surface-1.txt", "surface-2.txt", "surface-3.txt"])
def test_every_call_that_a_release_took_is_still_taken(release):
    today = dict(map(parameters, surface()))
    for name, (positional, named) in map(parameters, (FIXTURES / release).read_text().splitlines()):
        assert name in today
        assert [each for each, _ in today[name][0][: len(positional)]] == [each for each, _ in positional], name
        assert named.keys() <= today[name][1].keys(), name
        assert all(optional or named.get(each) is False for each, optional in today[name][1].items()), name


def test_type_checkers_see_the_same_names():
    stub = ast.parse((SOURCE / "__init__.pyi").read_text())
    assert (
        sorted(alias.name for node in stub.body if isinstance(node, ast.ImportFrom) for alias in node.names)
        == scream.__all__
    )


def imports():
    """Each module's imports of the package's other modules, those inside functions too."""
    paths = {".".join(path.relative_to(SOURCE).with_suffix("").parts): path for path in SOURCE.rglob("*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items() if not name.startswith("__")}
    found = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                target = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                if target.startswith("scream."):
                    target = target.removeprefix("scream.")
                    found[name] |= {target if target in paths else target.rpartition(".")[0]} & paths.keys()
    return found


def test_imports_point_one_way_and_make_no_circle():
    def rank(module):
        folder = module.split(".")[0]
        return LAYERS.index(folder) if folder in LAYERS else -1

    graph = imports()
    assert "control.loop" in graph["control.controller"]
    assert [(name, other) for name in graph for other in graph[name] if rank(other) > rank(name)] == []
    graphlib.TopologicalSorter(graph).prepare()


def test_the_core_loads_no_plotting_table_command_line_or_optional_library():
    script = (
        "import sys, scream; assert 'llvmlite' not in sys.modules;"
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


if __name__ == "__main__":
    (FIXTURES / "surface.txt").write_text("".join(f"{line}\n" for line in surface()))
