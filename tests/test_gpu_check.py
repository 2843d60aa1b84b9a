"""`make gpu-check` in its small mode, so that it cannot rot, and that it can fail."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from pretend_gpu import kernel, pretend_gpu
from support import CPU

from benchmarks.gpu_check import __main__ as command
from benchmarks.gpu_check import random_model
from benchmarks.gpu_check.parity import check_parity
from benchmarks.gpu_check.report import Report
from care.config import MemoryConfig
from care.model.source import locate
from care.model.weights import empty_model


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["gpu-check", *arguments])
    with pytest.raises(SystemExit) as end:
        command.main()
    return end.value.code


def test_the_small_mode_passes():
    arguments = [sys.executable, "-m", "benchmarks.gpu_check", "--small", "memory.recompute=true"]
    result = subprocess.run(arguments, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    for words in "LoRA of rank 32", "12 of 64 + 12 tokens", "TFLOP/s", "decoding", "all checks passed":
        assert words in result.stdout


def test_a_wrong_kernel_that_nothing_else_caught_fails_the_check(qwen, monkeypatch, capsys):
    monkeypatch.setattr("benchmarks.gpu_check.parity.attend_plainly", lambda *arguments: 1.1 * kernel(*arguments))
    with pretend_gpu(monkeypatch):
        assert run(monkeypatch, "--small", "--model", str(qwen.source.folder)) == 1
    failed = [line for line in capsys.readouterr().out.splitlines() if line.startswith("  FAILED")]
    assert len(failed) == 2 and all("cache, against transformers" in line for line in failed)


def test_rounding_in_bf16_does_not_fail_it(small, monkeypatch):
    report = Report()
    with pretend_gpu(monkeypatch):
        check_parity(small.chat, MemoryConfig(precision="bf16"), CPU, report)
    assert not report.failed


def test_after_running_out_of_memory_it_tries_lighter_settings(qwen, monkeypatch, capsys):
    def check_speed(config, *_):
        if not config.memory.offload_optimizer:
            raise torch.OutOfMemoryError

    monkeypatch.setattr(command, "check_parity", lambda *_: None)
    monkeypatch.setattr(command, "check_speed", check_speed)
    assert run(monkeypatch, "--small", "--model", str(qwen.source.folder)) == 0
    assert capsys.readouterr().out.count("ran out of memory") == 2


def test_with_no_gpu_it_says_so(monkeypatch):
    assert not torch.cuda.is_available() and "finds no GPU" in run(monkeypatch)


@pytest.mark.parametrize(("name", "billions"), [("Qwen2.5-VL-3B", 3.75), ("Qwen2.5-VL-7B", 8.29)])
def test_the_real_shapes_have_the_published_sizes(tmp_path, name, billions):
    random_model.describe(random_model.REAL[name], tmp_path / "model")
    weights = empty_model(locate(str(tmp_path / "model"))).parameters()
    assert round(sum(weight.numel() for weight in weights) / 1e9, 2) == billions


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(("ranks", "program"), [(1, "python"), (8, "torchrun")])
def test_make_leaves_out_torchrun_for_one_process(ranks, program):
    make = ["make", "--dry-run", "--silent", "--old-file=install", "gpu-check", f"NPROC={ranks}"]
    printed = subprocess.check_output(make, cwd=Path(__file__).parents[1], text=True)
    assert printed.startswith(f".venv/bin/{program} ") and "-m benchmarks.gpu_check" in printed
