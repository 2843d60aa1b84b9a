"""Our model against stock transformers."""

import json
import shutil
import weakref
from types import SimpleNamespace

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import SMOLLM, SMOLVLM, Loaded, problem, write_qwen, write_text_model
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

from care.data import generate
from care.errors import InputError
from care.model import linear
from care.model.decoder import MLP
from care.model.export import export
from care.model.head import Head
from care.model.linear import Linear
from care.model.norm import RMSNorm
from care.model.source import locate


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


LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 64}


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("llama", {}),
        ("llama", {"rope_parameters": LLAMA3_ROPE | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}}),
        ("qwen2", {"tie_word_embeddings": True}),
        ("qwen3", {}),
    ],
)
def test_text_models_equal_transformers_and_export(tmp_path, model_type, settings):
    loaded = Loaded(write_text_model(tmp_path / "base", model_type, **settings), system="Be brief.")
    assert_same_logits(loaded, problem(0))
    ((rollout,),) = loaded.policy(max_tokens=20, temperature=0).sample([problem(0)], 1)
    assert rollout.ids == loaded.stock_greedy(problem(0), 20)
    export(loaded.chat, dict(loaded.model.named_parameters()), tmp_path / "out")
    assert_close(Loaded(tmp_path / "out").stock.state_dict(), loaded.stock.state_dict(), atol=0, rtol=0)
    with pytest.raises(InputError, match=r"line 3: this row has a picture, and .* reads only text"):
        loaded.chat.prompt(problem(1, origin="rows.jsonl, line 3"))


def test_real_smollm_equals_transformers():
    loaded, question = Loaded(SMOLLM), problem(0, "What is 17 + 25?")
    assert loaded.model.tied
    assert_same_logits(loaded, question, atol=2e-3)
    ((rollout,),) = loaded.policy(max_tokens=12, temperature=0).sample([question], 1)
    assert rollout.ids == loaded.stock_greedy(question, 12)


@pytest.mark.parametrize("opening", ["", "<think>\n"])
def test_a_thinking_models_template_leaves_the_think_block_to_the_reply(tmp_path, opening):
    template = (
        "{% for m in messages %}{{ m.role }}:{{ '<think></think>' if m.role == 'assistant' }}"
        "{{ m.content }};{% endfor %}{% if add_generation_prompt %}{{ 'assistant:" + opening + "' }}{% endif %}"
    )
    chat = Loaded(write_text_model(tmp_path, "qwen3", template), template="{question}").chat
    assert chat.text.decode(chat.prompt(problem(0, "Why?")).ids.tolist())[0] == "user:Why?;assistant:"
    assert chat.reply_lead == ""


def test_bf16_is_close_to_fp32_and_its_logits_are_not_rounded(small):
    model, prompt = small.fresh_model(dtype=torch.bfloat16), small.chat.prompt(problem(2))
    assert {weight.dtype for weight in model.parameters()} == {torch.bfloat16}
    states = small.states(prompt, model=model)
    assert (states.float() - small.states(prompt)).abs().mean() < 0.03
    exact = (states.double() @ model.head.weight.double().T / 0.7).index_fill(1, model.head.banned, -torch.inf)
    with torch.no_grad():
        assert_close(model.head.distribution(states, 0.7), exact.log_softmax(-1).float(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [{"tied": True}, {"max_shard_size": "300KB"}, {"save_original_format": False}])
def test_tied_sharded_and_renamed_checkpoints(tmp_path, options):
    loaded = Loaded(write_qwen(tmp_path, **options))
    assert loaded.model.tied == options.get("tied", False)
    assert_same_logits(loaded, problem(1))


def test_a_tied_weight_may_be_stored_under_either_name_or_both_but_not_as_two_values(tmp_path):
    expected = Loaded(write_qwen(tmp_path, tied=True)).fresh_model().head.weight
    rest = {name: value.clone() for name, value in load_file(tmp_path / "model.safetensors").items()}
    embedding = {"model.embed_tokens.weight": rest.pop("model.embed_tokens.weight")}

    def head_from(tensors):
        save_file(rest | tensors, tmp_path / "model.safetensors")
        return Loaded(tmp_path).fresh_model().head.weight

    for others in ({}, embedding):
        assert torch.equal(head_from(others | {"lm_head.weight": expected.detach()}), expected)
    with pytest.raises(InputError, match="the two differ; set every tie_word_embeddings"):
        head_from(embedding | {"lm_head.weight": 2 * expected.detach()})


@pytest.mark.parametrize("resaved", [False, True])
def test_qwens_files_as_the_hub_has_them_and_as_transformers_4_saved_them(tmp_path, resaved):
    """A flat config, or one that is tied only inside `text_config`; the pictures' template in a file of its own."""
    modern = Loaded(write_qwen(tmp_path / "modern", tied=True), max_pixels=80 * 80)
    folder = shutil.copytree(modern.source.folder, tmp_path / "old")
    config = json.loads((folder / "config.json").read_text())
    text = config.pop("text_config") | {"tie_word_embeddings": config.pop("tie_word_embeddings")}
    rope = text.pop("rope_parameters")
    text |= {"rope_theta": rope["rope_theta"], "sliding_window": 32768, "use_sliding_window": False}
    text["rope_scaling"] = {"type": "mrope", "mrope_section": rope["mrope_section"]}
    del text["layer_types"]
    template = folder / "chat_template.jinja"
    files = {
        "config.json": config | {"text_config": text} if resaved else text | config,
        "preprocessor_config.json": {"min_pixels": 3136, "max_pixels": 12845056, "patch_size": 14, "merge_size": 2},
        "chat_template.json": {"chat_template": template.read_text()},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    template.unlink()

    old = Loaded(folder, max_pixels=80 * 80)
    export(old.chat, {}, tmp_path / "out")
    expected = modern.logits(modern.chat.prompt(problem(2)))
    for loaded in (old, Loaded(tmp_path / "out")):
        assert loaded.model.tied
        assert_close(loaded.logits(loaded.chat.prompt(problem(2))), expected, atol=0, rtol=0)


def test_a_placeholder_in_a_reply_draws_no_pictures_features(small):
    prompt, placeholder = small.chat.prompt(problem(1)), small.source.config.image_token_id
    model = small.fresh_model()
    with torch.no_grad():
        model.decoder.embed_tokens.weight[placeholder] = model.decoder.embed_tokens.weight[9]
    assert_close(small.states(prompt, [placeholder] * 3, model), small.states(prompt, [9] * 3))


@pytest.mark.parametrize("name", ["qwen", "qwen3"])
def test_qwens_patch_embedding_runs_no_convolution(request, name):
    tower = request.getfixturevalue(name).fresh_model(train_tower=True).tower
    with FlopCounterMode(display=False) as counter:
        tower.features([tower.blank()])[0].sum().backward()
    assert tower.visual.patch_embed.proj.weight.grad is not None
    operations = str(list(counter.get_flop_counts()["Global"]))
    assert "mm" in operations and "conv" not in operations


@pytest.mark.parametrize("name", ["qwen", "qwen3", "idefics3", "tied"])
def test_export_loads_in_transformers_with_the_trained_logits(request, tmp_path, monkeypatch, name):
    monkeypatch.setattr("care.model.export._FILE_BYTES", 200_000)
    base = Loaded(write_qwen(tmp_path / "base", tied=True)) if name == "tied" else request.getfixturevalue(name)
    model = base.fresh_model(train_tower=True)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.01 * torch.randn_like(weight)
    export(base.chat, dict(model.named_parameters()), tmp_path / "out")

    stock, report = transformers.AutoModelForImageTextToText.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(report.values()) and len(list(tmp_path.glob("out/*.safetensors"))) > 1
    assert len({file.stat().st_mode for file in (tmp_path / "out").iterdir()}) == 1
    ours = base.logits(base.chat.prompt(problem(2)), model)
    assert_close(ours, stock(**base.stock_inputs(problem(2))).logits[0], atol=1e-4, rtol=0)
    assert Loaded(tmp_path / "out").chat.settings == base.chat.settings


def test_real_export_keeps_full_precision_and_the_pixel_budget(smolvlm, tmp_path):
    export(smolvlm.chat, dict(smolvlm.model.named_parameters()), tmp_path / "out")
    assert transformers.AutoModelForImageTextToText.from_pretrained(tmp_path / "out").dtype == torch.float32
    inputs = Idefics3ImageProcessorPil.from_pretrained(tmp_path / "out")(
        [[problem(1).images[0]()]], return_tensors="pt"
    )
    assert_close(inputs["pixel_values"][0], smolvlm.chat.prompt(problem(1)).pictures[0].pixels)


@pytest.mark.parametrize("rows", [(1,), (37,), (2, 5)])
@pytest.mark.parametrize("vectors", ["AVX2", "AVX512"])  # which picks the kernel
def test_fast_linear_has_the_values_and_gradients_of_the_plain_one(rows, vectors, monkeypatch):
    monkeypatch.setattr(linear, "_VECTORS", vectors)
    layer, x, grad = Linear(384, 512), torch.randn(*rows, 384, requires_grad=True), torch.randn(*rows, 512)
    inputs = (x, layer.weight, layer.bias)
    ours, plain = layer(x), torch.nn.functional.linear(*inputs)
    assert_close(ours, plain)
    assert_close(
        torch.autograd.grad(ours, inputs, grad), torch.autograd.grad(plain, inputs, grad), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("recompute", [False, True])
def test_a_wide_mlp_has_the_plain_gradients_and_keeps_no_gated_activations(recompute):
    mlp, x, grad = MLP(SimpleNamespace(width=256, mlp_width=640)), torch.randn(9, 256), torch.randn(9, 256)
    inputs, kept = (x.requires_grad_(), *mlp.parameters()), []
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: kept.append(saved.shape) or saved, lambda saved: saved):
        ours = checkpoint(mlp, x, use_reentrant=False) if recompute else mlp(x)
    gate, up = (x @ inputs[1].T).chunk(2, dim=-1)
    plain = (torch.nn.functional.silu(gate) * up) @ inputs[2].T
    assert_close(
        torch.autograd.grad(ours, inputs, grad), torch.autograd.grad(plain, inputs, grad), atol=1e-4, rtol=1e-4
    )
    assert ((9, 640) in kept) == (not recompute and not linear._HAS_ONEDNN)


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
        (lambda c: c.update(model_type="qwen3_5"), "architecture 'qwen3_5' is not supported"),
        (lambda c: c["text_config"]["rope_parameters"].update(rope_type="linear", factor=2.0), "rope type 'linear'"),
        (lambda c: c["text_config"].update(hidden_act="gelu"), "activation 'gelu'"),
        (lambda c: c.update(quantization_config={"quant_method": "awq"}), "quantised"),
    ],
)
def test_what_the_decoder_does_not_cover_is_refused_by_name(qwen, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        locate(edited(qwen.source.folder, tmp_path, change))


def test_a_runs_folder_in_place_of_its_model_is_pointed_to_it(tmp_path):
    (tmp_path / "model").mkdir()
    with pytest.raises(InputError, match=r"not a model's folder$"):
        locate(str(tmp_path))
    (tmp_path / "model/config.json").touch()
    with pytest.raises(InputError, match=r"did you mean .*/model\?"):
        locate(str(tmp_path))


def test_a_cold_start_that_has_not_run_is_a_missing_folder():
    with pytest.raises(InputError, match=r"^runs/never/cold_start/model: no such folder$"):
        locate("runs/never/cold_start/model")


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


@pytest.mark.parametrize("shape", [(7, 48), (5, 3, 48)])
@pytest.mark.parametrize("size", [1, 1e-3])  # when small, eps matters
def test_the_norm_has_torchs_values_and_gradients_and_keeps_one_copy_of_its_input(shape, size):
    torch.manual_seed(0)
    norm, x, grad = RMSNorm(48, 1e-5), (size * torch.randn(shape)).requires_grad_(), torch.randn(shape)
    torch.nn.init.normal_(norm.weight)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: kept.append(saved.shape) or saved, lambda saved: saved):
        ours = norm(x)
    theirs = torch.nn.functional.rms_norm(x, [48], norm.weight, 1e-5)
    assert_close(ours, theirs)
    gradients = [torch.autograd.grad(output, [x, norm.weight], grad) for output in (ours, theirs)]
    assert_close(*gradients, atol=1e-5 / size, rtol=1e-5)
    assert kept.count(x.shape) == 1
