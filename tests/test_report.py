"""The report: what a run logs for it, what it says, and how it behaves in a browser."""

import base64
import csv
import io
import json
import math
import re
import shutil
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from PIL import Image
from processes import Job
from support import noise, problem

from benchmarks.explorer_picture import chromium, take_picture
from care import evaluate, explorer, metrics, train
from care.agent import Agent
from care.distributed import World
from care.errors import ToolError
from care.learner import Learner
from care.loss import TokenClip
from care.prompting import PromptConfig
from care.record import Part
from care.report import live, sections, signature
from care.report.command import main as care_report
from care.report.curves import Curve, curve, over_seeds
from care.report.cycles import cycles_section
from care.report.episodes import episodes_section
from care.report.plot import plot
from care.report.runs import Run
from care.report.variants import variants
from care.rollout import Batch, Rollout, Sample
from care.statistics import mean_and_margin
from care.tools import AgentConfig
from care.verifiers import Box

MARKUP = "</script><script>window.ran=1</script><img src=x onerror='window.ran=1'><!--<b>&amp;{{7*7}}\u2028"


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def write_lines(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))


def logged_groups(folder):
    return [line for file in sorted(folder.glob("explorer/*")) for line in lines(file)]


def titles(folder):
    return re.findall("<h2>(.*?)</h2>", (folder / "report.html").read_text())


def fake_run(folder, scores=(0.2, 0.4), method=None, seed=0, fields=None, **more):
    """A step for each score but the first, of 100 tokens and 2 seconds."""
    config = {"run": {"dir": str(folder), "seed": seed}, "method": method or {"name": "care"}} | more
    log = [
        {"step": step, "decoded_tokens": 100 * bool(step), "seconds": 2.0 * bool(step)}
        | {"val_accuracy": score, "val_interval": [score - 0.1, score + 0.1]}
        | (fields or {})
        for step, score in enumerate(scores)
    ]
    write_lines(folder / "metrics.jsonl", log)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    (folder / "run.json").write_text("{}")
    return folder


def fake_eval(folder, model, count=100, decoding=None, **accuracies):
    setup = {"model": str(model), "count": count, "scorer": {"name": "official"}, "decoding": decoding or {"seed": 0}}
    summary = {name: {"accuracy": p, "interval": [p - 0.05, p + 0.05]} | setup for name, p in accuracies.items()}
    folder.mkdir(parents=True)
    (folder / "summary.json").write_text(json.dumps(summary))
    return folder


def rollout(text, given=0, about=None, **fields):
    """A token for each character."""
    offsets = np.arange(len(text))[:, None] + [0, 1]
    chosen = np.arange(len(text)) >= given
    return Rollout(about or problem(0), None, [0] * len(text), chosen, np.zeros(chosen.sum()), text, offsets, **fields)


def episodes(qwen, *traces, about=None):
    """A group's line, as a run would log it. The first episode is the right one."""

    def zoom(episode, left: int):
        """Look closely."""
        if left < 0:
            raise ToolError(MARKUP)
        return ["Here:", Part(noise(left, (300, 200)), Box(left, 0, left + 75, 35))]

    def echo(text: str, times: int = 1):
        """Say it back."""
        return text * times

    policy, about = qwen.policy(), about or problem(1, gold_box=(15, 7, 30, 70))
    agent = Agent(AgentConfig(max_calls=99, instructions=""), [zoom, echo])
    rollouts = policy.episode_traces([replace(about, response=trace) for trace in traces], agent)
    for index, each in enumerate(rollouts):
        each.correct, each.advantage, each.parts = not index, -1.0 if index else 1.0, {"iou": 0.25, MARKUP: 1}
        each.notes |= {"fault": "<b>", "box": None if index else Box(15, 14, 60, 70)}
    batch = Batch([Sample.sequence_mean(each, TokenClip()) for each in rollouts], rollouts)
    (group,) = explorer.group_lines(1, batch, "", World())
    return group, rollouts


def call(name, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def run_report(*arguments):
    care_report(list(map(str, arguments)))


def refusal(*arguments):
    with pytest.raises(SystemExit) as exit:
        run_report(*arguments)
    return str(exit.value)


@pytest.fixture(scope="module")
def config(qwen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    (folder / "reward.py").write_text("def reward(response, row):\n    return (n := len(response) % 3 == 0) * 1.0, n\n")
    noise(0, (1024, 256)).save(folder / "wide.png")
    rows = [{"question": f"Sum {n}?", "answer": str(n), "reasoning": "Add.", "images": ["wide.png"]} for n in range(7)]
    write_lines(folder / "rows.jsonl", rows)
    settings = {
        "run": {"steps": 4, "save_every": 2, "val_every": 0, "keep_best": False},
        "model": {"path": str(qwen.source.folder)},
        "prompt": {"max_pixels": 56 * 112},
        "data": {"train": str(folder / "rows.jsonl"), "val": str(folder / "rows.jsonl"), "prompts_per_step": 6},
        "method": {"name": "care", "group_size": 4, "repair": True, "token_weights": "region"},
        "reward": {"function": f"{folder / 'reward.py'}:reward"},
        "sampling": {"max_tokens": 5},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    return folder / "config.yaml"


def trained(config, folder, *overrides):
    train.main(["--config", str(config), f"run.dir={folder}", *overrides])
    return folder


@pytest.fixture(scope="module")
def whole(config):
    return trained(config, config.parent / "whole")


# What a run logs


def test_the_explorer_logs_what_was_trained(whole):
    groups, everything = logged_groups(whole), [line for file in whole.glob("rollouts/*") for line in lines(file)]
    assert len(groups) == 4 * explorer.GROUPS and {"repaired", "repair_failed"} <= {group["kind"] for group in groups}
    for group in groups:
        own = [
            line for line in everything if (line["step"], line["problem_id"]) == (group["step"], group["problem_id"])
        ]
        assert group["question"] == f"Sum {group['answer']}?"
        assert Image.open(io.BytesIO(base64.b64decode(group["pictures"][0]))).size == (512, 128)
        for shown, line in zip(group["rollouts"], own, strict=True):
            spans = shown["spans"]
            assert "".join(span[0] for span in spans) == line["response"]
            assert (shown["role"], shown["advantage"]) == (line["role"], line["advantage"])
            assert sum(tokens for _, source, tokens, _ in spans if source == "sampled") == line["tokens"]
            assert sum(tokens * share for _, _, tokens, share in spans) == pytest.approx(
                int(line["advantage"] != 0), 0.01
            )
            if line["role"].startswith("repair"):
                assert [span[1] for span in spans[:3]] == ["kept", "cue", "sampled"]
                assert spans[1][0] == PromptConfig().repair_cue


def test_the_totals_agree_with_the_rollouts(whole):
    for line in lines(whole / "metrics.jsonl")[1:]:
        own = lines(whole / f"rollouts/step-{line['step']:06}.jsonl")
        repairs = [each for each in own if each["role"].startswith("repair")]
        wrong, repaired, everyone = (
            sum(abs(each["advantage"]) for each in part)
            for part in ([each for each in own if not each["correct"]], [r for r in repairs if r["correct"]], own)
        )
        assert (line["repairs"], line["repair_tokens"]) == (len(repairs), sum(each["tokens"] for each in repairs))
        assert (line["signal_failures"], line["signal_repairs"]) == pytest.approx(
            (wrong / everyone, repaired / everyone)
        )
    assert line["val_seconds"] > 0 and line["log_seconds"] > 0


def test_under_a_token_mean_a_long_failure_holds_more_of_the_signal():
    pair = [rollout("a", correct=True, advantage=1.0), rollout("bbb", advantage=-1.0)]
    for mean, share in [(Sample.sequence_mean, 0.5), (Sample.token_mean, 0.75)]:
        batch = Batch([mean(each, TokenClip()) for each in pair], pair)
        assert metrics.totals(batch, World()) == {"signal_failures": pytest.approx(share)}


def test_the_sample_is_bounded_and_has_each_kind():
    assert [sum(map(explorer.is_sampled, range(1, steps + 1))) for steps in (16, 1000, 10**6)] == [16, 63, 143]
    problems = [problem(0, "?" * 10**5, id=f"p{n}", order=n) for n in range(30)]
    rollouts = [
        rollout("x" * 6000, about=each, correct=each.order == 29 and n == 39) for each in problems for n in range(40)
    ]
    rollouts[-1].advantage = 1.0
    groups = explorer.group_lines(1, Batch([], rollouts), "", World())
    assert [group["problem_id"] for group in groups] == ["p0", "p1", "p2", "p29"] and groups[-1]["kind"] == "mixed"
    assert len(groups[-1]["rollouts"]) == 17 and groups[-1]["rollouts"][-1]["correct"]
    assert [span[1:3] for span in groups[0]["rollouts"][0]["spans"]] == [
        ["sampled", 2500],
        ["omitted", 1000],
        ["sampled", 2500],
    ]
    assert len(json.dumps(groups)) < 400_000


def test_an_episode_is_logged_turn_by_turn(qwen, pytestconfig):
    turns = [call("zoom", left=30), call("zoom", left=-1), "<think>So.</think><answer>4</answer>"]
    group, (first, _) = episodes(qwen, "".join(turns), turns[0] + "No.")
    shown, other = group["rollouts"]
    spans = [each["spans"] for each in [*shown["calls"], shown]]
    assert ["".join(span[0] for span in own) for own in spans] == turns and shown["ending"] == "reply"
    assert sum(tokens * share for own in spans for _, _, tokens, share in own) == pytest.approx(1, 0.01)
    assert sum(each["given_tokens"] for each in shown["calls"]) == len(first.ids) - first.length
    assert [(each["tool"], bool(each["error"])) for each in shown["calls"]] == [("zoom", 0), ("zoom", 1)]
    assert shown["calls"][0]["result"] == [{"text": "Here:"}, {"picture": 0, "box": [0.2, 0, 0.7, 0.5]}]
    assert other["calls"][0]["result"] == shown["calls"][0]["result"] and group["gold_box"] == [0.1, 0.1, 0.2, 1]
    assert shown["answer_box"] == [0.1, 0.2, 0.4, 1] and "answer_box" not in other
    assert [Image.open(io.BytesIO(base64.b64decode(each))).size for each in group["result_pictures"]] == [(160, 107)]
    page = (pytestconfig.rootpath / "docs/metrics.md").read_text()
    records = [group, shown, shown["calls"][0], *shown["calls"][0]["result"]]
    assert not {field for record in records for field in record if f"`{field}`" not in page}


def test_a_long_episode_is_bounded(qwen, monkeypatch):
    for name, limit in {"CALLS": 4, "RESULT_PICTURES": 2, "RESULT_CHARACTERS": 20}.items():
        monkeypatch.setattr(explorer, name, limit)
    zooms = "".join(call("zoom", left=left) for left in range(5))
    group, _ = episodes(qwen, zooms + call("echo", text="ab", times=30) + "Done.")
    calls = group["rollouts"][0]["calls"]
    assert [(each["number"], each["result"][-1].get("picture")) for each in calls[:3]] == [(1, 0), (2, 1), (5, None)]
    assert calls[3]["result"] == [{"text": "ababababab … ababababab"}] and len(group["result_pictures"]) == 2


def test_two_ranks_log_the_same_groups(config, whole, tmp_path):
    job = Job(["--config", str(config), f"run.dir={tmp_path}", "run.steps=1"], ranks=2)
    assert job.wait() == [0, 0], job.stderr
    assert logged_groups(tmp_path) == logged_groups(whole)[: explorer.GROUPS] and titles(tmp_path) == titles(whole)
    ours, theirs = (lines(folder / "metrics.jsonl")[1] for folder in (tmp_path, whole))
    assert all(ours[name] == theirs[name] for name in ("signal_failures", "signal_repairs", "repairs", "wrong_groups"))


def test_the_report_follows_a_run_through_a_crash_and_a_resume(config, whole, tmp_path, monkeypatch):
    update, seen = Learner.update, []

    def crashing(*arguments):
        seen.append(
            re.search(r"step (\d)</p>", file.read_text())[1] if (file := tmp_path / "report.html").exists() else None
        )
        if len(seen) == 4:
            raise KeyboardInterrupt
        return update(*arguments)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Learner, "update", crashing)
        trained(config, tmp_path)
    assert seen == [None, None, "2", "2"] and "step 3</p>" in (tmp_path / "report.html").read_text()
    assert {group["step"] for group in logged_groups(trained(config, tmp_path, "run.steps=2"))} == {1, 2}
    assert logged_groups(trained(config, tmp_path)) == logged_groups(whole)


def test_a_broken_report_costs_a_run_one_warning(config, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(live, "run_page", lambda run: 1 / 0)
    assert (trained(config, tmp_path, "run.steps=2") / "model").is_dir()
    assert capsys.readouterr().err.count("report.html could not be written") == 1


def test_each_method_gets_the_sections_that_apply(config, whole, tmp_path):
    first, last = (
        ["Learning", "Failure explorer", "Learning from failures"],
        ["Where the time went", "Health", "Config"],
    )
    assert titles(whole) == [*first, "The √K′ fit", *last]
    assert titles(dapo := trained(config, tmp_path / "dapo", "method.name=dapo", "run.steps=1")) == first + last
    assert "<h3>batch_filled</h3>" in (text := (dapo / "report.html").read_text()) and "Repair success" not in text
    assert titles(trained(config, tmp_path / "sft", "method.name=sft", "run.steps=1")) == ["Learning", *last]


def test_every_logged_field_is_documented(whole, pytestconfig):
    page = (pytestconfig.rootpath / "docs/metrics.md").read_text()
    records = [*lines(whole / "metrics.jsonl"), *lines(whole / "rollouts/step-000001.jsonl"), *logged_groups(whole)]
    records += [*lines(whole / "validation/step-000000.jsonl"), *records[-1]["rollouts"]]
    assert not {field for record in records for field in record if f"`{field}`" not in page}


# What the report says


def test_it_is_rebuilt_from_the_folder_alone_and_without_torch(whole, tmp_path):
    ignored = shutil.ignore_patterns("report.html", "model", "checkpoints")
    copy = shutil.copytree(whole, tmp_path / whole.name, ignore=ignored)
    with (copy / "metrics.jsonl").open("a") as log:
        log.write('{"step": 5, "accu')
    code = (
        "import sys; from care.report.command import main; main(); assert not {'torch', 'matplotlib'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code, copy], check=True)
    assert (copy / "report.html").read_bytes() == (whole / "report.html").read_bytes()


def test_calls_and_the_rewards_parts_are_drawn_once_each(tmp_path):
    fields = {"calls": 2, "val_calls": 1.5, "failed_calls": 0.5, "reward_iou": 0.3, "val_reward_iou": 0.4}
    for seed in range(2):
        run = fake_run(tmp_path / f"runs/{seed}", seed=seed, fields=fields | {"val_reward_solved": 1})
    run_report(run)
    run_report(tmp_path / "runs", "--out", tmp_path)
    alone, both = (re.findall("<h3>(.*?)</h3>", (each / "report.html").read_text()) for each in (run, tmp_path))
    assert alone == ["Accuracy", "Calls in an episode", "Failed calls", "iou", "solved"]
    assert both[1:] == ["Calls in an episode", "Failed calls", "iou in validation", "solved in validation"]
    assert [figure.value for figure in episodes_section(Run(run)).figures] == ["1.50", "0.50"]


def test_self_learning_is_shown_cycle_by_cycle(tmp_path):
    def validation(right, paid, agreement):
        scores = {"val_accuracy": right, "val_interval": [right - 0.1, right + 0.1], "val_judge_agreement": agreement}
        return scores | {"val_judge_pay": paid, "val_judge_gap": paid - right}

    steps = [
        {"cycle": 0} | validation(0.2, 0.15, 0.6),
        {"cycle": 1, "question_difficulty": 0.2, "question_variety": 0.9, "questions_duplicate": 0.1},
        {"cycle": 1, "question_difficulty": 0.4, "question_variety": 0.7, "questions_giveaway": 0},
        {"cycle": 1, "judge_agreement": 0.75} | validation(0.3, 0.3, 0.7),
        {"cycle": 1, "judge_gap": 0.1, "ends_cycle": True} | validation(0.5, 0.75, 0.8),
        {"cycle": 2, "question_difficulty": 0.5, "pool_size": 1200},
    ]
    log = [{"step": step, "accuracy": 0.5, "phase": "judge"} | line for step, line in enumerate(steps)]
    write_lines(fake_run(tmp_path) / "metrics.jsonl", log)
    section = cycles_section(Run(tmp_path))
    assert section.tables[0].rows == [
        ["0", "0", "–", "–", "–", "60.0", "15.0", "20.0 [10.0, 30.0]", "−5.0"],
        ["1", "4", "30.0", "80.0", "75.0", "80.0", "75.0", "50.0 [40.0, 60.0]", "+25.0"],
        ["2, unfinished", "5", "50.0", "–", "–", "–", "–", "–", "–"],
    ]
    assert [figure.value for figure in section.figures] == ["1", "80.0%", "+25.0 points"]
    right, paid = section.charts[0].curves["cycle"]
    assert (right.x, right.y, right.high, paid.y) == ([0, 1], [0.2, 0.5], pytest.approx([0.3, 0.6]), [0.15, 0.75])
    assert [each.label for each in section.charts[-1].curves["cycle"]] == ["duplicate"]
    assert [each.label for each in sections.learning(Run(tmp_path)).charts[0].curves["step"]] == ["validation"]
    run_report(tmp_path)
    assert titles(tmp_path) == ["Learning", "Self-learning", "Config"]


def test_students_interval():
    for count, t in [(2, 12.7062), (3, 4.3027), (5, 2.7764), (31, 2.0423), (501, 1.9647)]:
        values = np.arange(count)
        assert mean_and_margin(values)[1] == pytest.approx(t * values.std(ddof=1) / math.sqrt(count), 1e-4)


def test_curves_against_each_axis_and_over_seeds(tmp_path):
    log = Run(fake_run(tmp_path, [0.2, 0.3, 0.5])).log
    ends = [list(curve(log, "val_accuracy", axis).x) for axis in ("step", "tokens", "seconds")]
    assert ends == [[0, 1, 2], [0, 100, 200], [0, 2, 4]]
    assert curve(log, "val_accuracy").low == pytest.approx([0.1, 0.2, 0.4])
    mean = over_seeds([Curve("", [0, 10], [0, 1]), Curve("", [0, 20], [0, 1]), Curve("", [], [])], "both")
    assert (list(mean.x), list(mean.y)) == ([0, 10], [0, 0.75]) and mean.high[1] == pytest.approx(0.75 + 12.7062 / 4)


def test_the_fit_takes_subgroups_before_their_repair(tmp_path):
    def group(name, *negatives):
        roles = [("anchor", 1), ("replaced", negatives[0]), *(("negative", each) for each in negatives[1:])]
        roles += [("repaired", 1), ("unused", 0.5)]
        return [{"step": 1, "problem_id": name, "role": role, "reward": reward} for role, reward in roles]

    rescued = [{"step": 1, "problem_id": "d", "role": role, "reward": 0} for role in ("pseudo_anchor", "negative")]
    rows = [*group("a", 0), *group("b", 0, 0), *group("c", 0.1, 0.1, 0, 0), *rescued]
    write_lines(fake_run(tmp_path) / "rollouts/step-000001.jsonl", rows)
    section = signature.signature_section(Run(tmp_path))
    anchors, negatives, *_ = section.charts[0].curves["K′"]
    assert list(anchors.x) == [1, 2, 4] and anchors.y == pytest.approx([1, math.sqrt(2), 1.9863], abs=1e-4)
    assert negatives.y == pytest.approx([-1, -1 / math.sqrt(2), -1.9863 / 4], abs=1e-4)
    assert ["Pearson, anchor/√K′ with ζ", "1.000", "0.998"] in section.tables[0].rows


def test_a_million_rollouts_make_a_small_report_in_little_memory(whole, tmp_path):
    last = lines(whole / "metrics.jsonl")[-1]
    write_lines(fake_run(tmp_path) / "metrics.jsonl", [last | {"step": step} for step in range(2001)])
    write_lines(tmp_path / "rollouts/all", (lines(whole / "rollouts/step-000001.jsonl") * 20)[:500])
    write_lines(tmp_path / "explorer/all", [logged_groups(whole)[0] | {"question": "?" * 100_000}] * 4)
    for step in range(1, 2001):
        for kind in ["rollouts", "explorer"][: 1 + explorer.is_sampled(step)]:
            (tmp_path / kind / f"step-{step:06}.jsonl").symlink_to("all")
    tracemalloc.start()
    run_report(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64 << 20 and 3 << 20 < (tmp_path / "report.html").stat().st_size < sections.EXPLORER_BYTES + (1 << 20)


# Comparing runs


def test_runs_are_grouped_by_config_and_labelled_by_what_differs(tmp_path):
    care = {"name": "care", "repair": True, "kl": 0.01}
    methods = [care, care, care | {"repair": False}, care | {"kl": 0}, {"name": "dapo", "kl": 0, "rounds": 4}]
    rates = [1, 1, 1, 1, 3]
    runs = [
        Run(fake_run(tmp_path / str(n), method=method, seed=n, optim={"lr": rates[n]}, trackers={"wandb": n == 1}))
        for n, method in enumerate(methods)
    ]
    labels = {each.label: len(each.runs) for each in variants(runs)}
    assert labels == {"care": 2, "care repair=false": 1, "care kl=0": 1, "dapo optim.lr=3": 1}
    assert [each.label for each in variants(runs[1:3])] == ["care repair=true", "care repair=false"]
    assert [len(each.runs) for each in variants(runs[:3], ["method.repair"])] == [3]


def test_unrelated_runs_are_labelled_by_their_folders(tmp_path):
    folders = ["tiny", "a/mine", "b/mine", "c/b/mine"]
    runs = [Run(fake_run(tmp_path / name, optim=dict.fromkeys("vwxyz", n))) for n, name in enumerate(folders)]
    assert [each.label for each in variants(runs[:3])] == ["care (tiny)", "care (a/mine)", "care (b/mine)"]
    assert variants(runs)[-1].label == "care optim.v=3 optim.w=3 optim.x=3 optim.y=3 optim.z=3"


def test_methods_by_benchmarks(tmp_path, capsys):
    for seed, score in enumerate([0.5, 0.6, 0.7]):
        run = fake_run(tmp_path / f"care{seed}", seed=seed)
        fake_eval(tmp_path / f"eval/care{seed}", f"{run.name}/model", mathvista=score, mmmu=0.4)
    fake_eval(tmp_path / "eval/again", run / "model", mathvista=0.7)  # no fourth seed
    fake_eval(tmp_path / "eval/early", run / "checkpoints/step-000001", mmmu=0.3, count=10)
    for seed, score in enumerate([0.40, 0.42]):
        fake_eval(
            tmp_path / f"eval/base{seed}", "Qwen/base", decoding={"temperature": 1, "seed": seed}, mathvista=score
        )
    run_report(tmp_path / "eval", "--out", tmp_path / "out")
    assert list(csv.reader((tmp_path / "out/report.csv").read_text().splitlines())) == [
        ["method", *(name + end for name in ("mathvista", "mmmu") for end in ("", " low", " high", " seeds"))],
        ["Qwen/base", "41.00", "28.29", "53.71", "2", "", "", "", ""],
        ["care", "60.00", "35.16", "84.84", "3", "40.00", "40.00", "40.00", "3"],
        ["care at step-000001", "", "", "", "", "30.00", "25.00", "35.00", "1"],
    ]
    assert r"Qwen/base & 2 & 41.0 {\scriptsize [28.3, 53.7]} & -- \\" in (tmp_path / "out/report.tex").read_text()
    assert "<td>60.0 [35.2, 84.8]</td>" in (tmp_path / "out/report.html").read_text()
    assert "The rows of mmmu were not evaluated alike: they differ in count" in capsys.readouterr().err

    fake_eval(tmp_path / "eval/part", run / "model", mmmu=0.9, count=10)
    assert "cannot be averaged as seeds" in refusal(tmp_path / "eval", "--out", tmp_path / "out")


@pytest.mark.parametrize("section", ["method", "scoring"])
def test_one_model_as_two_agents_is_not_one_score(tmp_path, section, capsys):
    def evaluation(name, model, value):
        file = fake_eval(tmp_path / "eval" / name, model, mine=0.5) / "summary.json"
        file.write_text(json.dumps({"mine": json.loads(file.read_text())["mine"] | {section: {"key": value}}}))

    evaluation("a", "one", 1)
    evaluation("b", "another", 2)
    run_report(tmp_path / "eval", "--out", tmp_path / "out")
    assert ("not evaluated alike" in capsys.readouterr().err) == (section == "scoring")  # rows may be other methods
    evaluation("c", "one", 2)
    assert f"differ in {section}" in refusal(tmp_path / "eval", "--out", tmp_path / "out")


def test_a_real_evaluation_finds_its_run_after_both_have_moved(whole, config, tmp_path):
    data = config.parent / "rows.jsonl"
    evaluate.main(
        ["--model", str(whole / "model"), "--data", str(data), "--out", str(tmp_path / "eval"), "sampling.max_tokens=2"]
    )
    moved = whole.rename(tmp_path / "moved")
    try:
        run_report(moved, tmp_path / "eval", "--out", tmp_path / "both.html")
    finally:
        moved.rename(whole)
    assert (tmp_path / "both.csv").read_text().splitlines()[1].startswith("care,0.00,0.00,35.43,1")


def test_text_stays_text_in_csv_latex_and_svg(tmp_path):
    name = "=cmd|'x'!A1;@y\n" + r"\input{a}_$^$%&#~<["
    fake_eval(tmp_path / "eval", name, **{"-1+1": 0.5})
    run_report(tmp_path / "eval", "--out", tmp_path / "out")
    head, row = csv.reader((tmp_path / "out/report.csv").read_text().splitlines())
    assert head[1] == "'-1+1" and row[0].startswith("'=cmd|'x'!A1;'@y \\input")
    escaped = r"\textbackslash{}input\{a\}\_\$\textasciicircum{}\$\%\&\#\textasciitilde{}\textless{}{[} & 1 &"
    assert escaped in (tmp_path / "out/report.tex").read_text()

    plot({"$^$": [Curve("_$\\x$ --><script>", [0, 1], [0.2, 0.4], [0.1, 0.3], [0.3, 0.5])]}, tmp_path / "plot.svg")
    assert not [node for node in ElementTree.parse(tmp_path / "plot.svg").iter() if "script" in node.tag]


def test_a_comparison_says_where_the_time_went(tmp_path):
    for seed, sampling in enumerate([0.25, 0.75]):
        fake_run(tmp_path / f"runs/{seed}", [0.2] * 2, seed=seed, fields={"collect_seconds": sampling})
    run_report(tmp_path / "runs", "--out", tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    assert "<th>Sampling and scoring</th><th>Updates</th></tr>" in page
    assert "<td>care</td><td>1.0 s</td><td>1.0 s</td>" in page


def test_the_plot(tmp_path):
    for seed in range(2):
        fake_run(tmp_path / f"runs/{seed}", [0.2, 0.4 + seed / 100], seed=seed)
    run_report(tmp_path / "runs", "--out", tmp_path / "out", "--plot", tmp_path / "plot.png")
    assert (0x2F, 0x6F, 0xDD) in {
        colour for _, colour in Image.open(tmp_path / "plot.png").convert("RGB").getcolors(10**5)
    }


def test_bad_input_gets_one_message_and_nothing_is_overwritten(tmp_path):
    assert "no such folder" in refusal(tmp_path / "absent")
    assert "holds no run" in refusal(tmp_path)
    run = fake_run(tmp_path / "run")
    assert "--ignore: model.pth" in refusal(run, "--ignore", "model.pth")
    (mine := tmp_path / "mine.html").write_text("mine")
    assert "not written by care-report" in refusal(run, "--out", mine) and mine.read_text() == "mine"
    assert "cannot write" in refusal(run, "--out", mine / "folder")
    (run / "metrics.jsonl").write_text('{"step": 0}\n[]\n')
    assert "metrics.jsonl, line 2" in refusal(run)
    (run / "config.yaml").write_text("run: [1]")
    assert "config.yaml is missing or damaged" in refusal(run)
    (tmp_path / "summary.json").write_text('{"mmmu": {"accuracy": "high"}}')
    assert "summary.json is damaged" in refusal(tmp_path)


# In a browser


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """A page must raise no error and ask for nothing. Its own policy is off, so that it cannot hide a fault."""
    faults, context = [], browser.new_context(viewport={"width": 380, "height": 800}, bypass_csp=True)

    def visit(folder):
        page, address = context.new_page(), (folder / "report.html").as_uri()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url == address or faults.append(request.url))
        page.goto(address)
        return page

    yield visit
    context.close()
    assert not faults


def test_markup_stays_text(visit, tmp_path):
    sets = {"val_sets": {MARKUP: {"accuracy": 0.5, "interval": [0.4, 0.6]}, "b": {"accuracy": 0.4, "interval": [0, 1]}}}
    for name in "ab":
        fake_run(tmp_path / name, method={"name": MARKUP + name}, fields={MARKUP: 1, "kl": math.nan} | sets)
    about = replace(problem(0, MARKUP, id=MARKUP, answer=MARKUP + "\ud83d"), choices=(MARKUP,))
    reply = rollout(MARKUP, 3, about, advantage=-1.0, notes={"role": MARKUP})
    batch = Batch([Sample.sequence_mean(reply, TokenClip())], [reply])
    write_lines(tmp_path / "a/explorer/step-000001.jsonl", explorer.group_lines(1, batch, "", World()))
    run_report(tmp_path / "a")
    fake_eval(tmp_path / "eval", MARKUP + "\ud83d", **{MARKUP: 0.5})
    run_report(tmp_path, "--out", tmp_path / "both")

    alone, both = visit(tmp_path / "a"), visit(tmp_path / "both")
    assert alone.locator(".words").text_content() == MARKUP and MARKUP in alone.locator(".question").text_content()
    for page in (alone, both):
        page.bring_to_front()
        page.locator(".large .canvas").last.hover()
        assert MARKUP in page.locator(".tip:visible").text_content()
        assert page.evaluate("window.ran") is None and not page.locator("img").count()
        assert page.locator("script:not([type])").count() == 1
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_an_episode_is_shown_turn_by_turn_and_its_text_stays_text(qwen, visit, tmp_path, monkeypatch):
    monkeypatch.setattr(explorer, "CALLS", 4)
    turns = [call("echo", text=MARKUP), call("zoom", left=-1), *[call("zoom", left=30)] * 3, MARKUP]
    group, _ = episodes(qwen, "".join(turns))
    write_lines(fake_run(tmp_path) / "explorer/step-000001.jsonl", [group])
    run_report(tmp_path)
    page = visit(tmp_path)
    assert page.locator(".words").all_text_contents() == [*turns[:2], *turns[3:]]
    assert page.locator(".skipped").text_content() == "1 turn left out of the report"
    assert page.locator(".shown").all_text_contents() == [MARKUP, f"Error: {MARKUP}", "Here:", "Here:"]
    assert re.fullmatch(r"zoom failed · \d+ tokens given, not trained", page.locator(".failed .note").text_content())
    assert "5 calls · stopped by itself · ill formed · fault: <b>" in page.locator(".reply").text_content()
    assert page.locator(".earned").text_content() in (f"iou 0.25 · {MARKUP} 1", f"{MARKUP} 1 · iou 0.25")
    whole, *boxes = (page.locator(f".boxes {each}").first.bounding_box() for each in ("img", ".view", ".answer"))
    for box, place in zip(boxes, ([30, 75, 35], [15, 45, 56]), strict=True):
        assert [box["x"] - whole["x"], box["width"], box["height"]] == pytest.approx(place, abs=1)
    assert page.evaluate("window.ran") is None and page.locator("img").count() == 4
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    page.locator("[type=search]").fill("here:")
    assert page.locator("output").text_content() == "1 of 1"


def test_the_best_and_the_worst_episode_come_first(qwen, visit, tmp_path):
    group, _ = episodes(qwen, "Best.", "Worst.", "Bad.", "Poor.", about=problem(0))
    group["rollouts"][1]["advantage"] = -2
    write_lines(fake_run(tmp_path) / "explorer/step-000001.jsonl", [group])
    run_report(tmp_path)
    assert visit(tmp_path).locator(".words:visible").all_text_contents() == ["Best.", "Worst."]


def test_a_control_character_is_shown_and_turns_no_text_around(visit, tmp_path):
    reply = rollout("\u202e12\x1b\n", about=problem(0, "\u2067?"))
    write_lines(
        fake_run(tmp_path) / "explorer/step-000001.jsonl", explorer.group_lines(1, Batch([], [reply]), "", World())
    )
    run_report(tmp_path)
    page = visit(tmp_path)
    codes = page.locator("[data-code]").evaluate_all("nodes => nodes.map(node => node.dataset.code)")
    left_edges = """node => [0, 1].map(at => {
        const range = new Range(), digits = node.firstChild.nextSibling;
        range.setStart(digits, at); range.setEnd(digits, at + 1);
        return range.getBoundingClientRect().left;
    })"""
    one, two = page.locator(".words > span").evaluate(left_edges)
    assert codes == ["2067", "202E", "001B"] and one < two


def test_the_explorer_steps_and_filters(visit, whole):
    page, groups = visit(whole), logged_groups(whole)

    def assert_shows(group):
        assert page.locator(".where").text_content().startswith(f"Step {group['step']} ")
        assert page.locator(".question").text_content() == group["question"]
        texts = ["".join(span[0] for span in each["spans"]) for each in group["rollouts"]]
        assert sorted(page.locator(".words").all_text_contents()) == sorted(texts)

    assert_shows([group for group in groups if group["kind"] == "repaired"][-1])
    assert page.locator(".reply h3").all_inner_texts()[2].startswith("Its repair")
    assert page.locator(".words .cue").text_content() == PromptConfig().repair_cue
    assert page.locator(".problem img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 512
    page.locator("[type=range]").fill("0")
    assert page.locator(".previous").is_disabled()
    page.locator(".next").click()
    assert_shows(groups[1])
    page.keyboard.press("ArrowRight")
    assert_shows(groups[2])

    page.get_by_role("button", name="Repair failed").click()
    failed = [group for group in groups if group["kind"] == "repair_failed"]
    assert page.locator("output").text_content().endswith(f" of {len(failed)}")
    page.locator("[type=range]").fill(str(len(failed) - 1))
    assert_shows(failed[-1])
    page.locator("[type=search]").fill(failed[0]["question"].upper())
    assert_shows([group for group in failed if group["question"] == failed[0]["question"]][-1])
    page.locator("[type=search]").fill("nowhere to be found")
    assert page.locator(".group").text_content() == "No group matches."


def test_the_charts_switch_axes_and_hide_curves(visit, whole):
    page = visit(whole)
    chart = page.locator(".chart").first
    page.get_by_role("button", name="decoded tokens").click()
    assert chart.get_by_role("img", name="Accuracy against decoded tokens").locator("polyline").count() == 2
    chart.get_by_role("button", name="training").click()
    assert chart.locator("polyline").count() == 1
    assert (
        "NaN" not in page.locator("main").inner_html() and page.evaluate("document.documentElement.scrollWidth") <= 380
    )


def test_the_readmes_picture(browser, whole, tmp_path):
    """Here the page's policy is on, and must let its script draw the groups."""
    for group in (1, 2):
        take_picture(browser, whole, tmp_path / f"{group}.png", group)
    assert (tmp_path / "1.png").read_bytes() != (tmp_path / "2.png").read_bytes()
