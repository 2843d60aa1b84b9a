"""Imports point one way, the map of the files is true, and the wheel holds what the checkout has."""

import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# A module may import from its own package and from lower layers.
LAYERS = [
    "train evaluate data_command ablate",
    "curation loop ablation",
    "trainer saver export dry_run evaluation trackers",
    "plan config_file validation skips saved_agent",
    "report explorer",
    "methods resuming",
    "run_folder",
    "envs",
    "judge snapshots",
    "inference judge_endpoint judge_text",
    "learner policy checkpoint lock stopping",
    "batching optimizer memory_plan shards replay",
    "episode",
    "framing",
    "agent",
    "calls syntax turn_taking",
    "sharding",
    "sampler config metrics settings",
    "cuda",
    "cache draw reward returns tools",
    "pauses",
    "model",
    "packing prompting plugins problems holdout judge_config distributed backends",
    "method_state",
    "command run_files strict_yaml",
    "errors rollout",
    "record console",
    "__init__ advantage loss verifiers data configs section files formats pulse statistics",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}
SOURCES = sorted([*ROOT.glob("care/*.py"), *ROOT.glob("care/*/*.py"), *ROOT.glob("care/*/*/*.py")])


@pytest.mark.parametrize("file", SOURCES, ids=lambda file: str(file.relative_to(ROOT)))
def test_imports_point_one_way(file):
    parts = file.relative_to(ROOT / "care").with_suffix("").parts
    for node in ast.walk(ast.parse(file.read_text())):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        names = [node.module] if getattr(node, "module", None) else [alias.name for alias in node.names]
        for target in (name.split(".")[0] for name in names):
            level = getattr(node, "level", 0)
            if level == 0:
                assert target != "care" and (target != "transformers" or parts[0] == "model")
            elif level == len(parts):
                assert DEPTH[target] > DEPTH[parts[0]], target


def test_the_architecture_page_maps_every_module_and_no_other():
    care, named = ROOT / "care", set()
    table = (ROOT / "docs/architecture.md").read_text().split("## Files")[1].split("\n\n")[2]
    for row in table.splitlines():
        folder = care
        for name, colon in re.findall(r"`([\w/]+(?:\.py|/))`(:?)", row):
            path = folder / name
            assert path.exists()
            named.add(path)
            folder = path if colon else folder
    packages = [file.parent for file in care.glob("*/__init__.py")]
    modules = [file for inner in (".", "model", "cuda", "envs", "methods") for file in (care / inner).glob("[!_]*.py")]
    assert {*packages, *modules} - named - {path.parent for path in named} == set()


def test_the_wheel_is_whole_and_runs_outside_the_checkout(tmp_path):
    ignored = shutil.ignore_patterns(".*", "runs", "build", "dist", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, tmp_path / "checkout", symlinks=True, ignore=ignored)
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, tmp_path / "checkout"]
    subprocess.run(command, check=True, capture_output=True)  # the wheel is built from the sdist
    names = {name for name in zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist() if ".dist-info" not in name}
    files = [*SOURCES, *ROOT.glob("care/configs/**/*.yaml"), *ROOT.glob("care/*/templates/*"), ROOT / "care/py.typed"]
    assert names == {file.relative_to(ROOT).as_posix() for file in files}

    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site]
    subprocess.run([*install, *tmp_path.glob("*.whl")], check=True, capture_output=True)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "check": True}
    assert subprocess.run(
        [sys.executable, "-c", "import care; print(care.__file__)"], capture_output=True, text=True, **outside
    ).stdout.startswith(str(site))
    subprocess.run([site / "bin/care-train", "--config", "tiny", "cold_start.steps=2", "run.steps=1"], **outside)
    assert (tmp_path / "runs/tiny/model/model.safetensors").is_file()
