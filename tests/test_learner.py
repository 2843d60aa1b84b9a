"""The learner against the plain computation: one transformers forward for each rollout, and formulas spelled out."""

import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import mixed_problems
from torch.testing import assert_close

from care.batching import moves
from care.config import MemoryConfig, OptimConfig
from care.distributed import World
from care.learner import Learner
from care.loss import Cispo, Likelihood, Sapo, SequenceClip, TokenClip
from care.model.lora import Lora
from care.model.weights import upstream
from care.optimizer import AdamW
from care.rollout import Sample
from care.sampler import Sampler
from care.sharding import whole


def learner_for(model, exact=None, **memory):
    """`model` becomes its replica."""
    weights, optim = dict((exact or model).named_parameters()), OptimConfig(max_grad_norm=1e9, weight_decay=0)
    return Learner(model, lambda name, _: weights[name], optim, MemoryConfig(**memory), World())


def gradients(learner, samples):
    seen = {}
    learner.optimizer.step = lambda lr: seen.update({name: whole(w.grad) for name, w in learner.trained.items()})
    learner.update(samples, lr=0.0)
    return seen


def varied_samples(loaded, kl=0.0):
    """Two terms, given tokens, equal replies, a shared start, zero advantages and zero weights."""
    policy, rng = loaded.policy(temperature=0.8, stop_ids=range(0, 400, 7)), np.random.default_rng(0)
    rollouts = [rollout for group in policy.sample(mixed_problems(), 3) for rollout in group]
    rollouts += [copy.copy(rollouts[4]), *policy.extend(rollouts[4:8], [[*r.ids[:3], 11] for r in rollouts[4:8]])]
    samples = []
    for index, rollout in enumerate(rollouts):
        rollout.advantage = 0.0 if index % 5 == 0 else rng.normal()
        sparse = Sample(rollout, TokenClip(kl=kl), rng.random(rollout.length) * (rng.random(rollout.length) < 0.5))
        kinds = [sparse, Sample.sequence_mean(rollout, TokenClip(kl=kl)), Sample.token_mean(rollout, Likelihood(kl=kl))]
        samples.append(kinds[index % 3])
    return samples


def plain_loss(loaded, stock, samples, old=None, reference=None):
    loss = 0
    for sample in samples:
        rollout, advantage = sample.rollout, sample.rollout.advantage
        logprobs = loaded.stock_logprobs(rollout, stock)
        if isinstance(sample.term, Likelihood):
            per_token = -advantage * logprobs
        else:
            ratio = (logprobs - loaded.stock_logprobs(rollout, old or stock).detach()).exp()
            per_token = -torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
        value = (torch.tensor(sample.weights) * per_token).sum()
        if reference:
            d = loaded.stock_logprobs(rollout, reference).detach() - logprobs
            value = value + sample.term.kl * sample.share * (d.exp() - d - 1).mean()
        loss = loss + value / sum(other.share for other in samples if other.term.name == sample.term.name)
    return loss


def pairs(loaded, ours, stock):
    """Each of our tensors, by parameter name, cut up and put beside transformers' parameter."""
    theirs = dict(stock.named_parameters())
    for name, tensor in ours.items():
        for spellings, part in upstream(loaded.source, name, tensor):
            (key,) = theirs.keys() & set(spellings)
            yield part, theirs[key]


def nudge(loaded, learner, stock, size):
    """Move both models alike, away from the weights on disk."""
    with torch.no_grad():
        for ours, theirs in pairs(loaded, learner.trained, stock):
            theirs.copy_(ours.add_(size * torch.randn_like(ours)))
    learner.refresh_replica()


@pytest.mark.parametrize(("train_tower", "kl"), [(True, 0.0), (True, 0.5), (False, 0.5)])
def test_shared_prefix_gradients_equal_the_plain_ones(small, train_tower, kl):
    stock, samples = copy.deepcopy(small.stock), varied_samples(small, kl)
    learner = learner_for(small.fresh_model(train_tower), logit_rows=16, recompute=not kl)
    learner.set_reference()
    nudge(small, learner, stock, 0.01)
    ours = gradients(learner, samples)
    plain_loss(small, stock, samples, reference=small.stock if kl else None).backward()

    assert any(name.startswith("tower") for name in ours) == train_tower
    for gradient, weight in pairs(small, ours, stock):
        assert_close(gradient, weight.grad, atol=2e-6, rtol=1e-3)
    assert ours["decoder.layers.0.self_attn.qkv_proj.weight"].abs().max() > 1e-3


@pytest.mark.parametrize("tokens", [1, 150])
def test_gradient_is_the_same_for_any_micro_batch_size(small, tokens):
    samples = varied_samples(small)
    one, many = (
        gradients(learner_for(small.fresh_model(True), micro_batch_tokens=n), samples) for n in (10**6, tokens)
    )
    assert_close(many, one, atol=2e-6, rtol=1e-3)


@pytest.mark.parametrize("term", [TokenClip(kl=0.1), SequenceClip(), Cispo(), Sapo()])
def test_every_loss_gives_the_same_updates_for_any_micro_batch_size(qwen, term):
    """The second update is off-policy, which is where the losses differ."""

    def trained(tokens):
        learner = learner_for(qwen.fresh_model(), micro_batch_tokens=tokens)
        learner.set_reference()
        learner.optimizer.step = lambda lr: torch.optim.SGD(learner.trained.values(), lr).step()
        learner.update(samples, lr=0.3, updates=2)
        return learner.trained

    samples = [Sample.sequence_mean(sample.rollout, term) for sample in varied_samples(qwen)]
    assert_close(trained(1), trained(10**6), atol=1e-5, rtol=0)


def test_several_updates_use_the_old_policy_and_denominators_of_their_own(qwen):
    samples = [sample for sample in varied_samples(qwen) if isinstance(sample.term, TokenClip)]
    learner, stock = learner_for(qwen.fresh_model(True)), copy.deepcopy(qwen.stock)
    sgd = torch.optim.SGD(learner.trained.values(), lr=0.03)  # AdamW would magnify rounding in tiny gradients
    learner.optimizer.step = lambda lr: sgd.step()
    metrics = learner.update(samples, lr=0.03, updates=2)

    optimizer = torch.optim.SGD(stock.parameters(), lr=0.03)
    for orders, logged in zip(({0, 1, 2}, {3, 4}), metrics["loss"], strict=True):
        part = [sample for sample in samples if sample.rollout.problem.order in orders]
        loss = plain_loss(qwen, stock, part, old=qwen.stock)
        assert logged == pytest.approx(loss.item(), abs=1e-5)
        if 3 in orders:  # the first update moved the policy far enough for the ratio to matter
            assert abs(loss - plain_loss(qwen, stock, part)) > 1e-3
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    for ours, theirs in pairs(qwen, learner.trained, stock):
        assert_close(ours, theirs, atol=1e-6, rtol=0)


def test_a_sequences_ratio_takes_in_its_tokens_without_credit(qwen):
    learner, stock = learner_for(qwen.fresh_model()), copy.deepcopy(qwen.stock)
    first, rollout = (each for (each,) in qwen.policy(stop_ids=[]).sample(mixed_problems()[:2], 1))
    first.advantage, rollout.advantage = 1.0, -1.0
    samples = [Sample(each, SequenceClip(low=1), np.eye(each.length)[2]) for each in (first, rollout)]
    sizes = iter([0.02, 0])
    learner.optimizer.step = lambda lr: nudge(qwen, learner, stock, next(sizes))
    log_ratio = -qwen.stock_logprobs(rollout, stock)
    loss = learner.update(samples, lr=0.0, updates=2)["loss"][1]
    log_ratio = (log_ratio + qwen.stock_logprobs(rollout, stock)).detach()
    assert loss == pytest.approx(log_ratio.mean().exp().item(), abs=1e-4)
    assert abs(loss - log_ratio[2].exp()) > 1e-2


def test_the_reference_is_not_loaded_for_a_step_with_no_kl(qwen, monkeypatch):
    learner, loads = learner_for(qwen.fresh_model()), []
    learner.set_reference()
    monkeypatch.setattr(learner.replica, "follow", loads.append)
    learner.update(varied_samples(qwen), lr=0.0)
    assert len(loads) == 1  # the new weights


def test_no_work_for_rollouts_with_no_gradient(qwen):
    learner, rows = learner_for(qwen.fresh_model()), []
    learner.model.decoder.register_forward_hook(lambda _, args, __: rows.append(len(args[0])))
    rollouts = [rollout for group in qwen.policy(stop_ids=[]).sample(mixed_problems(), 2) for rollout in group]
    samples = [Sample(rollout, TokenClip(), np.array([0, 0, 1, 0, 0, 0, 0, 0.0])) for rollout in rollouts]
    assert not learner.update(samples, lr=0.1)["loss"] and not rows and not learner.optimizer.state["steps"]

    rollouts[0].advantage = 1.0
    assert learner.update(samples, lr=0.1)["loss"] == [pytest.approx(-1 / len(samples))]  # the rest still count
    assert rows == [len(rollouts[0].prompt.ids) + 2]


@pytest.mark.parametrize("lora", [None, Lora(4, 8)])
def test_the_sampler_follows_an_update_and_has_its_weights_back_from_the_reference(small, lora):
    learner, policy = learner_for(small.fresh_model(True, lora=lora)), small.policy(temperature=0.6)
    learner.set_reference()

    def update(lr):
        samples = [
            Sample.sequence_mean(rollout, TokenClip(kl=0.1)) for (rollout,) in policy.sample(mixed_problems(), 1)
        ]
        for sample in samples:
            sample.rollout.advantage = 1.0
        return learner.update(samples, lr)

    first = update(1e-2)
    assert max(first["sampler_gap"]) < 1e-4 and max(first["kl"]) < 1e-9
    assert max(update(0)["sampler_gap"]) > 1e-2  # this policy still samples from the weights on disk
    policy.sampler = Sampler(learner.replica, policy.sampler.stop_ids, 64, 2048)
    last = update(0)
    assert max(last["sampler_gap"]) < 1e-4 and max(last["kl"]) > 1e-3


@pytest.mark.parametrize("offload", [False, True])
def test_adamw_equals_torchs(offload):
    ours = {name: torch.randn(5, 3, requires_grad=True) for name in "ab"}
    theirs, config = copy.deepcopy(ours), OptimConfig(weight_decay=0.1, beta2=0.95)
    optimizer = AdamW(ours, config, offload)
    stock = torch.optim.AdamW(theirs.values(), lr=0.01, betas=(0.9, 0.95), weight_decay=0.1)
    for _ in range(4):
        for name in ours:
            ours[name].grad = theirs[name].grad = torch.randn(5, 3)
        optimizer.step(0.01)
        stock.step()
    assert_close(ours, theirs)


@pytest.fixture
def process_group():
    """Mixed precision makes one, even for one process."""
    yield
    torch.distributed.destroy_process_group()


def test_in_bf16_small_steps_add_up_from_the_exact_weights(qwen, process_group):
    learner, name = learner_for(qwen.fresh_model(dtype=torch.bfloat16), qwen.model), "decoder.norm.weight"
    start, samples = qwen.model.get_parameter(name).detach(), varied_samples(qwen)[:4]
    assert_close(whole(learner.trained[name]), start, atol=0, rtol=0)
    for _ in range(10):
        learner.update(samples, lr=1e-6)  # near 1, bf16 has steps of 4e-3
    assert (whole(learner.trained[name]) - start).abs().median().item() == pytest.approx(1e-5, rel=0.1)
    assert {weight.dtype for weight in learner.replica.parameters()} == {torch.bfloat16}
    assert learner.model.tower is learner.replica.tower


def test_bf16_gradients_point_the_way_of_fp32s(small, process_group):
    samples = varied_samples(small)
    exact = gradients(learner_for(small.fresh_model(True)), samples)
    mixed = gradients(learner_for(small.fresh_model(True, dtype=torch.bfloat16), recompute=True), samples)
    exact, mixed = (torch.cat([each.flatten() for each in grads.values()]) for grads in (exact, mixed))
    assert mixed.dtype == torch.float32 and 0 < (mixed - exact).norm() < 0.08 * exact.norm()


def test_recomputation_keeps_fewer_activations(small):
    def kept(recompute):
        learner, sizes = learner_for(small.fresh_model(True), recompute=recompute), []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
            learner.update(samples, lr=0.0)
        return sum(sizes)

    samples = varied_samples(small)
    assert kept(True) < kept(False) / 2


@given(costs=st.lists(st.lists(st.integers(0, 50), max_size=8), min_size=1, max_size=6))
def test_balancing_never_makes_the_fullest_rank_fuller(costs):
    moved, loads = moves(costs), [0] * len(costs)
    for rank, own in enumerate(costs):
        for item, cost in enumerate(own):
            loads[moved.get((rank, item), rank)] += cost
    assert max(loads) <= max(map(sum, costs))
    assert max(loads) - min(loads) <= 2 * max((cost for own in costs for cost in own), default=0)


def test_balancing_feeds_an_idle_rank_and_leaves_even_ranks_alone():
    assert moves([[30, 20, 10], []]) == {(0, 0): 1}
    assert moves([[30, 20], [25, 24]]) == {}


def test_a_gradient_that_is_not_finite_changes_nothing(qwen):
    learner, samples = learner_for(qwen.fresh_model()), varied_samples(qwen)
    samples[1].rollout.advantage = math.inf
    assert learner.update(samples, lr=0.1)["skipped_updates"] == [True]
    assert_close(learner.model.state_dict(), qwen.model.state_dict(), atol=0, rtol=0)
    assert all(weight.grad is None for weight in learner.trained.values())


def test_importance_weights_correct_for_the_samplers_gap_up_to_their_cap(qwen):
    def gradient(cap, gap):
        learner, rollout = learner_for(qwen.fresh_model()), qwen.policy().sample(mixed_problems()[:1], 1)[0][0]
        learner.optim.importance_cap, rollout.advantage = cap, 1.0
        rollout.logprobs -= math.log(gap)
        return gradients(learner, [Sample.sequence_mean(rollout, TokenClip())])["decoder.norm.weight"]

    plain = gradient(None, 1.5)
    assert_close([gradient(2, 1.5), gradient(2, 9)], [1.5 * plain, 2 * plain], atol=1e-6, rtol=1e-4)


def test_the_share_of_credit_that_is_clipped_is_logged(qwen):
    samples = [sample for sample in varied_samples(qwen) if isinstance(sample.term, TokenClip)]
    still, moved = (learner_for(qwen.fresh_model()).update(samples, lr, updates=2) for lr in (0, 0.05))
    assert not any(still["clipped_negative"]) and max(moved["clipped_negative"] + moved["clipped_positive"]) > 0.3
