import json
import shutil
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import torch
from support import Loaded, mixed_problems, problem
from torch.testing import assert_close

from care.cache import Shelf
from care.draw import choose
from care.packing import Tokens
from care.sampler import Decoding, Request

OFTEN = range(0, 400, 9)  # stop ids that a random model hits at ragged times


def complete(sampler, requests, decoding):
    return sorted(sampler.generate(requests, decoding), key=lambda completion: (completion.request, completion.index))


def mixed_requests(loaded, pool=None):
    starts = [Tokens(loaded.chat.prompt(p), [5, 6, 7][: p.order % 3]) for p in mixed_problems()]
    return [Request(start, [10 * n + i for i in range(1 + n)], pool) for n, start in enumerate(starts)]


def test_greedy_equals_generate(small):
    groups = small.policy(max_tokens=40, temperature=0).sample(mixed_problems(), 1)
    assert [rollout.ids for (rollout,) in groups] == [small.stock_greedy(p, 40) for p in mixed_problems()]


@pytest.mark.parametrize("max_rows", [3, 6, 64])
@pytest.mark.parametrize("temperature", [0.7, 0.05])  # when cold, rollouts agree for a while and rows fork late
def test_cached_equals_packed(small, max_rows, temperature):
    """Log-probs and pooled states, while rows leave and enter and the cache grows past its first block."""
    requests = mixed_requests(small, pool=lambda ids: np.arange(len(ids)) % 2 == 0)
    sampler = small.sampler(max_rows=max_rows, prefill_tokens=90, stop_ids=OFTEN[::3])
    completions = complete(sampler, requests, Decoding(70, temperature))
    lengths = [len(completion.ids) for completion in completions]
    assert len(lengths) == 15 and max(lengths) > 40
    if temperature > 0.5:
        assert min(lengths) < 20
    else:
        assert any(a.ids[:3] == b.ids[:3] and a.ids != b.ids for a, b in pairwise(completions))

    for completion in completions:
        prompt, given = requests[completion.request].start
        count = len(completion.ids)
        states = small.states(prompt, [*given, *completion.ids])
        with torch.no_grad():
            logprobs = small.model.head.distribution(states[-count - 1 : -1], temperature)[range(count), completion.ids]
        assert_close(torch.tensor(completion.logprobs), logprobs, atol=1e-4, rtol=0)
        pooled = states[-count:-1:2].mean(0) if count > 1 else torch.zeros(states.shape[1])
        assert_close(torch.from_numpy(completion.pooled), pooled, atol=1e-4, rtol=0)


@pytest.mark.parametrize("temperature", [1.0, 0.05])
def test_a_rollout_says_the_same_whatever_the_batch(small, temperature):
    def ids(max_rows):
        sampler = small.sampler(max_rows=max_rows, stop_ids=OFTEN)
        return [completion.ids for completion in complete(sampler, mixed_requests(small), Decoding(20, temperature))]

    assert ids(1) == ids(4) == ids(64)


@pytest.mark.parametrize("temperature", [1.0, 0.03])
def test_the_prompt_and_every_distinct_unfinished_prefix_run_once(qwen, temperature):
    sampler, rows = qwen.sampler(max_rows=8, stop_ids=OFTEN), []
    sampler.model.decoder.register_forward_hook(lambda _, args, __: rows.append(len(args[0])))
    prompt = qwen.chat.prompt(problem(1))
    completions = complete(sampler, [Request(Tokens(prompt, []), range(8))], Decoding(30, temperature))
    assert rows[0] == len(prompt.ids)
    prefixes = {tuple(each.ids[:end]) for each in completions for end in range(1, len(each.ids))}
    assert sum(rows[1:]) == len(prefixes) < 8 * 29


def test_the_cache_copies_in_proportion_to_a_reply_and_gives_up_finished_rows(qwen):
    shelf, rooms = Shelf(qwen.model.shape, torch.zeros(()), 0), set()
    shelf.reserve(40, 1)
    shelf.kv[:, :, :2] = 1
    for length in range(1, 5001):
        shelf.reserve(2, length)
        rooms.add(shelf.kv.shape[4])
    assert sum(rooms) < 6 * 5000 and max(rooms) < 1.3 * 5000
    assert shelf.kv.shape[2] == 8 and shelf.kv[:, :, :2, :, :32].all() and not shelf.kv[:, :, :, :, 32:].any()


def test_waiting_rows_enter_before_the_batch_is_empty(qwen):
    sampler, rows = qwen.sampler(max_rows=4, stop_ids=OFTEN), []
    sampler.model.head.distribution = lambda states, t, f=sampler.model.head.distribution: (
        rows.append(len(states)) or f(states, t)
    )
    start = Tokens(qwen.chat.prompt(problem(0)), [])
    complete(sampler, [Request(start, [seed]) for seed in range(30)], Decoding(30))
    assert rows[0] == 4 and rows == sorted(rows, reverse=True)  # full until nobody waits


@pytest.mark.parametrize(("temperature", "top_p"), [(1.0, 1.0), (0.4, 1.0), (0.7, 0.6)])
def test_sampled_frequencies_match_the_distribution(qwen, temperature, top_p):
    draws, question = 20_000, problem(1)
    with torch.no_grad():
        logits = qwen.stock(**qwen.stock_inputs(question)).logits[0, -1].double()
    logits[qwen.chat.banned_ids] = -torch.inf
    p = (logits / temperature).softmax(-1).numpy()
    ranked = np.argsort(-p)
    if top_p < 1:
        p[ranked[np.searchsorted(np.cumsum(p[ranked]), top_p) + 1 :]] = 0
    expected = draws * p / p.sum()

    request = Request(Tokens(qwen.chat.prompt(question), []), range(draws))
    completions = complete(qwen.sampler(max_rows=2000), [request], Decoding(1, temperature, top_p))
    seen = np.bincount([completion.ids[0] for completion in completions], minlength=len(p))
    assert not seen[expected == 0].any()
    common = expected >= 5
    rare = (seen[~common].sum() - expected[~common].sum()) ** 2 / max(expected[~common].sum(), 1)
    chi_square, freedom = ((seen - expected)[common] ** 2 / expected[common]).sum() + rare, common.sum()
    assert freedom > 20 and abs(chi_square - freedom) < 4 * (2 * freedom) ** 0.5


def test_the_extremes_of_the_uniform_hit_no_impossible_id():
    probabilities = torch.tensor([[0.0, 0.3, 0.7, 0.0]] * 2)
    assert choose(probabilities, torch.arange(2), torch.tensor([1e-30, 1.0])).tolist() == [1, 2]


def test_placeholders_and_spare_rows_cannot_be_sampled(small):
    banned = small.chat.banned_ids
    assert small.source.config.image_token_id in banned and small.source.shape.vocab - 1 in banned
    model, prompt = small.fresh_model(), small.chat.prompt(problem(1))
    with torch.no_grad():
        model.head.weight[banned] = 10 * small.states(prompt)[-1]
    assert small.logits(prompt, model)[-1].argmax() in banned
    completions = complete(small.sampler(model), [Request(Tokens(prompt, []), range(50))], Decoding(3))
    assert not Counter(id for completion in completions for id in completion.ids).keys() & set(banned)


def test_only_stop_tokens_are_read_from_generation_config(qwen, tmp_path):
    shutil.copytree(qwen.source.folder, tmp_path, dirs_exist_ok=True)
    settings = {"eos_token_id": [qwen.chat.stop_id, 3], "top_k": 1, "temperature": 0.01, "repetition_penalty": 5}
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    loaded = Loaded(tmp_path, max_pixels=qwen.chat.settings.max_pixels)
    assert loaded.chat.text.stop_ids == {qwen.chat.stop_id, 3}
    ours, plain = (each.policy(stop_ids=[]).sample([problem(1)], 4)[0] for each in (loaded, qwen))
    assert [rollout.ids for rollout in ours] == [rollout.ids for rollout in plain]


def test_randomness_comes_from_seed_step_and_problem_and_not_from_the_batch(qwen):
    def ids(problems, seed=0, step=1):
        policy = qwen.policy(seed=seed)
        policy.start_step(step)
        return [[rollout.ids for rollout in policy.sample(problems, 2)[-1]] for _ in range(2)]

    first, second = ids([problem(1)])
    assert first[0] != first[1] and first != second
    assert ids([problem(0, id="other"), problem(1)]) == [first, second]
    assert ids([problem(1)], seed=1)[0] != first != ids([problem(1)], step=2)[0]
