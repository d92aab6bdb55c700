"""Files are written whole, keep their permissions, and leave no drafts."""

import os
import stat
import subprocess
import sys

import pytest

from scream.files.atomic import replacing, write_text


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")
@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_a_file_keeps_its_mode_and_its_draft_is_no_more_open(tmp_path, mode):
    path = tmp_path / "a.txt"
    path.touch()
    path.chmod(mode)
    with replacing(path) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) & ~mode == 0
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_a_failed_save_changes_nothing(tmp_path):
    write_text(tmp_path / "a.txt", "old")
    with pytest.raises(TypeError), replacing(tmp_path / "a.txt") as file:
        file.write("text, where bytes are needed")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.txt", "old")]


def test_the_next_save_removes_the_drafts_of_a_killed_one(tmp_path):
    script = (
        "import os; from scream.files.atomic import replacing\nwith replacing('a.txt'), replacing('a.txt'): os._exit(1)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False)
    assert len(list(tmp_path.iterdir())) == 2
    write_text(tmp_path / "a.txt", "new")
    assert [path.name for path in tmp_path.iterdir()] == ["a.txt"]


def test_a_save_leaves_alone_another_that_is_under_way(tmp_path):
    with replacing(tmp_path / "a.txt") as file:
        file.write(b"slow")
        write_text(tmp_path / "a.txt", "quick")
        assert (tmp_path / "a.txt").read_text() == "quick"
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.txt", "slow")]
