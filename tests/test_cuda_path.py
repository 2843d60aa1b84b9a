"""The CUDA path, on a CPU: `pretend_gpu.py` stands in for the kernels, and `triton_trials.py` runs the real one."""

import os
import subprocess
import sys
import weakref
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from pretend_gpu import Graph, flash_forward, kernel, pretend_gpu
from support import CPU, mixed_problems, problem
from test_sampler import OFTEN, complete, mixed_requests
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from care.cache import DenseCache
from care.cuda import startup
from care.cuda.graphs import Graphs
from care.cuda.paged import BLOCK, PagedCache, attend_plainly, eager, token_bytes
from care.errors import InputError
from care.model import device
from care.model.attention import Segments, TreeAttention, flash_works
from care.packing import Tokens, pack
from care.rollout import Picture
from care.sampler import Decoding, Request

ROOT = Path(__file__).parents[1]


@pytest.fixture
def gpu(monkeypatch):
    with pretend_gpu(monkeypatch) as settings:
        yield settings


def as_on_a_gpu(sampler):
    sampler.new_cache = startup.caches(sampler.model.decoder, sampler.model.shape, sampler.max_rows, 2048)
    return sampler


class Audited(PagedCache):
    """Counts what it drops, and checks its books at every step."""

    def __init__(self, model, blocks):
        super().__init__(eager(model.decoder, attend_plainly), model.shape, model.decoder.embed_tokens.weight, blocks)
        self.kv.fill_(torch.nan)
        self.dropped, self.used = 0, []

    def make_room(self):
        rows, kept = len(self.lengths), super().make_room()
        self.dropped += rows - kept
        pointed_to = self.table[self._in_use(self.lengths + 1)]
        assert (np.bincount(pointed_to, minlength=len(self.users)) == self.users).all()
        self.used.append(np.count_nonzero(self.users))
        return kept


def paged(sampler, blocks):
    cache = Audited(sampler.model, blocks)
    sampler.new_cache = lambda: cache
    return cache


def assert_same(completions, expected):
    assert [each.ids for each in completions] == [each.ids for each in expected]
    for ours, theirs in zip(completions, expected, strict=True):
        assert_close(ours.logprobs, theirs.logprobs, atol=1e-4, rtol=0)
        assert_close(ours.pooled, theirs.pooled, atol=1e-4, rtol=0)


def pooled_requests(loaded):
    return mixed_requests(loaded, pool=lambda ids: np.arange(len(ids)) % 2 == 0)


@pytest.mark.parametrize("temperature", [0.7, 0.05])
@pytest.mark.parametrize(("blocks", "drops"), [(200, False), (8, True), (6, True)])
def test_paged_equals_dense_however_small_the_cache(qwen, temperature, blocks, drops):
    sampler, decoding = qwen.sampler(max_rows=12, prefill_tokens=200, stop_ids=OFTEN[::6]), Decoding(90, temperature)
    expected = complete(sampler, pooled_requests(qwen), decoding)
    cache = paged(sampler, blocks)
    assert_same(complete(sampler, pooled_requests(qwen), decoding), expected)
    assert bool(cache.dropped) == drops and not cache.users.any()


def test_a_prompt_is_held_once_for_its_group_and_for_requests_that_continue_it(qwen):
    prompt, sampler = qwen.chat.prompt(problem(2, "What is shown here? " * 8)), qwen.sampler(stop_ids=[])
    cache, whole_blocks = paged(sampler, 100), len(prompt.ids) // BLOCK
    requests = [Request(Tokens(prompt, []), range(8)), Request(Tokens(prompt, [5]), [8])]
    assert len({each.ids[0] for each in complete(sampler, requests, Decoding(2, 5.0))}) == 9
    assert whole_blocks >= 3 and cache.used[0] == whole_blocks + 9


@pytest.mark.parametrize("blocks", [1, 4])  # too few for the prompt, and for the reply
def test_a_sequence_longer_than_the_cache_gets_a_message(qwen, blocks):
    sampler = qwen.sampler(stop_ids=[])
    paged(sampler, blocks)
    with pytest.raises(InputError, match=r"no room .* sampling\.max_tokens"):
        complete(sampler, [Request(Tokens(qwen.chat.prompt(problem(1)), []), [0, 1])], Decoding(200))


@pytest.mark.parametrize("polls", [1, 2, 9])  # before the prefill, in it, and while decoding
def test_an_abandoned_generation_frees_its_cache(qwen, polls):
    sampler, count = qwen.sampler(stop_ids=[]), iter(range(1, 100))
    memory = weakref.ref(paged(sampler, 100).kv)
    sampler.poll = lambda: 1 / (next(count) - polls)
    with pytest.raises(ZeroDivisionError):
        complete(sampler, mixed_requests(qwen), Decoding(30))
    assert memory() is None


def test_graphs_are_captured_once_and_outlive_caches_and_updates(qwen, gpu):
    sampler, decoding = as_on_a_gpu(qwen.sampler(stop_ids=OFTEN)), Decoding(40)
    dense = qwen.sampler(stop_ids=OFTEN)
    dense.model, dense.new_cache = sampler.model, lambda: DenseCache(sampler.model.decoder, sampler.model.shape)
    weight = sampler.model.decoder.layers[0].self_attn.o_proj.weight

    def captures():
        Graph.captured = Graph.replayed = 0
        assert_same(*(complete(each, pooled_requests(qwen), decoding) for each in (sampler, dense)))
        assert Graph.replayed > 10 and not device.refused
        return Graph.captured

    assert captures() == 2  # of 32 rows and of 8
    weight.mul_(2)
    assert captures() == 0
    sampler.model.decoder.layers[0].self_attn.o_proj.weight = torch.nn.Parameter(-weight, requires_grad=False)
    assert captures() == 2


def test_graphs_follow_a_row_that_outgrows_their_table(qwen, gpu):
    sampler, request = qwen.sampler(stop_ids=[]), Request(Tokens(qwen.chat.prompt(problem(0)), []), [0])
    expected, model = complete(sampler, [request], Decoding(70)), sampler.model
    graphs = Graphs(model.decoder, model.shape, kernel, 8)
    graphs.table = graphs.table[:, : len(request.start.prompt.ids) // BLOCK + 1]
    sampler.new_cache = lambda: PagedCache(graphs, model.shape, model.decoder.embed_tokens.weight, 20)
    assert_same(complete(sampler, [request], Decoding(70)), expected)
    assert Graph.captured == 2 and graphs.work


def misses_a_key(pages, layer, q, k, v):
    return kernel(pages._replace(lengths=torch.where(pages.lengths > 0, pages.lengths - 1, -1)), layer, q, k, v)


def cannot_compile(*_):
    raise RuntimeError("Failed to find C compiler")


def waits_for_the_device(pages, *rest):
    return kernel(pages._replace(table=pages.table[:, : int(pages.lengths.max()) // BLOCK + 1]), *rest)


@pytest.mark.parametrize(
    ("spoiled", "warning"),
    [
        (misses_a_key, "without the decoding kernel on cpu: it differs"),
        (lambda *arguments: kernel(*arguments) * torch.nan, "without the decoding kernel on cpu: it differs"),
        (cannot_compile, "without the decoding kernel on cpu: RuntimeError: Failed to find C compiler"),
        (waits_for_the_device, "without CUDA graphs"),
    ],
)
def test_a_bad_decoding_kernel_is_named_and_changes_no_result(qwen, gpu, capsys, spoiled, warning):
    expected = complete(qwen.sampler(), pooled_requests(qwen), Decoding(6))
    gpu.kernel = spoiled
    for _ in range(2):
        assert_same(complete(as_on_a_gpu(qwen.sampler()), pooled_requests(qwen), Decoding(6)), expected)
    assert capsys.readouterr().err.count(warning) == len(device.refused) == 1


def test_a_graph_that_replays_wrongly_later_on_is_dropped(qwen, gpu, monkeypatch, capsys):
    sampler = as_on_a_gpu(qwen.sampler())
    monkeypatch.setattr(Graph, "replay", lambda _: None)
    assert_same(*(complete(each, pooled_requests(qwen), Decoding(6)) for each in (sampler, qwen.sampler())))
    assert capsys.readouterr().err.count("without CUDA graphs") == 1


@pytest.mark.parametrize(("heads", "kv_heads", "dim"), [(16, 2, 128), (28, 4, 128), (32, 8, 128), (9, 3, 64)])
def test_right_kernels_pass_the_trial_in_bf16_with_room_to_spare(qwen, gpu, monkeypatch, heads, kv_heads, dim):
    monkeypatch.setattr(device, "TOLERANCE", device.TOLERANCE / 2)
    rope = {"rope_frequencies": tuple(np.geomspace(1, 1e-6, dim // 2).tolist()), "rope_axes": (0,) * (dim // 2)}
    shape = replace(qwen.source.shape, heads=heads, kv_heads=kv_heads, head_dim=dim, qk_norm=heads == 32, **rope)
    assert startup._best(startup._probe_shape(shape), CPU, torch.bfloat16) == (kernel, True)
    assert flash_works(CPU, torch.bfloat16, heads, kv_heads, dim) and not device.refused


def test_the_cache_leaves_room_for_the_rest_of_sampling(qwen):
    shape = replace(qwen.source.shape, vocab=151936, width=2048, mlp_width=11008, layers=36, head_dim=128)
    for free, least, most in (60e9, 40e9, 50e9), (4e9, 0.9e9, 1e9):
        blocks = startup.blocks_for(int(free), shape, torch.bfloat16, 512, 8192, gathers=False)
        assert least < blocks * BLOCK * token_bytes(shape, torch.bfloat16) < most


@pytest.mark.parametrize("name", ["qwen", "qwen3"])
def test_a_tower_equals_that_of_transformers_on_pictures_that_end_in_mid_window(request, name):
    loaded = request.getfixturevalue(name)
    tower, stock = loaded.fresh_model(train_tower=True).tower, loaded.stock.model.visual
    grids, values = [(5, 3), (1, 1), (4, 4), (2, 7)], tower.blank().pixels.shape[1]
    pictures = [Picture(str(grid), torch.randn(4 * grid[0] * grid[1], values), grid, 0) for grid in grids]
    output = stock(torch.cat([each.pixels for each in pictures]), torch.tensor([(1, 2 * r, 2 * c) for r, c in grids]))
    expected = torch.cat([output.pooler_output, *getattr(output, "deepstack_features", ())], dim=1)
    assert_close(torch.cat(tower(pictures)), expected, atol=1e-4, rtol=0)


def states_and_gradients(loaded):
    model = loaded.fresh_model(train_tower=True)
    prompts = [loaded.chat.prompt(each) for each in mixed_problems()]
    packed = pack([Tokens(prompt, reply) for prompt in prompts for reply in ([5, 6, 7], [5, 6, 8, 9], [4])])
    states = checkpoint(lambda: model.states(packed, TreeAttention(packed, CPU)), use_reentrant=False)
    states.sin().sum().backward()
    return states, {name: weight.grad for name, weight in model.named_parameters()}


def test_flash_equals_portable_in_one_call_a_layer(qwen, monkeypatch):
    expected, calls = states_and_gradients(qwen), []
    with pretend_gpu(monkeypatch) as gpu:
        assert_close(states_and_gradients(qwen), expected, atol=1e-3, rtol=1e-3)  # the trial runs in a checkpoint
        gpu.flash = lambda *arguments: calls.append(1) or flash_forward(*arguments)
        monkeypatch.delattr(Segments, "portable")
        qwen.states(qwen.chat.prompt(problem(2)), model=qwen.fresh_model(train_tower=True))
    assert len(calls) == qwen.source.shape.layers + qwen.source.config.vision_config.depth


def test_a_flash_kernel_with_the_wrong_mask_is_named_and_changes_no_result(qwen, monkeypatch, capsys):
    expected = states_and_gradients(qwen)
    with pretend_gpu(monkeypatch) as gpu:
        gpu.flash = lambda *arguments: flash_forward(*arguments[:8], False, False)
        assert_close(states_and_gradients(qwen), expected)
    assert "without FlashAttention for 4 heads of 24 on cpu: it differs" in capsys.readouterr().err


@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
@pytest.mark.parametrize("trial", ["interpret", "compile"])
def test_the_triton_kernel(trial, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": str(int(trial == "interpret")), "TRITON_CACHE_DIR": str(tmp_path)}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), *sys.path])
    subprocess.run([sys.executable, ROOT / "tests/triton_trials.py", trial], env=environment, check=True)
