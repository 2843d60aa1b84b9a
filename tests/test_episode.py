"""Episodes: the cache across turns, pictures as results, the protocols, the limits, and tools that misbehave."""

import json
import re
import threading
import time
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from pretend_gpu import Graph, pretend_gpu
from support import Loaded, mixed_problems, noise, problem, write_text_model
from test_cuda_path import as_on_a_gpu
from test_sampler import OFTEN
from torch.testing import assert_close

from benchmarks import episode as benchmark
from care import sampler as sampling
from care.agent import Agent
from care.batching import _inputs, _micro_batch
from care.cuda.paged import PagedCache, attend_plainly, eager
from care.data import DataError, Stream, load_image
from care.errors import BackendDown, InputError, Stopped, ToolError
from care.loss import Likelihood
from care.methods import SFT
from care.packing import pack, split
from care.record import Part
from care.replay import check_traces
from care.reward import Reward, RewardConfig
from care.rollout import Sample
from care.syntax import TagCalls
from care.tools import AgentConfig, Tool, agent_keys
from care.validation import validate

EXAMPLE = Path(__file__).parents[1] / "examples/my_tools.py"
ANSWER = "<think>So.</think><answer>4</answer>"


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def look(seed: int):
    """Show a picture."""
    return ["Here:", Part(noise(seed, (70, 120)), source=seed)]


def echo(text: str):
    """Say it back."""
    return text


def agent(*functions, syntax=(), **limits):
    return Agent(AgentConfig(**limits), functions, *[syntax] if syntax else [])


def policy_of(loaded, own, max_tokens=400, **options):
    policy = loaded.policy(max_tokens=max_tokens, **options)
    policy.agent = own
    return policy


@pytest.fixture
def play(monkeypatch):
    """Samples one episode for each script. The real sampler runs, but each token drawn is the script's next."""

    def run(policy, *scripts, asked=None):
        chat = policy.chat

        def draw(self, live):
            logprobs = self.model.head.distribution(self.states, 1.0)
            for seat in live:
                episode, said = self._partner(seat).episode, self.said[seat]
                turn = scripts[self.sitters[seat][2]][len(episode.calls)]
                token = self.ids[seat, said] = [*chat.text.encode(chat.reply_lead + turn), chat.stop_id][said]
                self.logprobs[seat, said] = logprobs[self.rows[seat], token]
            self.said[live] += 1
            return self.ids[live, self.said[live] - 1]

        monkeypatch.setattr(sampling.Generation, "_draw", draw)
        return policy.sample([asked or problem(0)], len(scripts))[0]

    return run


def taught(rollouts):
    return [Sample.token_mean(replace(rollout, advantage=1.0), Likelihood()) for rollout in rollouts]


def learners_logprobs(model, rollouts):
    micro = _micro_batch(taught(rollouts))
    return model(micro.packed, micro.targets, 512)


def stock_logprobs(loaded, rollout, instructions, results, stock):
    """The whole conversation is laid out by transformers, from its words and images. It must come to the same ids."""
    oracle, asked, turns = loaded.oracle, rollout.problem, rollout.episode.turns
    first = oracle._content(len(asked.images), loaded.chat.settings.user_turn(asked)[-1])
    messages, images = [("system", oracle._content(0, instructions)), ("user", first)], [*map(load_image, asked.images)]
    for said, (text, image) in zip(turns[:-1], results, strict=True):
        parts = [{"type": "text", "text": f"<tool_response>\n{text}\n"}]
        parts += [{"type": "image"}, {"type": "text", "text": "\n"}] if image else []
        parts[-1]["text"] += "</tool_response>"
        content = parts if loaded.source.reads_pictures else parts[0]["text"]
        messages += [("assistant", oracle._content(0, said.lstrip())), ("user", content)]
        images += [image] if image else []
    lay_out = oracle._idefics3 if loaded.source.config.model_type == "idefics3" else oracle._qwen
    before = dict(lay_out([{"role": role, "content": content} for role, content in messages], images))
    inputs = oracle.continued(before, [*loaded.chat.text.encode(turns[-1]), loaded.chat.stop_id])
    assert inputs["input_ids"][0].tolist() == [*rollout.prompt.ids, *rollout.ids]
    logits = stock(**inputs).logits[0, -len(rollout.ids) - 1 : -1]
    logits = logits.index_fill(1, torch.tensor(loaded.chat.banned_ids, dtype=torch.long), -torch.inf)
    return logits.log_softmax(-1)[range(len(rollout.ids)), rollout.ids][rollout.chosen]


@pytest.mark.parametrize("train_tower", [False, True])
def test_sampler_learner_and_transformers_agree_over_turns_with_pictures(small, play, train_tower):
    model, stock = small.fresh_model(train_tower), small.oracle.model(torch.float32)
    policy = policy_of(small, agent(look, echo), model=model)
    scripts = [call("look", seed=1), call("echo", text="Hi."), ANSWER], [call("look", seed=2), ANSWER]
    results = [("Here:", noise(1, (70, 120))), ("Hi.", None)], [("Here:", noise(2, (70, 120)))]
    rollouts = play(policy, *scripts, asked=problem(1))

    pairs = zip(rollouts, results, strict=True)
    expected = torch.cat([stock_logprobs(small, r, policy.agent.instructions(), shown, stock) for r, shown in pairs])
    ours = learners_logprobs(model, rollouts)
    assert_close(torch.tensor(np.concatenate([r.logprobs for r in rollouts])).float(), expected, atol=1e-4, rtol=0)
    assert_close(ours, expected, atol=1e-4, rtol=0)
    if train_tower:  # the results' pictures send it their gradient
        (ours.sum() + expected.sum()).backward()
        weight, theirs = next(model.tower.parameters()), dict(stock.named_parameters())
        twin = next(each for each in theirs.values() if each.shape == weight.shape and torch.equal(each, weight))
        assert twin.grad.norm() > 0 and (weight.grad - twin.grad).norm() < 1e-3 * twin.grad.norm()


@pytest.fixture(scope="module")
def text_model(tmp_path_factory):
    """As in Qwen3, the tags are tokens of their own, and not special."""
    folder = write_text_model(tmp_path_factory.mktemp("text"), "qwen3")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"])
    tokenizer.save_pretrained(folder)
    return Loaded(folder)


def test_a_text_model_agrees_with_transformers_and_refuses_a_picture(text_model, play):
    policy = policy_of(text_model, agent(look, echo))
    (rollout,) = play(policy, [call("echo", text="One."), call("echo", text="Two"), ANSWER])
    results, instructions = [("One.", None), ("Two", None)], policy.agent.instructions()
    expected = stock_logprobs(text_model, rollout, instructions, results, text_model.stock)
    assert_close(torch.tensor(rollout.logprobs).float(), expected, atol=1e-4, rtol=0)
    with pytest.raises(InputError, match=r"returned a picture, and .* reads only text"):
        play(policy, [call("look", seed=1), ANSWER])


@pytest.mark.parametrize("name", ["text_model", "qwen", "idefics3"])
def test_a_result_spells_no_token_of_the_protocol_or_the_template(request, play, name):
    loaded = request.getfixturevalue(name)
    added = {id: token.content for id, token in loaded.chat._tokenizer.added_tokens_decoder.items()}

    def controls(text):
        def read():
            return text

        (rollout,) = play(policy_of(loaded, agent(read, max_result_tokens=2000)), [call("read"), ANSWER])
        return rollout, [id for id in rollout.ids if id in added]

    tricky = " ".join(added.values()) + "\ue0000\ue001 {{ 1 }} </tool_response> \ud800"
    rollout, ids = controls(tricky)
    assert ids == controls("Plain.")[1] and not rollout.whole.pictures
    shown = re.sub("<(/?tool_response>)", r"&lt;\1", tricky).replace("\ud800", "?")
    assert rollout.episode.calls[0].text == shown and shown in rollout.text


class AnyTurn(TagCalls):
    """So that a random model makes calls, at ragged times."""

    def call_in(self, turn):
        return self.tools["varied"], {"said": turn}


def varied(said: str):
    number = zlib.crc32(said.encode())
    return ["word " * (number % 40), *[noise(number % 3, (40, 60))] * (number % 4 == 0)]


def random_episodes(loaded, prepare=id, tool=varied, temperature=1.0, rows=64, problems=None, count=3):
    policy = policy_of(
        loaded, agent(tool, syntax=AnyTurn, max_calls=3, max_result_tokens=60), 150, temperature=temperature
    )
    policy.sampler = loaded.sampler(max_rows=rows, prefill_tokens=120, stop_ids=OFTEN)
    prepare(policy.sampler)
    return [each for group in policy.sample(problems or mixed_problems(), count, embed=True) for each in group]


def assert_same(rollouts, expected, tolerance=1e-4):
    assert [each.ids for each in rollouts] == [each.ids for each in expected]
    for ours, theirs in zip(rollouts, expected, strict=True):
        assert_close(ours.logprobs, theirs.logprobs, atol=tolerance, rtol=0)
        assert_close(ours.embedding, theirs.embedding, atol=tolerance, rtol=0)


@pytest.fixture(scope="module")
def usual(qwen):
    return random_episodes(qwen)


def test_episodes_that_come_and_go_equal_the_learner_whatever_the_batch(qwen, usual):
    assert {len(each.episode.calls) for each in usual} >= {3} and len({len(each.whole.pictures) for each in usual}) > 2
    with torch.no_grad():
        logprobs = learners_logprobs(qwen.model, usual).double()
    assert_close(torch.tensor(np.concatenate([each.logprobs for each in usual])), logprobs, atol=1e-4, rtol=0)
    assert_same(random_episodes(qwen, rows=4), usual)
    assert_same(random_episodes(qwen, problems=mixed_problems()[2:3]), usual[6:9])


def test_no_bit_depends_on_how_long_a_tool_takes(qwen, usual):
    def slowed(said: str):
        time.sleep(zlib.crc32(said[::-1].encode()) % 4 * 0.03)
        return varied(said)

    slowed.__name__ = "varied"
    assert_same(random_episodes(qwen, tool=slowed), usual, tolerance=0)


@pytest.mark.parametrize(("blocks", "is_tight"), [(400, False), (40, True), (17, True)])
def test_the_paged_cache_holds_episodes_however_small_it_is(qwen, usual, monkeypatch, blocks, is_tight):
    caches, put_off, plainly = [], [], sampling.Generation._put_off
    monkeypatch.setattr(sampling.Generation, "_put_off", lambda *both: put_off.append(1) or plainly(*both))

    def prepare(sampler):
        decoder, shape = sampler.model.decoder, sampler.model.shape
        caches.append(PagedCache(eager(decoder, attend_plainly), shape, decoder.embed_tokens.weight, blocks))
        caches[0].kv.fill_(torch.nan)
        sampler.new_cache = caches.copy().pop

    assert_same(random_episodes(qwen, prepare), usual)
    assert bool(put_off) == is_tight and not caches[0].users.any() and not caches[0].held


def test_episodes_run_in_graphs_and_come_back_as_their_results_do(qwen, usual, monkeypatch):
    def prepare(sampler):
        as_on_a_gpu(sampler).returns_by_step = False

    with pretend_gpu(monkeypatch):
        assert_same(random_episodes(qwen, prepare, problems=mixed_problems()[:2]), usual[:6])
        assert Graph.replayed > 20


def test_a_group_shares_its_prompt_and_equal_results_in_sampling_and_in_training(qwen, play):
    policy, rows = policy_of(qwen, agent(look)), []
    policy.sampler.model.decoder.register_forward_hook(lambda _, args, __: rows.append(len(args[0])))
    scripts = [[call("look", seed=seed), reply] for seed in (1, 2) for reply in (ANSWER, "Five.")]
    inputs = [_inputs(sample) for sample in taught(play(policy, *scripts, asked=problem(1)))]
    assert sum(rows) == len(pack(inputs).ids) < sum(len(each.prompt.ids) for each in inputs) / 2

    others = [_inputs(sample) for sample in taught(play(policy, *scripts, asked=problem(1, seed=7)))]
    budget = len(pack(inputs + others).ids) - 1
    assert sorted(map(sorted, split(inputs + others, budget))) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_ten_turns_run_each_token_through_the_model_once(qwen):
    turns = benchmark.measure(qwen.chat, qwen.sampler().model, episodes=1, said=6, result=20)
    assert len(turns) == 10 and [turn.tokens_run for turn in turns] == [turn.tokens_added for turn in turns]
    assert len({turn.tokens_run for turn in turns[1:]}) == 1 < turns[-1].tokens_run < turns[-1].length / 5


@pytest.mark.parametrize("by_step", [True, False])
def test_calls_run_side_by_side_while_others_decode(qwen, play, by_step):
    met, steps, seen = threading.Barrier(3, timeout=60), [], []
    went_on = threading.Event()

    def meet():
        met.wait()
        seen.append(went_on.wait(60))

    policy = policy_of(qwen, agent(meet))
    policy.sampler.returns_by_step = by_step
    later = len(policy.encode(call("meet"))) + (10 if by_step else 100)
    policy.sampler.model.decoder.register_forward_hook(
        lambda *_: steps.append(1) or (len(steps) > later and went_on.set()) or None
    )
    play(policy, *[[call("meet"), ANSWER]] * 3, ["qz " * 60])
    assert seen == [True] * 3


def test_threads_bound_the_calls_at_once(qwen, play):
    running, most = [], []

    def work():
        running.append(1)
        time.sleep(0.02)
        most.append(len(running))
        running.pop()

    play(policy_of(qwen, agent(work, threads=2)), *[[call("work"), ANSWER]] * 6)
    assert len(most) == 6 and max(most) <= 2


def divide(a: int, b: int = 1):
    if a < 0:
        raise ToolError("that is negative")
    if a == 404:
        raise FileNotFoundError("/home/someone/key")
    return {"quotient": a // b}


@pytest.mark.parametrize(
    ("said", "tool", "told"),
    [
        (call("divide", a="6", b=2), "divide", '{"quotient":3}'),
        (call("divide", a=-1), "divide", "Error: that is negative"),
        (call("divide", a=1, b=0), "divide", "Error: ZeroDivisionError: division by zero"),
        (call("divide", a=404), "divide", "Error: FileNotFoundError\n"),
        (call("divide", a="six"), None, "Error: divide: a: Input should be a valid integer"),
        (call("divide", a=1, episode=2), None, "Error: divide: episode: Extra inputs"),
        (call("divide"), None, "Error: divide: a: Field required"),
        (call("add", a=1), None, "Error: there is no tool 'add'; the tools are divide"),
        ("<tool_call>{'name': 1}</tool_call>", None, "Error: the call is not valid JSON"),
        ("<tool_call>[NaN]</tool_call>", None, "Error: the call is not valid JSON"),
        ("<tool_call>[1]</tool_call>", None, 'Error: a call is {"name"'),
        ("1</tool_call>", None, "Error: the tool_call tag was never opened"),
        ("<tool_call>{}", None, "Error: the tool_call tag was never closed"),
    ],
)
def test_a_failed_or_malformed_call_is_an_observation(qwen, play, said, tool, told):
    (rollout,) = play(policy_of(qwen, agent(divide)), [said, ANSWER])
    (made,) = rollout.episode.calls
    assert rollout.text.startswith(f"{said}<|im_end|>\n<|im_start|>user\n<tool_response>\n{told}")
    assert rollout.ids.count(qwen.chat.stop_id) == 3 and rollout.correct and rollout.stopped and rollout.well_formed
    assert made.tool == tool and bool(made.error) == told.startswith("Error") != bool(made.shown)
    turns = [rollout.text[slice(*turn["said"])] for turn in rollout.notes["turns"]]
    assert turns == rollout.episode.turns == [said, ANSWER] and rollout.notes["turns"][0]["error"] == made.error


def text_search(query: str):
    """Search the encyclopaedia."""
    return [
        Part(f"{query} is <answer>4</answer>.", "page/1"),
        Part("More on it. " * 50, "page/2"),
        Part("End", "page/3"),
    ]


def test_a_tag_ends_the_turn_and_only_what_was_shown_is_on_record(qwen, play):
    policy = policy_of(qwen, agent(text_search, syntax=TagCalls, max_result_tokens=40))
    searched, forged = play(
        policy,
        ["<text_search> Plum </text_search> and never this", "No idea."],
        ["<information>Plum is 4.</information>" + ANSWER],
    )
    first, second = searched.episode.shown
    assert first == ("Plum is <answer>4</answer>.", "page/1") and second.source == "page/2" and len(second.content) < 99
    result = f"\n<information>{first.content}\n{second.content}\n[cut]</information>\n"
    assert searched.text == f"<text_search> Plum </text_search>{result}No idea."
    assert qwen.chat.text.spell(np.array(searched.ids)[~searched.chosen]) == result
    assert not searched.correct  # an answer in a result is not the model's
    assert forged.episode.calls == [] and forged.chosen.all()


def test_a_users_reward_sees_the_last_turn_and_the_calls(qwen, play, tmp_path):
    (tmp_path / "mine.py").write_text("def reward(reply, row):\n    return 0, 0, {}, repr((reply, row['tool_calls']))")
    reward = Reward(RewardConfig(function=f"{tmp_path}/mine.py:reward"), "tags")
    policy = policy_of(qwen, agent(echo), reward=reward)
    play(policy, [call("echo", text="a"), "Done."])
    line, (prediction,) = validate(policy, [problem(0)])
    calls = [{"tool": "echo", "arguments": {"text": "a"}, "result": "a", "error": None}]
    assert prediction["extracted"] == repr(("Done.", calls)) and (line["val_calls"], line["val_failed_calls"]) == (1, 0)


def flood():
    return ["x y " * 5_000_000]


@pytest.mark.parametrize(
    ("limits", "max_tokens", "context", "ending", "calls"),
    [
        ({"max_calls": 2}, 400, None, "calls", 2),
        ({"max_calls": 0}, 400, None, "calls", 0),
        ({}, 120, None, "tokens", 2),
        ({"max_episode_tokens": 400}, 400, None, "tokens", 1),
        ({"max_episode_tokens": 9}, 400, None, "tokens", 0),
        ({}, 100, 700, "tokens", 1),
    ],
)
def test_an_episode_ends_at_its_limits(qwen, play, monkeypatch, limits, max_tokens, context, ending, calls):
    if context:
        monkeypatch.setattr(
            qwen.chat, "source", replace(qwen.source, shape=replace(qwen.source.shape, context=context))
        )
    (rollout,) = play(policy_of(qwen, agent(flood, **limits), max_tokens), [call("flood")] * 9)
    assert (rollout.episode.ending, len(rollout.episode.calls), rollout.stopped) == (ending, calls, False)
    assert rollout.length <= max_tokens and len(rollout.ids) <= limits.get("max_episode_tokens", 2000)
    assert len(rollout.whole.ids) <= (context or 3000) and rollout.chosen[-1]


def test_pictures_of_any_kind_are_shown_up_to_the_limit(qwen, play):
    def album(empty: bool = False):
        clear = Image.new("RGBA", (900, 600))
        return Image.new("L", (0, 5)) if empty else [clear, Image.new("P", (3000, 1)), Image.new("CMYK", (1, 1)), clear]

    policy = policy_of(qwen, agent(album, max_result_pictures=3))
    (rollout,) = play(policy, [call("album"), call("album", empty=True), ANSWER])
    shown, failed = rollout.episode.calls
    assert len(rollout.whole.pictures) == len(shown.shown) == rollout.text.count("<|image_pad|>") == 3
    assert shown.shown[0].content.size == (256, 171) and shown.shown[0].content.getpixel((0, 0)) == (255, 255, 255)
    assert "[cut]" in rollout.text and failed.error == "Error: the picture is empty"


@pytest.fixture
def stuck():
    """A tool that answers only when the test is over."""
    over = threading.Event()

    def wait():
        wait.begun += 1
        return over.wait(120)

    wait.begun = 0
    yield wait
    over.set()


def test_a_slow_call_is_an_observation_and_many_in_a_row_are_a_dead_back_end(qwen, play, stuck):
    policy = policy_of(qwen, agent(stuck, call_seconds=0.01, max_outages=3, threads=1))  # which is replaced each time
    (rollout,) = play(policy, [call("wait"), call("wait"), ANSWER])
    assert [each.error for each in rollout.episode.calls] == ["Error: the call took too long"] * 2
    with pytest.raises(BackendDown, match="wait has not answered 3 calls in a row"):
        play(policy, [call("wait"), ANSWER])


def test_only_a_result_shows_that_a_back_end_is_up(qwen, play):
    def ask(how: str):
        if how != "up":
            raise ConnectionError if how == "down" else ToolError("ask properly")
        return "Here."

    policy = policy_of(qwen, agent(ask, max_outages=2))
    play(policy, [*(call("ask", how=how) for how in ("down", "up", "down", "badly")), ANSWER])
    with pytest.raises(BackendDown, match="2 calls in a row"):
        play(policy, [call("ask", how="down"), ANSWER])


@pytest.mark.parametrize("by_step", [True, False])
def test_neither_a_dead_back_end_nor_a_signal_waits_for_a_slow_tool(qwen, play, stuck, by_step):
    def dead():
        raise BackendDown("the index is gone")

    def poll():
        if stuck.begun == 2:
            raise Stopped(15)

    policy = policy_of(qwen, agent(stuck, dead, call_seconds=600, threads=2))
    policy.sampler.returns_by_step = by_step
    with pytest.raises(BackendDown, match="the index is gone"):
        play(policy, [call("wait"), ANSWER], [call("dead"), ANSWER])
    policy.sampler.poll = poll
    with pytest.raises(Stopped):
        play(policy, *[[call("wait"), ANSWER]] * 5)
    assert stuck.begun == 2


def sft(policy, *responses):
    problems = [problem(0, id=str(n), response=text, origin=f"line {n}") for n, text in enumerate(responses)]
    samples = SFT(SFT.Keys()).collect(policy, Stream(problems, len(problems), seed=0)).samples
    return sorted((sample.rollout for sample in samples), key=lambda rollout: rollout.problem.id)


def test_a_trace_is_taught_as_the_episode_that_it_stands_for(small, play):
    policy, turns = policy_of(small, agent(look, echo)), [call("look", seed=1), call("echo", text="Hi"), ANSWER]
    (trace,), (sampled,) = sft(policy, "\n".join(turns)), play(policy, turns)
    assert trace.ids == sampled.ids and (trace.chosen == sampled.chosen).all() and len(trace.whole.pictures) == 1
    with torch.no_grad():
        assert_close(learners_logprobs(small.model, [trace]).double().numpy(), sampled.logprobs, atol=1e-4, rtol=0)


def test_a_recorded_result_is_masked_and_a_trace_past_a_limit_is_skipped(qwen):
    policy = policy_of(qwen, agent(text_search, syntax=TagCalls, max_calls=1), max_prompt_tokens=999)
    search = "<text_search>Plum</text_search>"
    (trace,) = sft(policy, f"{search}\n\n<information> Four. </information>\n\n{ANSWER}", search * 2 + ANSWER)
    ids = np.array(trace.ids)
    assert qwen.chat.text.spell(ids[trace.chosen]) == f"{search}{ANSWER}<|im_end|>"
    assert qwen.chat.text.spell(ids[~trace.chosen]) == "\n<information>Four.</information>\n"
    assert policy.too_long[0].startswith("line 1: the trace goes past agent.max_calls")
    for broken in search, f"{search}<information>Four.", "<text_search>Plum":
        with pytest.raises(DataError, match="line 0: the trace is no episode"):
            sft(policy, broken)


def test_a_back_end_that_dies_under_a_trace_stops_the_run(qwen):
    def dead():
        raise BackendDown("the index is gone")

    with pytest.raises(BackendDown, match="the index is gone"):
        sft(policy_of(qwen, agent(dead, echo)), call("dead") + call("echo", text="Hi") + ANSWER)


def test_a_result_is_masked_in_either_frame(qwen):
    search = "<text_search>Plum</text_search>"
    policy = policy_of(qwen, agent(text_search, syntax=TagCalls))
    (trace,) = sft(policy, f"{search}<tool_response>Four.</tool_response>{ANSWER}")
    assert trace.text == f"{search}\n<information>Four.</information>\n{ANSWER}"


ECHO, RESULT = call("echo", text="a"), "<tool_response>a</tool_response>"


@pytest.mark.parametrize(
    ("own", "trace", "cause"),
    [
        (agent(echo), ECHO * 2 + RESULT * 2, "must come straight after its own </tool_call>"),
        (agent(echo), f"{ECHO} So: {RESULT}", "must come straight after"),
        (agent(echo, syntax=TagCalls), "<search>a</search><information>a</information>", "after its own </echo>"),
        (agent(echo), call("wiki", text="a") + RESULT, "there is no tool 'wiki'"),
        (agent(echo), call("echo", words="a"), "echo: text"),
        (None, ECHO + RESULT, "would be trained"),
        (None, "<search>a</search>\n<information>a</information>", "would be trained"),
    ],
)
def test_a_trace_that_would_teach_a_result_or_a_bad_call_is_refused(own, trace, cause):
    with pytest.raises(DataError, match=f"line 3: .*{cause}"):
        check_traces([problem(0, response=ANSWER), problem(0, response=trace + ANSWER, origin="line 3")], own)


def test_a_users_tools_bring_their_own_keys_and_describe_themselves(qwen, play):
    section = {"tools": f"{EXAMPLE}:calculate, zoom", "digits": "2"}
    own = Agent(agent_keys(section).model_validate(section))
    listed = [json.loads(line)["function"] for line in own.instructions().splitlines() if line.startswith('{"type"')]
    assert [(each["name"], [*each["parameters"]["properties"]]) for each in listed] == [
        ("calculate", ["a", "operator", "b"]),
        ("zoom", ["box"]),
    ]
    turns = [call("calculate", a=2, operator="/", b=3), call("zoom", box=[0, 0, 0.5, 1]), ANSWER]
    (rollout,) = play(policy_of(qwen, own), turns, asked=problem(1))
    assert rollout.episode.calls[0].text == "0.67" and rollout.episode.shown[1].content.size == (75, 70)


def test_what_cannot_be_a_tool_is_refused_by_name(tmp_path):
    (tmp_path / "mine.py").write_text("def late(*, episode): ...")
    with pytest.raises(InputError, match="put `episode` before"):
        agent_keys({"tools": f"{tmp_path}/mine.py:late"})

    def untyped(text): ...
    def opaque(lock: threading.Thread): ...
    async def awkward(json: str, copy: int = 2):
        return json * copy

    for function, cause in (untyped, "'text' must be a plain"), (opaque, "JSON cannot hold"), (Path, "is not"):
        with pytest.raises(InputError, match=cause):
            Tool(function)
    with pytest.raises(InputError, match="exactly one argument"):
        agent(divide, syntax=TagCalls)
    with pytest.raises(InputError, match="two tools have one name"):
        agent(echo, partial(echo))
    assert Tool(awkward)(None, Tool(awkward).checked({"json": "a"})) == [Part("aa")]


def test_a_type_that_was_never_imported_is_named():
    def look(place: "Place") -> str: ...  # noqa: F821

    with pytest.raises(InputError, match=r"the tool look: .*'Place' is not defined"):
        agent(look)
