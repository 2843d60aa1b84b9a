"""What every command shares."""

import re
import subprocess
import sys

import pytest


@pytest.mark.parametrize("command", ["train", "ablate", "export", "report.command"])
def test_help_waits_for_no_library(command):
    words = [sys.executable, "-X", "importtime", "-m", f"care.{command}", "--help"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "usage:" in done.stdout and "care.command" in done.stderr
    assert not re.search(r"\| +(numpy|yaml|pydantic|jinja2|tqdm|torch)\b", done.stderr)


def test_a_file_that_a_users_code_leaves_open_is_written_out(tmp_path):
    log = tmp_path / "log.txt"
    (tmp_path / "mine.py").write_text(f"class Mine:\n    log = open({str(log)!r}, 'w')\n    log.write('kept')\n")
    program = (
        "import sys\nfrom care.command import one_message\nfrom care.plugins import load_plugin\n"
        "with one_message():\n    load_plugin(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", program, f"{tmp_path / 'mine.py'}:Mine"], check=True)
    assert log.read_text() == "kept"


def test_a_file_that_a_script_leaves_open_is_written_out_after_it_has_called_a_command(tmp_path):
    program = (
        "import sys\nfrom care.data_command import main\nlog = open('log.txt', 'w')\ndef note(text): log.write(text)\n"
        "sys.argv[1:] = 'check', 'generated:tiles,pictures=1'\nmain()\nnote('kept')"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert (tmp_path / "log.txt").read_text() == "kept"
