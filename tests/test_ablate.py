"""Sweeps, their table, and a run that ends by its budget of tokens."""

import json
import re
import shutil
import sys

import pytest
import yaml
from safetensors.torch import load_file
from torch.testing import assert_close

from care import ablate, train
from care.ablation import jobs, results, sweep
from care.config_file import SWEEPS, load_config
from care.data import generate
from care.errors import InputError, Stopped
from care.report.build import report
from care.verifiers import verify

QUICK = ["cold_start.steps=3", "sampling.max_tokens=4", "data.prompts_per_step=2", "run.max_decoded_tokens=150"]
QUICK += [f"{key}=generated:tiles,pictures=4" for key in ("data.train", "data.val", "cold_start.data")]


def write(file, **settings):
    file.write_text(yaml.safe_dump(settings, sort_keys=False))
    return str(file)


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_the_lab_configs_differ_only_in_the_method_and_its_rate():
    def rest(name):
        config = load_config(f"lab/{name}")
        assert config.method == type(config.method)(name=name)
        return config.model_dump(exclude={"method": True, "run": {"dir"}, "optim": {"lr"}})

    assert rest("care") == rest("grpo") == rest("dapo") == rest("gspo")


def test_the_lab_tasks_traces_add_up_and_its_mistakes_do_not():
    problems = [*generate("tiles", "train", 100, seed=0), *generate("easy_tiles", "train", 100, seed=0)]
    assert {problem.extra["kind"] for problem in problems} == {"one", "two", "three", "four", "five"}
    for problem in problems:
        tiles = problem.images[0].args[0]
        assert int(problem.answer) == sum(tiles[colour] for colour in problem.question[4:-1].split())
        assert problem.reasoning.endswith(f" makes {problem.answer}.")
        assert not problem.mistake or not verify(problem.mistake.split()[-1], problem.answer).correct


@pytest.mark.parametrize("file", sorted(SWEEPS.glob("*.yaml")), ids=lambda file: file.stem)
def test_bundled_sweeps_have_one_cold_start_a_seed(file, tmp_path):
    plan = sweep.read_sweep(file.stem)
    planned = sweep.jobs(plan, tmp_path, [])
    kinds = 2 if file.stem == "search" else 1  # a model that may not search is taught from other traces
    assert sum(job.is_cold_start for job in planned) == kinds * len(plan.seeds)
    assert sum(not job.is_cold_start for job in planned) == len(plan.seeds) * len(plan.variants)


MINE = """
from care.agent import Agent
from care.methods import GRPO

def look(*, word: str = "a"):
    return word

class Plain(GRPO):
    class Keys(GRPO.Keys):
        rl_only = ("bonus",)
        bonus: float = 0
        style: str = "a"

class Acting(Plain):
    def agent(self, config):
        return Agent(config.agent, [look])

class Sifting(Plain):
    def prepare(self, train, val, traces):
        return train, traces[::2]
"""


@pytest.mark.parametrize(
    ("base", "shared", "apart"),
    [
        (
            "lab/search",
            "method.kl=0.5 method.search_factor=0.9 reward.format_weight=0 agent.threads=2 backend.retries=0",
            "method.search=false method.crop=none method.name=cgrpo agent.instructions=Look. backend.top_k=2",
        ),
        ("lab/search method.summaries=true judge.model=a", "judge.concurrency=2", "judge.model=b"),
        ("lab/search backend.search=retriever backend.url=http://a.invalid", "", "backend.url=http://b.invalid"),
        ("lab/cgrpo", "method.alpha=0 method.average=sequence optim.lr=0.1", "agent.max_result_tokens=9"),
        ("lab/visual_search", "method.in_loop_share=0", "method.frame=thousandths method.convert_traces=false"),
        (
            "lab/asl",
            "method.freeze_judge=true method.freeze_generator=true method.weights=separate",
            "method.generator_prompt=On{topic} method.likeness=0.5 data.val=generated:quiz,pictures=3",
        ),
        ("lab/grpo", "method.name=MINE:Plain agent.max_calls=1", "agent.tools=MINE:look method.name=MINE:Acting"),
        ("lab/grpo agent.tools=MINE:look", "method.name=care", "agent.word=b agent.max_calls=1"),
        ("lab/grpo method.name=MINE:Acting", "method.bonus=1 method.kl=0", "method.style=b reward.format_weight=0"),
        ("lab/grpo method.name=MINE:Sifting", "method.bonus=1", "method.style=b data.val_share=0.1"),
        ("lab/pearl method.over=search", "method.gate=false method.kl=0", "method.crop=none method.over=cgrpo"),
    ],
)
def test_variants_share_a_cold_start_unless_their_traces_may_differ(tmp_path, base, shared, apart):
    (tmp_path / "mine.py").write_text(MINE)

    def cold_start(*change):
        config, *keys = (word.replace("MINE", f"{tmp_path}/mine.py") for word in [*base.split(), *change])
        plan = sweep.Sweep(seeds=[0], variants={"one": {"config": config, "set": keys}})
        return sweep.jobs(plan, tmp_path, [])[-1].after.folder

    own = cold_start()
    assert [change for change in f"{shared} {apart}".split() if cold_start(change) != own] == apart.split()


def test_a_budget_of_tokens_ends_a_run_and_a_larger_one_goes_on(tmp_path, capsys):
    command = ["--config", "lab/grpo", f"run.dir={tmp_path}", *QUICK]
    for budget in (150, 150, 300):
        train.main([*command, f"run.max_decoded_tokens={budget}"])
        *earlier, last = lines(tmp_path / "metrics.jsonl")
        spent = sum(line["decoded_tokens"] for line in earlier)
        assert spent < budget <= spent + last["decoded_tokens"] == last["total_decoded_tokens"]
        assert (
            "val_accuracy" in last and json.loads((tmp_path / "run.json").read_text())["exported_step"] == last["step"]
        )
    assert [line for line in capsys.readouterr().out.splitlines() if " left" in line][-1].endswith("| 00:00 left")


def test_a_sweep_shares_its_cold_start_resumes_and_names_a_failure(tmp_path, capsys):
    (tmp_path / "r.py").write_text("def f(response, row):\n    return len(response), len(response) % 2\n")
    settings = [*QUICK, f"reward.function={tmp_path}/r.py:f"]
    variants = {"grpo": {"config": "lab/grpo"}, "care": {"config": "lab/care", "against": "grpo"}}
    command = ["--sweep", write(tmp_path / "s.yaml", seeds=[3], variants=variants), "--out", str(tmp_path), *settings]
    ablate.main(command)
    assert len(list(tmp_path.glob("cold-starts/*"))) == 1 and (tmp_path / "curves.png").stat().st_size

    train.main(["--config", "lab/care", f"run.dir={tmp_path / 'alone'}", "run.seed=3", *settings])
    alone, swept = (load_file(tmp_path / run / "model/model.safetensors") for run in ("alone", "runs/care/seed-3"))
    assert_close(swept, alone, atol=1e-5, rtol=0)

    capsys.readouterr()
    ablate.main(command)
    assert "3 of 3 runs are already done" in capsys.readouterr().out
    with pytest.raises(SystemExit, match=r"a run failed: .*optim\.lr was .* and is now 0\.5.*train\.log"):
        ablate.main([*command, "optim.lr=0.5"])


def finish(out, name, seed, scores, pace=1, fields=({}, {}), **run):
    """A run from its seed's cold start, with a step of 100 tokens and `pace` seconds for each score but the first."""
    (folder := sweep.run_folder(out, name, seed)).mkdir(parents=True)
    run = {"seed": seed, "steps": 2} | run
    write(folder / "config.yaml", run=run, model={"path": f"cold-starts/{seed}/model"}, method={"name": "care"})
    for file, text in {"finished.json": json.dumps({"run": run}), "run.json": "{}", "train.log": ""}.items():
        (folder / file).write_text(text)
    steps = [
        {"step": step, "val_accuracy": score, "decoded_tokens": 100 * bool(step), "seconds": bool(step) * pace} | more
        for step, (score, more) in enumerate(zip(scores, [{}, *fields], strict=True))
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(step) + "\n" for step in steps))
    return folder


def table(out, **against):
    variants = {name: {"config": "tiny", "against": other} for name, other in against.items()}
    text = results.write_results(sweep.Sweep(seeds=range(5), variants=variants), out)
    head, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines())
    return {row[0]: dict(zip(head, row, strict=True)) for row in rows}


def test_the_table_pairs_seeds_and_finds_where_a_curve_matches(tmp_path):
    for name, finals in {"base": [0.5, 0.7, 0.6], "new": [0.62, 0.8, 0.68, 0.1]}.items():
        for seed, final in enumerate(finals):
            finish(tmp_path, name, seed, [0.2, final - 0.05, final], pace=len(finals))
    base, new = (list(row.values()) for row in table(tmp_path, base="new", new="base").values())
    # The gains are 12, 10 and 8, and t is 4.303. Half of its steps, each 4/3 as long, take it past 60.
    assert new[:2] + new[4:] == ["new", "4", "base, on 3", "+10.0 ± 5.0", "", "50%", "67%", "200", "8"]
    assert base == ["base", "3", "20.0", "60.0 ± 24.8", "new", "-10.0 ± 5.0", "0%", "never", "never", "200", "6"]


def test_a_variant_that_ends_ahead_has_matched_however_uneven_its_seeds(tmp_path):
    for seed, pace in enumerate([1, 3]):
        finish(tmp_path, "base", seed, [0.2, 0.4, 0.6], pace=2)
        finish(tmp_path, "new", seed, [0.2, 0.4, 0.61], pace)
    assert table(tmp_path, base=None, new="base")["new"]["Time to match"] == "100%"


@pytest.mark.parametrize(("noise", "kept"), [(0.001, "84%"), (0.02, None)])
def test_the_share_of_a_gain_that_an_ablation_keeps_is_given_if_there_is_a_gain(tmp_path, noise, kept):
    for seed, sign in enumerate([-1, 1]):
        for name, final in {"grpo": 0.4595, "anchor": 0.4985, "care": 0.5057 + sign * noise}.items():
            finish(tmp_path, name, seed, [0.4, 0.4, final])
    assert table(tmp_path, grpo=None, care="grpo", anchor="care")["anchor"].get("Gain kept") == kept


def test_repairs_are_pooled_and_a_small_clip_rate_shows(tmp_path):
    for seed, (repairs, clipped) in enumerate([(9, 2e-4), (4, 4e-4)]):
        steps = [{"repairs": 1, "repair_success": 1}, {"repairs": repairs, "repair_success": 0}]
        finish(tmp_path, "care", seed, [0.2] * 3, fields=[step | {"clipped_negative": clipped} for step in steps])
    row = table(tmp_path, care=None)["care"]  # 10% and 20%, and t is 12.706
    assert (row["Repaired, %"], row["Negatives clipped, %"]) == ("15.0 ± 63.5", "0.030 ± 0.127")


def test_further_columns_are_paired_by_seed(tmp_path, capsys):
    for seed, (share, gain) in enumerate([(0.2, 0.1), (0.6, 0.12), (0.4, 0.08)]):
        for name, more in {"grpo": {}, "cgrpo": {"val_calls": 3 + seed}}.items():
            last = {"val_reward_rubric_share": share + gain * bool(more), "calls": 4} | more
            finish(tmp_path, name, seed, [0.2] * 3, fields=[{"val_reward_rubric_share": 0, "calls": 2}, last])
    grpo, cgrpo = table(tmp_path, grpo=None, cgrpo="grpo").values()
    assert list(grpo.items())[-3:] == [("Calls", ""), ("Rubric share", "0.400 ± 0.497"), ("Δ Rubric share", "")]
    assert (cgrpo["Calls"], cgrpo["Δ Rubric share"]) == ("4.00 ± 2.48", "+0.100 ± 0.050")

    plan = sweep.Sweep(seeds=[0], variants={"cgrpo": {"config": "tiny"}}, columns=["calls", "val_cals"])
    assert re.search(r"Seconds \| calls \|\n.*\n.*\| 3.00  \|\n", results.write_results(plan, tmp_path))
    assert "has logged val_cals; the nearest field is val_calls" in capsys.readouterr().err
    assert json.loads((tmp_path / "results.json").read_text())["cgrpo"]["final/calls"] == [3]


def test_a_run_that_was_given_more_steps_counts_once_it_has_taken_them(tmp_path, capsys):
    with pytest.raises(InputError, match="no run of this sweep has finished"):
        table(tmp_path / "mistyped", care=None)
    assert not (tmp_path / "mistyped").exists()
    *_, last = (finish(tmp_path, "care", seed, [0.2] * 3, steps=2 + seed // 2) for seed in range(3))
    assert table(tmp_path, care=None)["care"]["Seeds"] == "3"
    assert "not run alike: care run.steps=2; care run.steps=3" in capsys.readouterr().err
    (last / "finished.json").write_text('{"run": {"steps": 2}}')
    assert table(tmp_path, care=None)["care"]["Seeds"] == "2" and not capsys.readouterr().err


def test_care_report_takes_a_sweeps_variants_by_name(tmp_path):
    def variants(folder):
        report([folder], tmp_path / "out")
        page = (tmp_path / "out/report.html").read_text()
        return re.findall(r"<tr><td>([^<]*)</td><td>(\d)</td><td>20.0</td>", page)

    for place, name in [("a", "one"), ("a", "two"), ("b", "one")]:
        for seed in range(2):
            folder = finish(tmp_path / place, name, seed, [0.2, 0.3, 0.4])
    shutil.copytree(folder, tmp_path / "a/cold-starts/seed-1")
    assert variants(tmp_path / "a") == [("one", "2"), ("two", "2")]
    assert variants(tmp_path) == [("a/one", "2"), ("two", "2"), ("b/one", "2")]


@pytest.mark.parametrize(
    ("script", "error", "message"),
    [
        ("echo MemoryError; exit 1", InputError, "a run failed: MemoryError"),
        ("kill -KILL $$", InputError, "a run failed: it was ended by a signal: Killed"),
        ("trap 'echo saved; exit 1' TERM; kill -TERM $PPID; for n in $(seq 99); do sleep 0.1; done", Stopped, "15"),
    ],
)
def test_a_sweep_tells_this_attempts_failure_and_leaves_no_run_behind(tmp_path, monkeypatch, script, error, message):
    (python := tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n")
    python.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(python))
    (log := tmp_path / "train.log").write_text("error: of an earlier attempt\n")
    with pytest.raises(error, match=message):
        jobs.run_all([sweep.Job(tmp_path, "tiny", ())], 1, 1)
    assert log.read_text().endswith("saved\n") == (error is Stopped) and not jobs.is_finished(tmp_path)


def test_a_sweeps_configs_may_lie_beside_it(tmp_path):
    write(tmp_path / "mine.yaml", extends="tiny", cold_start={"steps": 0})
    plan = sweep.read_sweep(write(tmp_path / "s.yaml", seeds=[0], variants={"a": {"config": "mine.yaml"}}))
    assert [job.config for job in sweep.jobs(plan, tmp_path, [])] == [str(tmp_path / "mine.yaml")]


@pytest.mark.parametrize(
    ("variants", "message"),
    [
        ({"a": {"config": "tiny", "against": "b"}}, "there is no variant 'b'"),
        ({"../a": {"config": "tiny"}}, "should match pattern"),
        ({"a": {"config": "tiny", "sets": []}}, "variants.a.sets: Extra inputs"),
        ({"a": {"config": "tiny", "set": ["optim.lrr=1"]}}, "the variant a: .*nearest valid one is optim.lr"),
        ({"a": {"config": "tiny", "set": ["data.val=null"]}}, "set data.val"),
        ({"a": {"config": "tiny", "set": ["run.seed=7"]}}, "sets run.dir and run.seed itself"),
    ],
)
def test_a_bad_sweep_is_named_before_anything_runs(tmp_path, variants, message):
    with pytest.raises(InputError, match=message):
        sweep.jobs(sweep.read_sweep(write(tmp_path / "s.yaml", seeds=[0], variants=variants)), tmp_path, [])
