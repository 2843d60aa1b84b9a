"""LoRA against PEFT."""

import peft
import pytest
import torch
from support import Loaded, problem, write_text_model
from test_learner import gradients, learner_for, plain_loss, varied_samples
from torch.testing import assert_close

from care.model.export import export, export_adapter
from care.model.lora import Lora
from care.model.weights import upstream

LORA = Lora(rank=4, alpha=12)


def trained_a_little(loaded, train_tower):
    model = loaded.fresh_model(train_tower, lora=LORA)
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    with torch.no_grad():
        for weight in trained.values():
            weight += 0.03 * torch.randn_like(weight)
    return model, trained


def with_peft(loaded, trained, folder, **options):
    export_adapter(loaded.source, trained, folder, LORA)
    return peft.PeftModel.from_pretrained(loaded.oracle.model(torch.float32), folder, **options)


def test_it_starts_as_the_base_model_and_shares_every_frozen_weight(small):
    learner, prompt = learner_for(small.fresh_model(lora=LORA)), small.chat.prompt(problem(1))
    assert_close(small.logits(prompt, learner.replica), small.logits(prompt), atol=0, rtol=0)
    assert len(learner.trained) == 8 * small.source.shape.layers
    for name, weight in learner.model.named_parameters():
        assert (weight is learner.replica.get_parameter(name)) == (".lora_" not in name)


@pytest.mark.parametrize("train_tower", [False, True])
@pytest.mark.parametrize("name", ["qwen", "qwen3", "idefics3", "llama"])
def test_the_adapter_in_peft_and_the_merged_model_give_our_logits(request, tmp_path, name, train_tower):
    loaded = Loaded(write_text_model(tmp_path / name, name)) if name == "llama" else request.getfixturevalue(name)
    question = problem(int(loaded.source.reads_pictures))
    model, trained = trained_a_little(loaded, train_tower)
    prompt, inputs = loaded.chat.prompt(question), loaded.stock_inputs(question)
    ours = loaded.logits(prompt, model)
    assert (ours - loaded.logits(prompt)).abs().max() > 0.1

    export(loaded.chat, trained, tmp_path / "merged", LORA)
    for stock in (Loaded(tmp_path / "merged").stock, with_peft(loaded, trained, tmp_path / "adapter")):
        assert_close(stock(**inputs).logits[0], ours, atol=1e-4, rtol=0)


def test_gradients_equal_pefts(qwen, tmp_path):
    (model, trained), samples = trained_a_little(qwen, False), varied_samples(qwen)
    stock = with_peft(qwen, trained, tmp_path / "adapter", is_trainable=True)
    plain_loss(qwen, stock, samples).backward()
    for name, gradient in gradients(learner_for(model), samples).items():
        for keys, part in upstream(qwen.source, name, gradient):
            theirs = stock.get_parameter(f"base_model.model.{keys[-1]}.default.weight").grad
            assert theirs.abs().max() > 1e-4
            assert_close(part, theirs, atol=2e-6, rtol=1e-3)
