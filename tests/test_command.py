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
