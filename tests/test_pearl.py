"""PEARL on scripted replies, against values worked out on paper; and then with a real model, ranks and a resume."""

import json
import math
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import noise, problem
from test_learner import gradients, learner_for
from test_methods import EXAMPLES, FIXED, RIGHT, WRONG, Script

from care import explorer, metrics, train
from care.config_file import load_config
from care.data import Check, Stream, generate
from care.data.generated import TASKS
from care.distributed import World
from care.errors import InputError
from care.loss import TokenClip
from care.methods import PEARL, SFT, Method, method_class, pearl
from care.model.vision import Tower
from care.policy import Policy
from care.sampler import Completion, Decoding, Sampler
from care.verifiers import numbered, verify_checklist

DEFAULTS = Path(__file__).with_name("defaults.yaml")
CHECKLIST = (Check("How many bars?", "3"), Check("Which is highest?", "Plum"))
BOTH, HALF, NONE = (numbered("a", answers) for answers in (["3", "Plum"], ["3", "Fig"], ["4", "Fig"]))
Z = math.sqrt(0.5)  # either z-score of a pair


@pytest.mark.parametrize(
    ("reply", "right", "well_formed"),
    [
        ("<a1>3</a1><a2>Plum</a2><a3>1/2</a3>", [1, 1, 1], True),
        ("Here:\n<a3> 0.5 </a3>\n<a1>three</a1>\n<a2>plum.</a2>", [1, 1, 1], True),
        ("<a1>3</a1>", [1, 0, 0], False),  # missing
        ("<a1>3</a1><a2></a2><a3>1/2</a3>", [1, 0, 1], False),
        ("<a1>3</a1><a2>Fig</a2><a3>2</a3><a4>Plum</a4><a0>1/2</a0>", [1, 0, 0], False),  # extra
        ("<a1>3</a1><a1>4</a1><a2>Fig</a2><a2>Plum</a2><a3>1/2</a3>", [0, 0, 1], False),
        ("<a1>4<a1>3</a1><a2>Plum or Fig</a2><a3>1/2", [0, 0, 0], False),
        ("<a1>3, 4</a1><a2>Fig\nPlum</a2><a3>\\boxed{2} \\boxed{1/2}</a3>", [0, 0, 0], True),  # guesses in one tag
        ("<a1>4 3</a1><a2>Plum/Fig</a2><a3>1/2 (or 2)</a3>", [0, 0, 0], True),
        ("<a1>3</answer>, 4</a1><a2>Fig<answer>Plum</a2><a3><answer>1/2</answer></a3>", [0, 0, 1], True),
        ("<a1>3</a1><a1>3</a1><a2>Plum</a2><a3>1/2</a3>", [1, 1, 1], True),
        ("<a2>3</a2><a3>Plum</a3><a1>1/2</a1>", [0, 0, 0], True),  # under the wrong number
        ("<a1>3</a2><a2>Plum</a1><a3>1/2</a3>", [0, 0, 1], False),
        ("<think><a1>3</a1><a2>Fig</a2></think><a2>Plum</a2>", [0, 1, 0], False),
        ("3, Plum, 1/2", [0, 0, 0], False),
        pytest.param("<a1>" * 20_000 + f"<a{'9' * 5000}>", [0, 0, 0], False, id="flood"),
        pytest.param(f"<a1>{'9' * 10**5}</a1><a2>Plum</a2><a3>{'(' * 10**5}</a3>", [0, 1, 0], True, id="long"),
    ],
)
def test_an_answer_earns_its_share_only_alone_and_under_its_own_number(reply, right, well_formed):
    verdict = verify_checklist(reply, [3, "Plum", "1/2"])
    assert [item.correct for item in verdict.items] == right
    assert (verdict.score, verdict.well_formed) == (sum(right) / 3, well_formed)


@pytest.mark.parametrize("task", TASKS)
def test_a_generated_checklist_is_what_the_trace_reads(task):
    for each in generate(task, "train", 20, 0):
        golds = [check.answer for check in each.checklist]
        readings = (
            r"\b[a-z]+ (?:one|two|three|four|five|six|seven|eight|nine)" if "tiles" in task else r"(?:is|marked) (\d+)"
        )
        assert golds and golds == re.findall(readings, each.reasoning)
        assert verify_checklist(numbered("a", golds), golds).score == 1
        assert len({check.question for check in each.checklist}) == len(golds)


class InOrder(Stream):
    def _shuffle(self, part, epoch):
        return self._parts[part]


def config_with(tmp_path, *overrides, **keys):
    (file := tmp_path / "pearl.yaml").write_text(
        json.dumps({"extends": str(DEFAULTS), "method": {"name": "pearl"} | keys})
    )
    return load_config(str(file), overrides)


def method_with(tmp_path, **keys):
    keys = config_with(tmp_path, **keys).method
    return method_class(keys.name)(keys)


def checked(count, images=0):
    return [problem(images, id=f"p{index}", seed=index, checklist=CHECKLIST) for index in range(count)]


@pytest.fixture
def collect(qwen, tmp_path):
    """`rounds` are the sampler's calls in turn: probes, reasoning, probes, …"""

    def collect(rounds, problems=None, per_step=None, **keys):
        problems = problems or checked(len(rounds[0]))
        policy = Policy(qwen.chat, Script(qwen.chat, rounds), Decoding(64), World(), max_prompt_tokens=400)
        method = method_with(tmp_path, **{"probe_size": 2, "group_size": 2, "fill_rounds": 1} | keys)
        batch = method.collect(policy, InOrder(problems, per_step or len(problems), seed=0))
        assert not policy.sampler.rounds
        return batch, policy

    return collect


def advantages(batch, probes=False):
    return pytest.approx([r.advantage for r in batch.rollouts if metrics.is_probe(r) == probes], abs=1e-4)


def trained(batch):
    return sorted({(sample.term.name, sample.rollout.problem.id) for sample in batch.samples})


# P is 0, 1/4, 3/4 and 1.
PROBES = [[NONE, NONE], [HALF, NONE], [BOTH, HALF], [BOTH, BOTH]]
MIXED = [RIGHT, WRONG]


@pytest.mark.parametrize(
    ("keys", "weights"),
    [
        ({}, [0.25, 0.5, 0.5]),
        ({"reweight": "max"}, [0.5, 0.75, 1]),
        ({"reweight": "none"}, [1, 1, 1]),
        ({"reweight_bound": 0.8}, [0.25, 0.75, 0.8]),
        ({"gate": False}, [0, 0.25, 0.5, 0.5]),
        ({"gate": False, "reweight": "none", "soft_filter": False}, [1, 1, 1, 1]),
    ],
)
def test_the_gate_and_the_weights(collect, keys, weights):
    batch, _ = collect([PROBES, [MIXED] * len(weights)], **keys)
    assert advantages(batch) == [sign * Z * weight for weight in weights for sign in (1, -1)]
    assert advantages(batch, probes=True) == [0, 0, Z, -Z, Z, -Z, 0, 0]


def test_probes_are_z_scored_by_their_shares(collect):
    batch, _ = collect([[[BOTH, HALF, "<a2>Plum</a2>", NONE, ""]]], probe_size=5, reasoning=False)
    # The mean is 0.4, and the sample's deviation √0.175.
    assert advantages(batch, probes=True) == [1.4343, 0.2390, 0.2390, -0.9562, -0.9562]
    assert [rollout.correct for rollout in batch.rollouts] == [True, False, False, False, False]
    assert trained(batch) == [("perception", "p0")]


def test_the_filter_keeps_a_problem_if_either_path_is_between(collect):
    probes = [[BOTH, BOTH], [BOTH, BOTH], [BOTH, BOTH], [HALF, HALF], [NONE, NONE]]
    reasoning = [[RIGHT, "4"], [WRONG, "5"], MIXED, [RIGHT, "4"]]  # the first two differ only in their form
    batch, _ = collect([probes, reasoning])
    assert trained(batch) == [(path, name) for path in ("perception", "policy") for name in ("p2", "p3")]
    assert advantages(batch) == [0, 0, 0, 0, Z / 2, -Z / 2, Z / 2, -Z / 2]
    unfiltered, _ = collect([probes, reasoning], soft_filter=False, fill_rounds=4)
    assert advantages(unfiltered) == [Z / 2, -Z / 2] * 4
    # The gated one is skipped even so: its probes would only swell their term's denominator.
    assert trained(unfiltered) == [(path, f"p{index}") for path in ("perception", "policy") for index in range(4)]


def test_the_batch_is_refilled_at_the_rate_so_far(collect):
    # Two of three are kept, so the one that is missing takes two more; and then three more, at two in five.
    first = [[[NONE, NONE], [BOTH, HALF], [BOTH, HALF]], [MIXED] * 2]
    second, third = [[[NONE, NONE], [BOTH, BOTH]], [[RIGHT, RIGHT]]], [PROBES[:2] + PROBES[:1], [MIXED]]
    batch, _ = collect([*first, *second, *third], checked(20), per_step=3, fill_rounds=4)
    assert [name for path, name in trained(batch) if path == "policy"] == ["p1", "p2", "p6"]
    assert (batch.metrics["fill_rounds"], batch.metrics["problems_kept"]) == ([3], [3])

    short, _ = collect([*first, *second], checked(20), per_step=3, fill_rounds=2)
    few, _ = collect(first, checked(3), fill_rounds=4)  # no problem comes twice
    assert short.metrics["problems_kept"] == few.metrics["problems_kept"] == [2]


@pytest.mark.parametrize("over", [None, "dapo"])
def test_drawing_ends_with_the_data(collect, over):
    batch, _ = collect([PROBES[:2], [MIXED]], checked(2), per_step=4, fill_rounds=4, over=over)
    assert batch.metrics["fill_rounds"] == batch.metrics["problems_kept"] == [1]
    assert not over or (batch.metrics["rounds"], batch.metrics["batch_filled"]) == ([1], [0.25])


def test_a_row_with_no_checklist_is_neither_gated_nor_filtered_nor_weighted(collect):
    problems = [*checked(1), problem(0, id="q1"), problem(0, id="q2")]
    batch, _ = collect([[[NONE, NONE]], [MIXED, [RIGHT, "4"]]], problems)
    assert advantages(batch) == [Z, -Z, Z, -Z] and trained(batch) == [("policy", "q1"), ("policy", "q2")]


def test_data_with_no_checklists_is_named(tmp_path, capsys):
    method_with(tmp_path).check([*checked(1), problem()])
    assert not capsys.readouterr().err
    method_with(tmp_path).check([problem()])
    assert "no row of data.train has a checklist" in capsys.readouterr().err
    with pytest.raises(InputError, match="nothing to train"):
        method_with(tmp_path, reasoning=False).check([problem()])


def test_a_model_that_cannot_follow_the_form_is_named(collect, capsys):
    collect([PROBES, [MIXED] * 3])
    assert not capsys.readouterr().err
    batch, _ = collect([[["Three, and Plum.", NONE], ["3", "3"]]])
    assert not batch.samples and "25% of the replies had the form <a1>" in capsys.readouterr().err


def test_a_checklist_that_is_too_long_skips_its_row_once(collect):
    problems = [problem(0, id="long", origin="row 1", checklist=CHECKLIST * 20), *checked(1)]
    batch, policy = collect([[[BOTH, HALF]], [MIXED]], problems)
    assert {rollout.problem.id for rollout in batch.rollouts} == {"p0"}
    assert len(policy.too_long) == 1 and policy.too_long[0].startswith("row 1: the prompt with its checklist has")


@pytest.mark.parametrize("checklist", [CHECKLIST, ()])
def test_a_row_whose_question_is_too_long_is_not_trained_and_is_replaced(collect, checklist):
    long = replace(problem(0, id="long", checklist=checklist), question="Why? " * 400)
    script = [[[BOTH, HALF]]] * (1 + bool(checklist)) + [[MIXED]]
    batch, policy = collect(script, [long, *checked(1)], per_step=1, fill_rounds=4)
    assert len(policy.too_long) == 1 and trained(batch) == [("perception", "p0"), ("policy", "p0")]


def test_the_loss_and_its_gradient(qwen, collect):
    """At ρ = 1, J = Σ A·length / Σ length over the reasoning, and a tenth of the same over the probes."""
    batch, _ = collect([[["<a1>3</a1>", NONE], [BOTH, HALF]], [[RIGHT, "5"], MIXED]], checked(2, images=1))
    paths = [(batch.rollouts[:4], [Z, -Z, Z, -Z], 0.1), (batch.rollouts[4:], [Z / 4, -Z / 4, Z / 2, -Z / 2], 1)]
    loss = surrogate = 0
    for rollouts, values, weight in paths:
        tokens = sum(rollout.length for rollout in rollouts)
        for rollout, value in zip(rollouts, values, strict=True):
            loss -= weight * value * rollout.length / tokens
            logprobs = learnable_logprobs(qwen, rollout)
            surrogate -= weight * value * logprobs.sum() / tokens
    (expected,) = torch.autograd.grad(surrogate, qwen.stock.lm_head.weight)
    learner = learner_for(qwen.fresh_model())
    torch.testing.assert_close(gradients(learner, batch.samples)["head.weight"], expected, atol=1e-6, rtol=1e-4)
    assert abs(loss) > 0.01 and learner.update(batch.samples, 0.0)["loss"] == pytest.approx([loss], rel=1e-4)
    assert {sample.term for sample in batch.samples} == {TokenClip(0.2, 0.28, name=n) for n in ("policy", "perception")}


def learnable_logprobs(loaded, rollout):
    """By stock transformers, which is given a probe's words as the prompt's own template would leave them."""
    if not metrics.is_probe(rollout):
        return loaded.stock_logprobs(rollout)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loaded.chat.settings, "template", loaded.chat.settings.probe_template)
        return loaded.stock_logprobs(rollout)


def test_over_care_keeps_its_roles_loss_and_kl(collect):
    keys = {"over": "care", "group_size": 3, "repair": True, "token_weights": "region", "kl": 0.02}
    script = [PROBES[:2], [[RIGHT, WRONG, WRONG]], [[FIXED]]]
    batch, _ = collect(script, **keys)
    plain, _ = collect(script[1:], [problem(0, id="p1")], **keys)
    assert [r.notes["role"] for r in batch.rollouts] == ["probe"] * 4 + [r.notes["role"] for r in plain.rollouts]
    assert advantages(batch) == [rollout.advantage / 4 for rollout in plain.rollouts] and plain.samples
    for ours, theirs in zip(batch.samples[2:], plain.samples, strict=True):
        assert (ours.term, ours.share, ours.term.kl) == (theirs.term, theirs.share, 0.02)
        assert np.array_equal(ours.weights, theirs.weights)
    assert batch.metrics["repair_success"] == [True] and batch.metrics["rollouts_saved"] == [3]


def test_over_dapo_its_own_redraws_are_probed_and_gated(collect):
    first, second = [PROBES[:2], [MIXED]], [[[BOTH, HALF], [BOTH, HALF]], [[RIGHT, RIGHT], MIXED]]
    batch, _ = collect([*first, *second], checked(9), per_step=2, over="dapo", overlong_tokens=0)
    assert advantages(batch) == [Z / 4, -Z / 4, 0, 0, Z / 2, -Z / 2]
    assert (batch.metrics["rounds"], batch.metrics["fill_rounds"]) == ([2], [1])


def test_over_a_users_method(qwen, tmp_path):
    method = method_with(tmp_path, over=f"{EXAMPLES}/best_of_n.py:BestOfN", tries=2, probe_size=2, fill_rounds=1)
    policy = Policy(qwen.chat, Script(qwen.chat, [PROBES[:2], [MIXED]]), Decoding(64), World())
    batch = method.collect(policy, InOrder(checked(2), 2, seed=0))
    assert advantages(batch) == [0.25, 0] and trained(batch) == [("likelihood", "p1"), ("perception", "p1")]


HOOKED = """
from care.methods import GRPO

class Choosy(GRPO):
    mixture = lambda self, problems: problems[1:]
    prepare = lambda self, train, val, traces: (train[:1], val)
    wants_validation = lambda self, line: "due" in line
    review = lambda self, policy, problems, predictions: {"reviewed": len(problems)}

class Counting(GRPO):
    end_step = lambda self: {"steps": 1}
"""


def test_the_wrapped_methods_hooks_are_passed_on_or_refused(tmp_path):
    (file := tmp_path / "hooked.py").write_text(HOOKED)
    method, rows = method_with(tmp_path, over=f"{file}:Choosy"), checked(3)
    assert method.mixture(rows) == rows[1:] and method.prepare(rows, rows[2:], []) == (rows[:1], rows[2:])
    assert method.wants_validation({"due": 1}) and method.review(None, rows, []) == {"reviewed": 3}
    with pytest.raises(InputError, match="Counting overrides end_step"):
        config_with(tmp_path, over=f"{file}:Counting")


def test_the_wrapped_methods_keys_and_defaults_hold(tmp_path):
    def facts(**keys):
        method = method_with(tmp_path, **keys)
        return method.keys.group_size, method.keys.clip_high, method.keys.kl, method.needs_reference

    assert facts() == (5, 0.28, 0, False) and method_with(tmp_path).keys.average == "token"
    assert facts(over="grpo") == (8, 0.2, 0.01, True) and facts(over="gspo") == (8, 4e-4, 0, False)
    assert not method_with(tmp_path, over="grpo", reasoning=False).needs_reference
    assert method_with(tmp_path, advantage=f"{EXAMPLES}/rank_advantage.py:by_rank", brevity=0.5).keys.brevity == 0.5


def test_the_command_line_wraps_and_unwraps():
    keys = load_config("tiny", ["method.name=pearl", "method.over=care", "method.nearest=7"]).method
    assert (keys.nearest, keys.rescue_strength, keys.probe_size) == (7, 1, 5)
    assert load_config("paper/pearl_7b", ["method.over=dapo", "method.rounds=2"]).method.rounds == 2
    assert load_config("lab/pearl", ["method.over=null"]).method.group_size == 5


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"negatives": 3}, "unknown key method.negatives"),
        ({"over": "care", "negativs": 3}, "the nearest valid one is method.negatives"),
        ({"over": "care", "negatives": 70}, "should be at least method.negatives"),
        ({"over": "gpro"}, "method.over: there is no method 'gpro'; the nearest is grpo"),
        ({"over": "sft"}, "sft is no reasoning method"),
        ({"over": "visual_search"}, "visual_search trains on searches that are no row's own"),
        ({"over": "pearl"}, "pearl is no reasoning method"),
        ({"reweight": "mean"}, "method.reweight: Input should be 'min', 'max' or 'none'"),
    ],
)
def test_bad_keys_are_refused(tmp_path, keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        config_with(tmp_path, **keys)


def test_what_is_logged(collect):
    batch, policy = collect([PROBES, [[RIGHT, RIGHT], MIXED, [WRONG, WRONG]]])
    line = metrics.means(metrics.batch_metrics(batch), World()) | metrics.totals(batch, World())
    expected = {"accuracy": 3 / 6, "mixed_groups": 1 / 3, "perception": 0.5, "gated": 0.25, "rollouts_saved": 2}
    expected |= {"right_on_wrong_perception": 2 / 3, "probe_well_formed": 1, "problems_kept": 2}
    assert {name: line[name] for name in expected} == pytest.approx(expected)

    lines = metrics.rollout_lines(1, batch.rollouts, World())
    assert [each.get("role", each.get("perception")) for each in lines[:6]] == ["probe"] * 4 + [0.25] * 2
    assert line["probe_tokens"] == sum(each["tokens"] for each in lines if "role" in each)
    assert policy.decoded_tokens == sum(each["tokens"] for each in lines)

    gated, lucky, *_ = explorer.group_lines(1, batch, "", World())
    assert (gated["kind"], gated["answer"], gated["attempts"]) == ("probe_only", BOTH, 0)
    assert (lucky["kind"], lucky["answer"], lucky["attempts"]) == ("all_right", "4", 2)
    assert lucky["checklist"] == list(map(list, CHECKLIST))


def test_the_cold_start_teaches_the_probe_as_it_is_asked(qwen, tmp_path):
    assert config_with(tmp_path).cold_start.probes and not load_config(str(DEFAULTS)).cold_start.probes
    assert not config_with(tmp_path, "cold_start.probes=false").cold_start.probes
    problems = [replace(each, reasoning="So.", choices=("4", "5")) for each in [*checked(1, images=1), problem()]]
    policy = qwen.policy()
    plain, taught = (SFT(SFT.Keys(probes=on)).collect(policy, InOrder(problems, 2, 0)).samples for on in (False, True))
    probe, ((asked,),) = taught[1].rollout, policy.probe(problems, 1)
    assert (len(plain), len(taught), probe.text) == (2, 3, BOTH) and np.array_equal(probe.prompt.ids, asked.prompt.ids)
    words = qwen.chat.text.decode(probe.prompt.ids.tolist())[0]
    assert "<q1>How many bars?</q1><q2>Which is highest?</q2>\nAnswer each" in words
    assert not any(other in words for other in ("<think>", "Plum", "shown here", "A. 4"))


@pytest.mark.parametrize(("train_tower", "budget"), [(False, 2048), (True, 2048), (True, 325), (True, 500)])
def test_a_picture_is_encoded_once_for_both_paths(qwen, tmp_path, monkeypatch, train_tower, budget):
    encoded, plain = [], Tower._encoded

    def counting(tower, pictures):
        encoded.extend(picture.key for picture in pictures)
        return plain(tower, pictures)

    monkeypatch.setattr(Tower, "_encoded", counting)
    learner = learner_for(qwen.fresh_model(train_tower), micro_batch_tokens=budget)
    policy = Policy(qwen.chat, Sampler(learner.replica, qwen.chat.text.stop_ids, 64, 2048), Decoding(4), World())
    method = method_with(tmp_path, gate=False, soft_filter=False, probe_size=2, group_size=2)
    batch = method.collect(policy, Stream(checked(3, images=1), 3, seed=0))
    assert len(batch.samples) == 12 and len(encoded) == len(set(encoded)) == 3
    for sample in batch.samples:
        sample.rollout.advantage = 1.0
    encoded.clear()
    assert learner.update(batch.samples, 1e-5)["loss"] and len(encoded) == len(set(encoded)) == 3 * train_tower


def test_a_probe_has_all_the_pictures_first_and_no_choices(qwen):
    row = replace(checked(1, images=2)[0], question="Is <image> like <image>?", choices=("4", "5"))
    policy = Policy(qwen.chat, Script(qwen.chat, [[[BOTH]]]), Decoding(64), World())
    ((probe,),) = policy.probe([row], 1)
    keys = [[picture.key for picture in prompt.pictures] for prompt in (probe.prompt, policy.prompt(row))]
    assert probe.correct and keys[0] == keys[1] and len(set(keys[0])) == 2
    words = qwen.chat.text.decode(probe.prompt.ids[probe.prompt.slots[-1][-1] + 1 :].tolist())[0]
    assert numbered("q", [check.question for check in CHECKLIST]) in words and "A. 4" not in words


def on_ranks(size, work):
    """`work(world)` in a thread for each rank. One runs at a time, and a gather that any of them misses fails."""
    barrier, turn, slots = threading.Barrier(size, timeout=60), threading.Lock(), [None] * size

    class Threads(World):
        def gather(self, value):
            slots[self.rank] = value
            turn.release()
            try:
                barrier.wait()
                values = list(slots)
                barrier.wait()
            finally:
                turn.acquire()
            assert len({type(each) for each in values}) == 1, "the ranks are out of step"
            return values

    def run(world):
        with turn:
            result = work(world)
            world.barrier()
            return result

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, [Threads(rank, size) for rank in range(size)]))


@pytest.mark.parametrize(("rows", "per_step"), [(1, 4), (5, 8), (30, 2), (30, 4)])
@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"reasoning": False},
        {"over": "dapo"},
        {"over": "care"},
        {"over": "care", "repair": True},
        {"over": f"{EXAMPLES}/best_of_n.py:BestOfN"},
    ],
)
def test_ranks_with_nothing_drawn_or_everything_gated_keep_in_step(qwen, tmp_path, keys, rows, per_step):
    """Of three ranks, the first draws only problems that are gated, and the second some with no checklist."""
    chat, method = qwen.chat, method_with(tmp_path, probe_size=2, **keys)
    checklists = [(Check("Unseen?", "9"),), (), CHECKLIST, (Check("Unseen?", "9"),), CHECKLIST, CHECKLIST]
    problems = [problem(0, id=f"p{n}", checklist=checklists[n % 6]) for n in range(rows)]

    def by_seed(requests, decoding):
        for number, request in enumerate(requests):
            is_probe = "<q1>" in chat.text.decode(request.start.prompt.ids.tolist())[0]
            for index, seed in enumerate(request.seeds):
                replies = [BOTH, BOTH, HALF] if is_probe else [RIGHT, WRONG, WRONG, WRONG, WRONG]
                ids = [*chat.text.encode(replies[seed % len(replies)]), chat.stop_id]
                yield Completion(number, index, ids, [-0.1] * len(ids), np.array([1.0, seed % 7]))

    def step(world):
        policy = Policy(chat, SimpleNamespace(generate=by_seed), Decoding(64), world)
        batch = method.collect(policy, stream := InOrder(problems, per_step, 0, world.rank, world.size))
        samples = [(s.rollout.problem.id, s.term.name, s.rollout.advantage, s.share) for s in batch.samples]
        line = metrics.means(metrics.batch_metrics(batch), world) | metrics.totals(batch, world)
        return stream.position, line, metrics.rollout_lines(1, batch.rollouts, world), sorted(world.concat(samples))

    alone = step(World())
    assert on_ranks(3, step) == [alone] * 3
    assert alone[1]["gated"] > 0 and bool(alone[3]) == (rows > 1)


def test_a_run_in_which_everything_is_gated_ends_and_validates_without_probes(qwen, tmp_path, capsys):
    rows = [{"question": f"Question {n}?", "answer": "4", "checklist": CHECKLIST} for n in range(3)]
    (file := tmp_path / "rows.json").write_text(json.dumps(rows))
    keys = [f"model.path={qwen.source.folder}", f"data.train={file}", f"data.val={file}", f"run.dir={tmp_path}/run"]
    keys += ["method.name=pearl", "method.over=care", "method.repair=true", "sampling.max_tokens=2", "run.steps=1"]
    train.main(["--config", str(DEFAULTS), *keys])
    line = json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[-1])
    expected = {"accuracy": None, "gated": 1, "rollouts_saved": 24, "fill_rounds": 1, "val_count": 3}
    assert {name: line[name] for name in expected} == expected and line["probe_tokens"] == line["decoded_tokens"]
    predictions = (tmp_path / "run/validation/step-000001.jsonl").read_text().splitlines()
    assert [json.loads(each)["answer"] for each in predictions] == ["4"] * 3
    assert "no checklist question was answered rightly" in capsys.readouterr().err
    assert "24 rollouts saved" in (tmp_path / "run/report.html").read_text()


# A random model is never right, so its replies are scored by a hash, and a third of the problems are always gated.
BY_HASH = """
import zlib
from types import SimpleNamespace
from unittest.mock import patch
from care.methods import PEARL

def reward(response, row):
    correct = zlib.crc32(response.encode()) % 3 == 0
    return float(correct), correct

def verdict(response, golds):
    score = [0, 1, zlib.crc32(response.encode()) % 3 / 2][int(golds[0])]
    return SimpleNamespace(score=score, well_formed=True)

class ByHash(PEARL):
    def collect(self, policy, stream):
        with patch("care.policy.verify_checklist", verdict):
            return super().collect(policy, stream)
"""


def two_runs(qwen, tmp_path, **method):
    """The command lines of the runs `one` and `two`, which differ only in their folder."""
    (plugin := tmp_path / "by_hash.py").write_text(BY_HASH)
    rows = [{"question": f"Question {n}?", "images": [f"{n}.png"]} for n in range(17)]
    for n, row in enumerate(rows):
        noise(n, (56, 56)).save(tmp_path / f"{n}.png")
        row |= {"checklist": [{"question": "How many?", "answer": str(n % 3)}]} if n % 7 else {}
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    settings = {
        "model": {"path": str(qwen.source.folder), "train_tower": True},
        "data": {"train": str(tmp_path / "rows.json"), "prompts_per_step": 5},
        "method": {"name": f"{plugin}:ByHash", "probe_size": 2} | method,
        "reward": {"function": f"{plugin}:reward"},
        "sampling": {"max_tokens": 4},
        "optim": {"lr": 1e-5, "updates_per_step": 2},
    }
    (config := tmp_path / "config.yaml").write_text(json.dumps(settings))
    return [["--config", str(config), f"run.dir={tmp_path / name}"] for name in ("one", "two")]


@pytest.mark.parametrize(
    "method",
    [
        {"over": "care", "group_size": 3, "repair": True},
        {"over": "dapo", "group_size": 3},
        {"over": f"{EXAMPLES}/best_of_n.py:BestOfN", "tries": 3},
    ],
)
def test_a_resume_repeats_the_run_over_any_method(qwen, tmp_path, method):
    one, two = two_runs(qwen, tmp_path, **method)
    for run, steps in ((one, 2), (two, 1), (two, 2)):
        train.main([*run, f"run.steps={steps}"])
    for file in ("rollouts/step-000002.jsonl", "model/model.safetensors"):
        assert (tmp_path / "one" / file).read_bytes() == (tmp_path / "two" / file).read_bytes()
    assert all("loss" in json.loads(line) for line in (tmp_path / "two/metrics.jsonl").read_text().splitlines())


def test_two_ranks_and_a_resume_train_what_one_process_does(qwen, tmp_path):
    # With seed 0, one gradient cancels to about AdamW's epsilon, where its rounding decides the step.
    one, two = ([*run, "run.seed=1"] for run in two_runs(qwen, tmp_path, over="care", group_size=3))
    train.main([*one, "run.steps=3"])
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "-m", "care.train"]
    subprocess.run([*torchrun, *two, "run.steps=2"], check=True, timeout=600, env=os.environ | {"OMP_NUM_THREADS": "1"})
    train.main([*two, "run.steps=3"])

    def lines(name, pattern):
        files = sorted((tmp_path / name).glob(pattern))
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]

    assert lines("one", "rollouts/*") == lines("two", "rollouts/*")
    fields = "accuracy perception gated rollouts_saved fill_rounds problems_kept decoded_tokens loss".split()  # noqa: SIM905
    ours, theirs = (np.array([[each[f] for f in fields] for each in lines(n, "metrics.jsonl")]) for n in ("one", "two"))
    assert ours == pytest.approx(theirs, abs=1e-4) and ours[:2, 2].min() > 0 and ours[:2, 4].max() > 1
    weights = [load_file(tmp_path / name / "model/model.safetensors") for name in ("one", "two")]
    torch.testing.assert_close(*weights, atol=2e-6, rtol=0)
    page = (tmp_path / "two/report.html").read_text()
    assert all(words in page for words in ("Perception accuracy", "rollouts saved", "Right on wrong perception"))


def test_no_hook_of_the_wrapped_method_is_passed_over_in_silence():
    hooks = {name for name in vars(Method) if not name.startswith("_")}
    assert hooks - vars(PEARL).keys() == set(pearl._STATE_HOOKS)  # which it refuses
