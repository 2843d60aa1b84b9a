"""The two timing programs: that they do the work that they say, and their arithmetic. Nothing here is timed."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import transformers
from support import write_text_model

from benchmarks import generate, results, run, step_care, workload
from benchmarks.interfaces import __main__ as interfaces
from benchmarks.interfaces.desk import Cost, Desk, Failed
from benchmarks.interfaces.probes import Probe, Run, probes
from benchmarks.turns import Side, Step, take_turns
from benchmarks.workload import Counts, Model, Workload
from care.config_file import bundled_configs, load_config
from care.files import json_lines


class Steps:
    """A `Turn` in this process, which ends its side after some steps."""

    def __init__(self, steps):
        self.left, self.counts, self.figures, self.restarts = steps, [], [], 0

    def start(self):
        if not self.left:
            raise SystemExit
        self.left -= 1

    def restart_clock(self):
        self.restarts += 1

    def end(self, counts, **figures):
        self.counts.append(counts)
        self.figures.append(figures)


def two_steps(side, work, folder, **options):
    with pytest.raises(SystemExit):
        side(turn := Steps(2), work, work.write_rows(folder, 2), **options)
    assert len(turn.counts) == 2 and all(map(work.is_done_by, turn.counts))
    return turn


def small_model(folder):
    """A random Llama, in which each of the workload's words is one token, as in the real ones."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(write_text_model(folder, "llama", vocab_size=1100))
    tokenizer.add_tokens(["Now", *(f" {word}" for word in workload._WORDS.split())])
    tokenizer.save_pretrained(folder)
    prompt = tokenizer.apply_chat_template(generate.conversation("Now"), add_generation_prompt=True, return_dict=False)
    return Model(str(folder), False, len(prompt) - 1)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return Workload(small_model(tmp_path_factory.mktemp("llama")), 2, 4, prompt_tokens=30, shortest=2, longest=12)


def test_each_group_has_short_and_long_replies():
    assert Workload(prompts=2, group_size=3, shortest=2, longest=64).lengths == [2, 8, 32, 4, 16, 64]
    assert Workload().lengths == [64] * 16
    tiny = [case.work.tiny().lengths for case in run.cases().values() if case.work]
    assert {*map(tuple, tiny)} == {(4, 4), (2, 4)}


def test_both_samplers_decode_the_prescribed_lengths(mixed, tmp_path):
    ours, peer = (two_steps(side.decode, mixed, tmp_path) for side in (step_care, generate))
    assert ours.counts == peer.counts and ours.restarts == peer.restarts == 2
    weights = 2 * (48 * (6 + 2 + 2) * 16 + 96 * 48 + 3 * 48 * 80 + 2 * 48) + 48 * 1100
    assert ours.figures[0] == {"flops": 2 * weights * (sum(mixed.lengths) - 8), "bytes": 4 * weights * 11}


@pytest.mark.parametrize(("row", "place"), [("grpo_text", 1), ("grpo_text", 2), ("grpo_long", 1)])
def test_trl_warms_up_on_one_micro_batch_and_then_trains_every_reply(row, place, mixed, tmp_path, monkeypatch):
    trainer = pytest.importorskip("trl").GRPOTrainer
    from benchmarks import step_trl

    options, compute_loss, shapes, updates = run.cases()[row].sides[place].options, trainer.compute_loss, [], []

    def watched(self, model, batch, **rest):
        shapes.append((*batch["prompt_ids"].shape, batch["completion_ids"].shape[1]))
        updates.append({int(state["step"]) for state in self.optimizer.state.values()} if self.optimizer else None)
        return compute_loss(self, model, batch, **rest)

    monkeypatch.setattr(trainer, "compute_loss", watched)
    with pytest.raises(SystemExit):
        step_trl.train(turn := Steps(2), mixed, mixed.write_rows(tmp_path, 2), **options)
    rows = options["micro_batch"]
    assert turn.counts[0] is None and mixed.is_done_by(turn.counts[1])
    assert shapes == [(rows, 30, longest) for longest in [12, *sorted(mixed.lengths)[rows - 1 :: rows]]]
    assert updates[:2] == [None, {1}]  # the timed step finds the optimizer's state made


def test_care_repairs_every_group_on_top_of_what_grpo_samples(mixed, tmp_path):
    care, grpo = (two_steps(step_care.train, mixed, tmp_path, **s.options) for s in run.cases()["care_vs_grpo"].sides)
    assert care.counts == grpo.counts and grpo.counts[0].trained_weights > 48 * 1100


@pytest.mark.parametrize("change", [{"reply_tokens": [4, 3]}, {"trained_weights": 8}, {"dtype": "torch.bfloat16"}])
def test_a_side_that_does_other_work_ends_the_run(change):
    work = Workload().tiny()
    right = Counts([work.prompt_tokens] * 2, [4, 4], 9, "torch.float32")
    run.check("row", work, {"ours": right, "peer": right})
    with pytest.raises(SystemExit, match="did not all do the work"):
        run.check("row", work, {"ours": right, "peer": right._replace(**change)})
    with pytest.raises(SystemExit, match="did not all do the work"):
        run.check("row", replace(work, prompt_tokens=5), {"ours": right, "peer": right})


@pytest.mark.parametrize(("words", "steps"), [([], [2, 1]), (["--steps", "3"], [3, 3])])
def test_a_row_with_no_target_is_timed_once_unless_steps_are_given(words, steps, monkeypatch):
    asked = []
    monkeypatch.setattr(run, "compare", lambda name, case, steps, *_: asked.append(steps))
    monkeypatch.setattr(run, "_ENVIRONMENT", {})
    monkeypatch.setattr(results, "report", str)
    run.main(["--tiny", "--only", "grpo_text", "grpo_long", *words])
    assert asked == steps


SIDES = """
import os, signal

def side(turn, log, name, dies=False):
    while True:
        turn.start()
        if dies:
            os.kill(os.getpid(), signal.SIGKILL)
        with open(log, "a") as file:
            file.write(name)
        turn.end(os.getpid())
"""


def test_sides_alternate_in_processes_of_their_own(tmp_path, monkeypatch):
    (tmp_path / "own_sides.py").write_text(SIDES)
    monkeypatch.syspath_prepend(tmp_path)
    sides = [Side(name, "own_sides:side", {"name": name}) for name in "ab"]
    rounds = list(take_turns(sides, [tmp_path / "log"], 3))
    assert (tmp_path / "log").read_text() == "ababab"
    assert len({step.counts for steps in rounds for step in steps}) == 2
    with pytest.raises(SystemExit, match="'c' was killed"):
        list(take_turns([*sides, Side("c", "own_sides:side", {"name": "c", "dies": True})], [tmp_path / "log"], 1))


def test_a_sides_peak_memory_is_its_own(tmp_path):
    """From a new process, since other tests have had this one's fork server load torch."""
    (tmp_path / "own_sides.py").write_text(SIDES)
    program = (
        f"import sys; sys.path.append({str(tmp_path)!r}); from benchmarks.turns import Side, take_turns; "
        "ballast = b'x' * (400 << 20); "
        f"[[step]] = take_turns([Side('a', 'own_sides:side', {{'name': 'a'}})], [{str(tmp_path / 'log')!r}], 1); "
        "print(step.peak_gib)"
    )
    assert 0 < float(subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[1])) < 0.2


def test_the_ratio_is_against_the_fastest_peer(tmp_path):
    def steps(*seconds, **figures):
        return [Step(each, 1 + place, None, figures) for place, each in enumerate(seconds)]

    sides = {"we": steps(1, 3, flops=1e9), "slow": steps(20, 20), "fast": steps(4, 6)}
    entry = {"name": "row", "target": 3} | results.summarise(sides, steps(1, flops=2e9) + steps(1, flops=1e9))
    assert [entry[key] for key in ("ours", "peer", "ratio", "ratio_range", "matrix_share")] == [2, 5, 2.5, [2, 4], 0.25]
    assert all(text in results.report([entry]) for text in ("2.50x (2.00 to 4.00)", "3x MISSED", "slow was slower"))
    once = {"name": "row", "target": None} | results.summarise({"we": steps(1), "peer": steps(4)})
    assert "4.00x (one step)" in results.report([once])

    for each in (entry, entry | {"name": "other"}, entry | {"ratio": 7}):
        results.save(each, file := tmp_path / "new/results.json")
    assert [(each["name"], each["ratio"]) for each in json.loads(file.read_text())] == [("row", 7), ("other", 2.5)]


@pytest.mark.parametrize(
    ("cost", "shown"),
    [
        (lambda n: 5 + n, "10.0x"),
        (lambda n: 5 + (n - 1) ** 2, "110.0x"),
        (lambda n: 500 + n, ">1.1x"),
        (lambda n: 50 + n + 4 * (n == 1), ">6.5x"),  # a slow start-up, which at face value makes it 17x
    ],
)
def test_growth_leaves_out_start_up(cost, shown, tmp_path):
    probe = Probe(lambda _, size: Cost(cost(size), 1), "rows", 10)
    assert interfaces.measure("name", probe, Desk(tmp_path, tiny=False)).cells[5] == shown


def test_growth_that_does_not_repeat_is_not_shown(tmp_path):
    stalls = iter([0, 0, 100, 0, 3, 0])
    probe = Probe(lambda _, size: Cost(5 + size + next(stalls), 1), "rows", 10)
    assert interfaces.measure("name", probe, Desk(tmp_path, tiny=False)).cells[5] == "10.0x"


def test_a_step_of_asl_is_the_mean_of_a_whole_cycle(tmp_path, monkeypatch):
    phases, told = ["generator", "judge", "solver", "generator"], []

    def train(desk, *words):
        told.extend(words)
        lines = [{"phase": p, "seconds": 2**n, "log_seconds": 1, "decoded_tokens": 1} for n, p in enumerate(phases)]
        (tmp_path / "metrics.jsonl").write_text(json_lines(lines))
        return Run(Cost(99, 1), tmp_path, words)

    monkeypatch.setattr("benchmarks.interfaces.probes._train", train)
    monkeypatch.setattr(Desk, "command", lambda *_: None)  # the cold start
    step, desk = probes()["step/asl/prompts"].call, Desk(tmp_path, tiny=False)
    assert step(desk, 1).seconds == pytest.approx((3 + 5 + 9) / 3)
    config = load_config(told[0], told[1:])
    assert (config.method.generator_steps, config.method.judge_steps, config.method.solver_steps) == (1, 1, 1)
    assert config.run.steps == len(phases)
    phases[1:] = "generator", "judge", "generator"
    with pytest.raises(Failed, match="one of each phase"):
        step(desk, 10)


def test_every_command_and_lab_has_a_probe(capsys):
    interfaces.main(["--list", "--only", "help", "step/care"])
    names = capsys.readouterr().out.split()
    assert {"help/care-train", "help/care-data", "step/care/group_size"} < {*names} and "published" not in str(names)
    labs = [name.removeprefix("lab/") for name in bundled_configs() if name.startswith("lab/")]
    assert labs and all(f"step/{name}/prompts" in probes() for name in labs)


def test_commands_run_on_generated_inputs(capsys):
    names = ["read/chats", "read/wemath", "score/wemath", "data/build_pictures", "data/traces"]
    interfaces.main(["--tiny", "--only", *names])
    assert sorted(line.split()[0] for line in capsys.readouterr().out.splitlines()[2:]) == sorted(names)


def test_peak_memory_is_the_commands_own(tmp_path):
    desk = Desk(tmp_path, tiny=False)  # this process holds torch
    assert desk.python("pass").peak_gib < 0.05 and 0.125 < desk.python("b'x' * 2**27").peak_gib < 0.175


def test_a_command_that_fails_is_named_and_the_rest_go_on(monkeypatch, capsys):
    codes = {"bad": "exit('no such file')", "good": "pass"}
    table = {name: Probe(lambda desk, _, code=code: desk.python(code)) for name, code in codes.items()}
    monkeypatch.setattr(interfaces, "probes", lambda: table)
    with pytest.raises(SystemExit, match="error: bad: status 1: no such file"):
        interfaces.main([])
    assert "good" in capsys.readouterr().out
