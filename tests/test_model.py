"""Our model against stock transformers."""

import json
import shutil
import weakref

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import SMOLVLM, Loaded, problem, write_qwen
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from care.data import generate
from care.errors import InputError
from care.model.head import Head
from care.model.linear import Linear
from care.model.source import locate
from care.model.weights import export


def assert_same_logits(loaded, problem, atol=1e-4):
    prompt, inputs = loaded.chat.prompt(problem), loaded.stock_inputs(problem)
    assert prompt.ids.tolist() == inputs["input_ids"][0].tolist()
    with torch.no_grad():
        assert_close(loaded.logits(prompt), loaded.stock(**inputs).logits[0], atol=atol, rtol=0)


@pytest.mark.parametrize("images", [0, 1, 2])
def test_logits_equal_transformers(small, images):
    assert_same_logits(small, problem(images))


def test_logits_with_a_system_prompt(small):
    loaded = Loaded(small.source.folder, system="Be brief.", max_pixels=small.chat.settings.max_pixels)
    assert_same_logits(loaded, problem(1))


@pytest.mark.parametrize("images", [0, 1, 2])
def test_real_smolvlm_logits_equal_transformers(smolvlm, images):
    assert_same_logits(smolvlm, problem(images), atol=2e-3)


def test_real_smolvlm_in_tiles(smolvlm):
    tiled = Loaded(SMOLVLM, max_pixels=1024 * 1024)
    tiled.model, tiled.stock = smolvlm.model, smolvlm.stock
    assert tiled.chat.prompt(problem(1)).pictures[0].grid == (1, 2)
    assert_same_logits(tiled, problem(1), atol=2e-3)


def test_real_smolvlm_greedy_equals_generate(smolvlm):
    problems = generate("charts", "test", pictures=1, seed=0)[:2]
    groups = smolvlm.policy(max_tokens=16, temperature=0).sample(problems, 1)
    assert [rollout.ids for (rollout,) in groups] == [smolvlm.stock_greedy(problem, 16) for problem in problems]


@pytest.mark.parametrize("options", [{"tied": True}, {"max_shard_size": "300KB"}, {"save_original_format": False}])
def test_tied_sharded_and_renamed_checkpoints(tmp_path, options):
    loaded = Loaded(write_qwen(tmp_path, **options))
    assert loaded.model.tied == options.get("tied", False)
    assert_same_logits(loaded, problem(1))


@pytest.mark.parametrize("name", ["qwen", "idefics3", "tied"])
def test_export_loads_in_transformers_with_the_trained_logits(request, tmp_path, name):
    base = Loaded(write_qwen(tmp_path / "base", tied=True)) if name == "tied" else request.getfixturevalue(name)
    model = base.fresh_model(train_tower=True)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.01 * torch.randn_like(weight)
    export(base.chat, model.named_parameters(), tmp_path / "out")

    stock, report = transformers.AutoModelForImageTextToText.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(report.values())
    ours = base.logits(base.chat.prompt(problem(2)), model)
    assert_close(ours, stock(**base.stock_inputs(problem(2))).logits[0], atol=1e-4, rtol=0)
    assert Loaded(tmp_path / "out").chat.settings == base.chat.settings


def test_real_export_keeps_full_precision_and_the_pixel_budget(smolvlm, tmp_path):
    export(smolvlm.chat, smolvlm.model.named_parameters(), tmp_path / "out")
    assert transformers.AutoModelForImageTextToText.from_pretrained(tmp_path / "out").dtype == torch.float32
    inputs = transformers.AutoProcessor.from_pretrained(tmp_path / "out")(
        text="<image>", images=[[problem(1).images[0]()]], return_tensors="pt"
    )
    assert_close(inputs["pixel_values"][0], smolvlm.chat.prompt(problem(1)).pictures[0].pixels)


@pytest.mark.parametrize("rows", [(1,), (37,), (2, 5)])
def test_fast_linear_has_the_values_and_gradients_of_the_plain_one(rows):
    layer, x, grad = Linear(384, 512), torch.randn(*rows, 384, requires_grad=True), torch.randn(*rows, 512)
    inputs = (x, layer.weight, layer.bias)
    ours, plain = layer(x), torch.nn.functional.linear(*inputs)
    assert_close(ours, plain)
    assert_close(
        torch.autograd.grad(ours, inputs, grad), torch.autograd.grad(plain, inputs, grad), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("chunk", [1, 7, 100])
def test_chunked_head_is_exact(chunk):
    head, states = Head(64, 2500, banned=[0, 7]), torch.randn(20, 64, requires_grad=True)
    targets, temperatures, grad = torch.randint(8, 2500, (20,)), torch.rand(20) + 0.5, torch.randn(20)
    logits = (states @ head.weight.T / temperatures[:, None]).index_fill(1, torch.tensor([0, 7]), -torch.inf)
    ours, plain = head.logprobs(states, targets, temperatures, chunk), logits.log_softmax(-1)[range(20), targets]
    assert_close(ours, plain)
    inputs = (states, head.weight)
    assert_close(torch.autograd.grad(ours, inputs, grad), torch.autograd.grad(plain, inputs, grad))


class PeakMemory(TorchDispatchMode):
    """The most bytes that the results of operations held at one time."""

    def __init__(self):
        super().__init__()
        self.storages, self.peak = weakref.WeakSet(), 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.storages.add(result.untyped_storage())
            self.peak = max(self.peak, sum(storage.nbytes() for storage in self.storages))
        return result


def test_head_never_holds_all_logits():
    rows, vocab, chunk = 512, 4096, 16
    head, states = Head(8, vocab, banned=[0]), torch.randn(rows, 8, requires_grad=True)
    with PeakMemory() as memory:
        head.logprobs(states, torch.ones(rows, dtype=torch.long), torch.ones(rows), chunk).sum().backward()
    assert chunk * vocab * 4 <= memory.peak < rows * vocab * 4 / 4


def test_frozen_tower_encodes_a_picture_once(qwen):
    model, calls = qwen.fresh_model(), []
    model.tower.register_forward_hook(lambda _, args, __: calls.append(len(args[0])))
    policy = qwen.policy(model)
    policy.sample([problem(1, "First?"), problem(1, "Second?", id="q")], 4)
    qwen.states(qwen.chat.prompt(problem(1, "Third?")), model=model)
    assert calls == [1]


def test_the_feature_cache_is_bounded_and_drops_the_least_used(qwen, monkeypatch):
    tower, pictures = qwen.fresh_model().tower, [qwen.chat.prompt(problem(1, seed=n)).pictures[0] for n in range(6)]
    monkeypatch.setattr("care.model.vision._CACHE_BYTES", tower.features(pictures[:1])[0].nbytes)
    for picture in pictures[1:]:
        tower.features([picture, pictures[0]])
    assert list(tower._cache) == [pictures[-1].key, pictures[0].key]


def edited(source, folder, change):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.update(model_type="qwen3_vl_moe"), "architecture 'qwen3_vl_moe' is not supported"),
        (lambda c: c["text_config"]["rope_parameters"].update(rope_type="linear", factor=2.0), "rope type 'linear'"),
        (lambda c: c["text_config"].update(hidden_act="gelu"), "activation 'gelu'"),
        (lambda c: c.update(quantization_config={"quant_method": "awq"}), "quantised"),
    ],
)
def test_what_the_decoder_does_not_cover_is_refused_by_name(qwen, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        locate(edited(qwen.source.folder, tmp_path, change))


def test_missing_damaged_and_pickled_weights_are_refused(qwen, tmp_path):
    shutil.copytree(qwen.source.folder, tmp_path, dirs_exist_ok=True)
    file = tmp_path / "model.safetensors"
    save_file(
        {name: value for name, value in load_file(qwen.source.folder / file.name).items() if "k_proj" not in name}, file
    )
    with pytest.raises(InputError, match=r"k_proj\.weight is missing"):
        Loaded(tmp_path).fresh_model()
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged or incomplete"):
        Loaded(tmp_path).fresh_model()
    file.rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="never from pickles"):
        Loaded(tmp_path).fresh_model()
