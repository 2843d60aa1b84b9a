"""The methods on scripted replies, with the real tokenizer, verifier and policy around them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import problem

from care.config_file import load_config
from care.data import Stream
from care.distributed import World
from care.loss import SequenceClip
from care.methods import method_class
from care.methods.dapo import overlong_penalty
from care.metrics import batch_metrics
from care.policy import Policy
from care.sampler import Completion, Decoding

EXAMPLES = Path(__file__).parents[1] / "examples"
CUT = "…"  # ends a scripted reply that ran to the cap


class Script:
    """Stands in for the sampler. Each call takes the next round: per request, per row, a reply and its direction."""

    def __init__(self, chat, rounds):
        self.chat, self.rounds, self.requests = chat, list(rounds), []

    def generate(self, requests, decoding):
        self.requests.append(requests)
        for number, (request, replies) in enumerate(zip(requests, self.rounds.pop(0) if requests else [], strict=True)):
            assert len(replies) == len(request.seeds)
            for index, text in enumerate(replies):
                ids = self.chat.text.encode(text.removesuffix(CUT)) + [self.chat.stop_id] * (not text.endswith(CUT))
                angle = np.radians(10 * index)  # so rows are as near each other as they stand in the list
                yield Completion(number, index, ids, [-0.1] * len(ids), np.array([np.cos(angle), np.sin(angle)]))


AS_PUBLISHED = (
    "method.anchor=shortest",
    "method.repair=true",
    "method.token_weights=region",
    "method.negative_scale=0.5",
)


def collect(loaded, rounds, *overrides, problems=None, per_step=None):
    """With no method named, CARE's anchor, repair, weights and s are the paper's."""
    overrides = overrides if any("method.name=" in each for each in overrides) else (*AS_PUBLISHED, *overrides)
    size = [f"method.group_size={len(rounds[0][0])}"] if rounds and ".py:B" not in "".join(overrides) else []
    keys = load_config(str(Path(__file__).with_name("defaults.yaml")), [*overrides, *size]).method
    policy = Policy(loaded.chat, Script(loaded.chat, rounds), Decoding(64), World())
    problems = problems or [problem(0, id=f"p{index}") for index in range(len(rounds[0]))]
    batch = method_class(keys.name)(keys).collect(policy, Stream(problems, per_step or len(problems), seed=0))
    assert not policy.sampler.rounds
    return batch, policy


def reply(answer, think="It is plain."):
    return f"<think>{think}</think><answer>{answer}</answer>"


RIGHT, WRONG, LONG = reply(4), reply(5), reply(4, "It takes many more words than that to see.")
FIXED, NOT_FIXED = " So 4.</think><answer>4</answer>", " So 6.</think><answer>6</answer>"


def roles(batch):
    return [rollout.notes["role"] for rollout in batch.rollouts]


def advantages(batch):
    return pytest.approx([rollout.advantage for rollout in batch.rollouts], abs=1e-4)


def test_reward_and_grpo_advantage(qwen):
    batch, _ = collect(qwen, [[[RIGHT, "4", WRONG, "5"]]], "method.name=grpo")
    assert [rollout.reward for rollout in batch.rollouts] == pytest.approx([1, 0.9, 0.1, 0])
    assert [rollout.correct for rollout in batch.rollouts] == [True, True, False, False]
    assert advantages(batch) == [0.9564, 0.7651, -0.7651, -0.9564]
    for sample in batch.samples:
        assert (sample.weights.sum(), sample.share, sample.term.kl) == pytest.approx((1, 1, 0.01))


def test_default_care_imitates_the_surest_reply_and_credits_every_token(qwen, monkeypatch):
    generate = Script.generate

    def unsure_of_the_short_one(self, *arguments):
        for each in generate(self, *arguments):
            yield replace(each, logprobs=[-0.11] * len(each.ids)) if each.index == 0 else each

    monkeypatch.setattr(Script, "generate", unsure_of_the_short_one)
    batch, _ = collect(qwen, [[[RIGHT, LONG, WRONG, WRONG]]], "method.name=care")
    assert batch.rollouts[0].logprobs.sum() > batch.rollouts[1].logprobs.sum()
    assert roles(batch) == ["unused", "anchor", "negative", "negative"] and advantages(batch) == [0, 2, -0.25, -0.25]
    for sample in batch.samples:
        assert sample.weights == pytest.approx(1 / sample.rollout.length) and sample.term.kl == 0


def test_a_repair_that_verifies_is_a_second_positive(qwen):
    batch, _ = collect(qwen, [[[LONG, RIGHT, WRONG, WRONG, WRONG, WRONG]], [[FIXED]]])
    assert roles(batch) == ["unused", "anchor", "replaced", "negative", "negative", "negative", "repaired"]
    assert advantages(batch) == [0, 1.2247, 0, -0.4082, -0.4082, -0.4082, 1.2247]
    assert len(batch.samples) == 5 and batch.metrics["repair_success"] == [True]


def test_a_failed_repair_is_a_gentler_negative(qwen):
    batch, _ = collect(qwen, [[[RIGHT, WRONG, WRONG, WRONG, WRONG]], [[NOT_FIXED]]])
    assert roles(batch) == ["anchor", "replaced", "negative", "negative", "negative", "repair_failed"]
    assert advantages(batch) == [2, 0, -0.25, -0.25, -0.25, -0.125]


def test_without_repair(qwen):
    batch, _ = collect(qwen, [[[RIGHT, WRONG, WRONG, "5", "5"]]], "method.repair=false")
    assert advantages(batch) == [1.9863, -0.1829, -0.1829, -0.3136, -0.3136]


@pytest.mark.parametrize(
    ("rounds", "expected"),
    [
        ([[[LONG, RIGHT]]], ["unused", "anchor"]),
        ([[[RIGHT, WRONG]], [[FIXED]]], ["anchor", "replaced", "repaired"]),
        ([[[WRONG, reply(5, "a")]]], ["negative", "pseudo_anchor"]),
    ],
)
def test_groups_that_give_no_update_keep_their_roles(qwen, rounds, expected):
    batch, _ = collect(qwen, rounds)
    assert roles(batch) == expected and not batch.samples and not any(r.advantage for r in batch.rollouts)


def test_rescue(qwen):
    group = ["", reply(5, "a"), WRONG, WRONG, WRONG, WRONG]
    batch, _ = collect(qwen, [[group]], "method.rescue_strength=1")
    assert roles(batch)[1] == "pseudo_anchor" and roles(batch).count("negative") == 4
    assert sorted(rollout.advantage for rollout in batch.rollouts) == pytest.approx([-0.25] * 4 + [0, 2], abs=1e-4)
    assert [rollout.reward for rollout in batch.rollouts] == pytest.approx([0] + [0.1] * 5)
    assert np.count_nonzero(batch.samples[0].weights) == 1  # its wrong reasoning earns nothing
    published, _ = collect(qwen, [[group]], "method.well_formed_first=false")
    assert roles(published)[0] == "pseudo_anchor"


def test_a_bare_answer_is_the_anchor_only_as_published(qwen):
    assert roles(collect(qwen, [[["4", RIGHT]]])[0]) == ["unused", "anchor"]
    assert roles(collect(qwen, [[["4", RIGHT]]], "method.well_formed_first=false")[0]) == ["anchor", "unused"]


@pytest.mark.parametrize(
    ("miss", "kept"),
    [
        (reply(5, "It is (5)."), "<think>It is (5)."),
        (reply(5, "Température 五"), "<think>Température 五"),
        ("<think>On and on" + CUT, "<think>On and on"),
        ("<think>Never closed<answer>5</answer>", "<think>Never closed"),
        ("Perhaps 5", "<think>Perhaps 5"),
        ("", "<think>"),
    ],
)
def test_a_repair_keeps_the_reasoning_and_trains_only_new_tokens(qwen, miss, kept):
    batch, policy = collect(qwen, [[[RIGHT, miss, WRONG]], [[FIXED]]])
    replaced, repair = batch.rollouts[1], batch.rollouts[-1]
    assert repair.text == kept + qwen.chat.settings.repair_cue + FIXED
    assert repair.correct and repair.well_formed
    assert np.array(repair.ids)[repair.chosen].tolist() == [*policy.encode(FIXED), qwen.chat.stop_id]
    assert repair.ids[:3] == replaced.ids[:3] or not miss.startswith("<think>")
    assert len(batch.samples[1].weights) == len(repair.logprobs) == repair.length


def test_all_repairs_of_a_step_are_one_call(qwen):
    groups = [[RIGHT, WRONG, WRONG], [WRONG] * 3, [WRONG, WRONG, RIGHT]]
    _, policy = collect(qwen, [groups, [[FIXED], [NOT_FIXED]]])
    assert [len(requests) for requests in policy.sampler.requests] == [3, 2]


def test_every_member_of_every_subgroup_that_updates_counts_once(qwen):
    groups = [[RIGHT, RIGHT, WRONG], [RIGHT] * 3, [RIGHT, WRONG, WRONG]]
    batch, _ = collect(qwen, [groups], "method.repair=false")
    assert [sample.share for sample in batch.samples] == [1] * 5


def test_regions_on_a_real_tokenizer_whose_tags_merge(smolvlm):
    batch, policy = collect(smolvlm, [[[reply(4, "Two (and) two."), reply("-51%")]]], "method.repair=false")
    anchor, negative = batch.samples

    def spell(rollout, mask):
        return smolvlm.chat.text.decode(np.array(rollout.ids)[mask].tolist())[0]

    assert len(policy.encode("><")) == 1
    assert spell(negative.rollout, negative.weights > 0) == "-51%"
    assert spell(anchor.rollout, anchor.weights > 0.4) == "4" and anchor.weights.min() > 0
    assert anchor.weights.max() == pytest.approx(0.5, abs=1e-5)
    pooled = policy.sampler.requests[0][0].pool
    assert spell(anchor.rollout, pooled(anchor.rollout.ids)) == "Two (and) two."
    assert anchor.rollout.notes["think_tokens"] == pooled(anchor.rollout.ids).sum()
    assert pooled(policy.encode("no think span")).all()


@pytest.mark.parametrize(("style", "ending"), [("tags", "<answer>4</answer>"), ("boxed", "\\boxed{4}")])
def test_sft_teaches_the_repair_and_not_the_mistake(idefics3, monkeypatch, style, ending):
    monkeypatch.setattr(idefics3.chat.settings, "style", style)
    problems = [problem(1, reasoning="Two and two.", mistake="Two and three.")]
    batch, _ = collect(idefics3, [], "method.name=sft", problems=problems)
    plain, repair = (sample.rollout for sample in batch.samples)
    assert plain.text == " <think>Two and two.</think>" + ending and plain.chosen.all() and plain.stopped
    trained = idefics3.chat.text.decode(np.array(repair.ids)[repair.chosen].tolist())[0]
    assert trained == " Two and two.</think>" + ending
    assert repair.text == " <think>Two and three." + idefics3.chat.settings.repair_cue + trained


@pytest.mark.parametrize(
    ("brevity", "expected"), [(0.05, [1 / 3, 1, -2 / 3, -2 / 3]), (0, [2 / 3, 2 / 3, -2 / 3, -2 / 3])]
)
def test_the_example_advantage(qwen, brevity, expected):
    own = ["method.name=grpo", f"method.advantage={EXAMPLES}/rank_advantage.py:by_rank", f"method.brevity={brevity}"]
    assert advantages(collect(qwen, [[[LONG, RIGHT, WRONG, WRONG]]], *own)[0]) == expected


@pytest.mark.parametrize(
    ("selection", "expected"), [("nearest", {2, 4}), ("random", {0, 1}), ("mixed", {2, 7}), ("farthest", {6, 7})]
)
def test_ways_to_choose_negatives(qwen, selection, expected):
    keys = [f"method.selection={selection}", "method.negatives=2", "method.nearest=2", "method.repair=false"]
    batch, _ = collect(
        qwen, [[[WRONG, WRONG, WRONG, RIGHT, LONG if selection == "mixed" else WRONG, *[WRONG] * 3]]], *keys
    )
    assert {index for index, role in enumerate(roles(batch)) if role == "negative"} == expected


@pytest.mark.parametrize(("start", "given"), [("no_cue", "<think>It is plain."), ("scratch", "")])
def test_a_repair_without_the_cue_or_from_scratch(qwen, start, given):
    batch, _ = collect(qwen, [[[RIGHT, WRONG, WRONG]], [[FIXED]]], f"method.repair_from={start}")
    assert batch.rollouts[-1].text == given + FIXED and roles(batch)[-1] == "repaired"
    assert batch_metrics(batch)["accuracy"] == [True, False, False]


@pytest.mark.parametrize(
    ("how", "shares"), [("region", [0.5, 1]), ("answer", [1, 1]), ("unmasked", [0.5, 0.5]), ("uniform", None)]
)
def test_the_answers_share_of_the_credit_under_each_weighting(qwen, how, shares):
    batch, _ = collect(qwen, [[[RIGHT, WRONG]]], "method.repair=false", f"method.token_weights={how}")
    shares = shares or [1 / sample.rollout.length for sample in batch.samples]
    assert [sample.weights.max() for sample in batch.samples] == pytest.approx(shares, abs=1e-5)


def test_further_positives_join_a_subgroup_that_has_a_failure(qwen):
    groups = [[LONG, RIGHT, WRONG, LONG, WRONG], [RIGHT] * 5]
    batch, _ = collect(qwen, [groups], "method.repair=false", "method.positives=2")
    assert roles(batch) == ["positive", "anchor", "negative", "unused", "negative", "anchor", *["unused"] * 4]
    assert advantages(batch) == [1.1547, 1.1547, -0.5774, 0, -0.5774, *[0] * 5]  # z = ±1, and √(4/3)


def test_without_the_rescale(qwen):
    assert advantages(collect(qwen, [[[RIGHT, WRONG]]], "method.repair=false", "method.rescale=false")[0]) == [1, -0.5]


@pytest.mark.parametrize(
    ("name", "expected"), [("centred", [0.75, -0.25, -0.25, -0.25]), ("leave_one_out", [1, -1 / 3, -1 / 3, -1 / 3])]
)
def test_dr_grpo_and_rloo(qwen, name, expected):
    keys = ["method.name=grpo", f"method.advantage={name}", "method.average=constant"]
    batch, _ = collect(qwen, [[[LONG, "5", "6", "7"]]], *keys)
    assert advantages(batch) == expected and {w for sample in batch.samples for w in sample.weights} == {1 / 64}


def test_dapo_draws_until_its_batch_is_full_of_mixed_groups(qwen):
    mixed, solved, failed = [RIGHT, WRONG], [RIGHT, "4"], [WRONG, "5"]
    rounds = [[mixed, solved, mixed], [failed, mixed]]  # two of three were mixed, so two more should give one
    problems = [problem(0, id=f"p{index}") for index in range(9)]
    batch, _ = collect(qwen, rounds, "method.name=dapo", problems=problems, per_step=3)
    assert [sample.rollout.problem.order for sample in batch.samples] == [0, 0, 2, 2, 4, 4] and len(
        batch.rollouts
    ) == 10
    assert batch.metrics == {"rounds": [2], "batch_filled": [1]}
    assert all((s.share, s.term.high, s.term.kl) == (s.rollout.length, 0.28, 0) for s in batch.samples)


def test_dapo_trains_on_what_it_found_and_says_so(qwen):
    rounds, problems = [[[RIGHT] * 2] * 2, [[RIGHT, WRONG], [WRONG] * 2]], [problem(0, id=name) for name in "abcdef"]
    batch, _ = collect(qwen, rounds, "method.name=dapo", "method.rounds=2", problems=problems, per_step=2)
    assert len(batch.samples) == 2 and batch.metrics["batch_filled"] == [0.5]


def test_dapo_penalises_a_reply_near_the_cap(qwen):
    batch, _ = collect(qwen, [[[RIGHT, LONG, WRONG]]], "method.name=dapo", "method.overlong_tokens=48")
    short, long, _ = batch.rollouts
    assert short.length < long.length and long.reward == pytest.approx(1 - (long.length - 16) / 48) and long.correct
    assert [overlong_penalty(length, 100, 20) for length in (10, 80, 90, 100)] == [0, 0, 0.5, 1]


def test_gspo_clips_whole_rollouts(qwen):
    batch, _ = collect(qwen, [[[RIGHT, WRONG]]], "method.name=gspo")
    assert {sample.term for sample in batch.samples} == {SequenceClip(3e-4, 4e-4, 0)}


def test_the_example_method(qwen):
    own = [f"method.name={EXAMPLES}/best_of_n.py:BestOfN", "method.tries=3"]
    batch, _ = collect(qwen, [[[LONG, WRONG, RIGHT]]], *own)
    assert [sample.rollout.text for sample in batch.samples] == [RIGHT] and advantages(batch) == [0, 0, 1]


def test_a_token_that_straddles_the_answers_edge_is_in_the_answer(qwen):
    batch, _ = collect(qwen, [[[RIGHT, reply("5.")]]], "method.repair=false")
    negative = batch.samples[1]
    assert qwen.chat.text.decode(np.array(negative.rollout.ids)[negative.weights > 0].tolist())[0] == "5.</"
