import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from support import SMOLVLM, Loaded, write_idefics3, write_qwen, write_qwen3_vl

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the tolerances are those of fp32 on a CPU


@pytest.fixture(scope="session")
def qwen(tmp_path_factory):
    return Loaded(write_qwen(tmp_path_factory.mktemp("qwen")), max_pixels=140 * 140)


@pytest.fixture(scope="session")
def idefics3(tmp_path_factory):
    return Loaded(write_idefics3(tmp_path_factory.mktemp("idefics3")), max_pixels=64 * 64)  # 2 x 2 tiles


@pytest.fixture(scope="session")
def qwen3(tmp_path_factory):
    return Loaded(write_qwen3_vl(tmp_path_factory.mktemp("qwen3")), max_pixels=160 * 160)


@pytest.fixture(params=["qwen", "qwen3", "idefics3"])
def small(request):
    """Each architecture that reads pictures, small and with random weights."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def smolvlm():
    return Loaded(SMOLVLM, max_pixels=512 * 512)


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("CARE_TEST_DATA")):
        pytest.skip("CARE_TEST_DATA does not name the folder of real data")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def own_picture_cache(tmp_path_factory):
    os.environ["HF_ASSETS_CACHE"] = str(tmp_path_factory.mktemp("assets"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pytest_terminal_summary(terminalreporter):
    reports = [report for outcome in ("passed", "failed") for report in terminalreporter.getreports(outcome)]
    if rows := [row for report in reports for name, row in report.user_properties if name == "arithmetic"]:
        terminalreporter.section("ablation arithmetic: ours, and by the paper's formulas and scores")
        for what, ours, paper in [("", "ours", "paper"), *rows]:
            terminalreporter.line(f"{what:56}{ours:>10}{paper:>10}")
