"""Every example in the manual and in the docstrings runs."""

import doctest
import importlib
import pkgutil
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from cases import ROOT
from plcs import free_port

import scream

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [module.name for module in pkgutil.walk_packages(scream.__path__, "scream.")]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search("```(python|console|toml)", page.read_text())],
    ids=lambda page: page.name,
)
def test_examples_in_the_manual(page, cli):
    """Blocks run in order. A TOML block is saved under the name in its first line."""
    namespace = {}
    for language, block in re.findall(r"```(python|console|toml)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            if name := re.match(r"# (\w+\.py)\n", block):
                Path(name[1]).write_text(block)
            exec(block, namespace)
        elif language == "toml":
            Path(block.split()[1]).write_text(block)
        else:
            for command in re.findall(r"^\$ scream (.*)", block, re.MULTILINE):
                status, _, errors = cli(*shlex.split(command))
                assert status == 0, errors


def test_the_simulated_plc_is_tried_by_pasting_one_block(tmp_path):
    """In fewer steps, on a free port, and with a PLC that is slow to start."""
    block = re.search(r"```sh\n(.*?)```", (ROOT / "docs/live.md").read_text(), re.DOTALL)[1]
    block = re.sub(r"--steps \d+", "--steps 30 --no-page", block)
    block = re.sub(r"(scream plc \w+)", rf"(sleep 3; exec \1 --port {free_port()} --steps 3000)", block)
    block = block.replace("scream ", f"{shlex.quote(sys.executable)} -m scream ")
    subprocess.run(["sh", "-ec", block], cwd=tmp_path, check=True, timeout=180)
    assert (tmp_path / "report.html").exists()


def test_examples_in_docstrings():
    results = [doctest.testmod(importlib.import_module(name)) for name in MODULES]
    assert sum(result.attempted for result in results) > 50
    assert sum(result.failed for result in results) == 0


def test_the_manual_names_only_what_exists_and_all_that_is_public():
    tests = "".join(path.read_text() for path in (ROOT / "tests").glob("*.py"))
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", re.sub("```.*?```", "", page.read_text(), flags=re.S)):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
        for name in re.findall(r"`(test_\w+)`", page.read_text()):
            assert f"def {name}(" in tests, f"{page.name} names {name}"
    api = (ROOT / "docs/api.md").read_text()
    assert [name for name in scream.__all__ if not re.search(rf"\b{name}\b", api)] == []
