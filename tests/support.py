"""Small random models of every architecture, and stock transformers as the oracle."""

import copy
import json
import shutil
from functools import cached_property

import numpy as np
import torch
import transformers
from PIL import Image
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

from benchmarks.gpu_check.stock import Stock
from care.data import Problem
from care.distributed import World
from care.model.attention import TreeAttention
from care.model.chat import Chat
from care.model.source import locate
from care.model.tiny import tiny_folder
from care.model.weights import load_model
from care.packing import Tokens, pack
from care.policy import Policy
from care.prompting import PromptConfig
from care.sampler import Decoding, Sampler

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
CPU = torch.device("cpu")


def noise(seed, size=(90, 60)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), dtype=np.uint8))


def problem(images=1, question="What is shown here?", id="p", seed=0, **fields):
    pictures = [noise(seed + index, [(150, 70), (60, 130)][index % 2]) for index in range(images)]
    return Problem(id, question, fields.pop("answer", "4"), tuple(picture.copy for picture in pictures), **fields)


def mixed_problems():
    """Of different lengths, with 0, 1 and 2 pictures. The second and the last ask about the same picture."""
    questions = ["Why?", "What is the value of Plum?", "Which is larger, this one or that?", "Count.", "What else?"]
    layouts = [(0, 0), (1, 1), (2, 2), (1, 5), (1, 1)]
    return [
        problem(images, question, id=f"p{order}", seed=seed, order=order)
        for order, (question, (images, seed)) in enumerate(zip(questions, layouts, strict=True))
    ]


def _save_perturbed(model_class, config, folder, **options):
    """Fresh biases are 0 and fresh norms 1, which would hide a bias or a norm that was dropped."""
    torch.manual_seed(0)
    model = model_class(config)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.08 * torch.randn_like(weight)
    model.save_pretrained(folder, **options)
    return folder


def write_qwen(folder, tied=False, **options):
    shutil.copytree(tiny_folder(), folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.safetensors"))
    config = transformers.AutoConfig.from_pretrained(folder)
    config.tie_word_embeddings = tied
    return _save_perturbed(transformers.Qwen2_5_VLForConditionalGeneration, config, folder, **options)


def write_qwen3_vl(folder):
    shutil.copytree(tiny_folder(), folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.safetensors"))
    tiny = transformers.AutoConfig.from_pretrained(folder)
    text = _text_sizes(tiny) | {"num_hidden_layers": 3}
    text["rope_parameters"] = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2]}
    vision = {"depth": 3, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2, "out_hidden_size": 48}
    vision |= {"num_position_embeddings": 36, "deepstack_visual_indexes": [0, 1]}
    ids = {key: value for key, value in tiny.to_dict().items() if key.endswith("_token_id")}
    config = transformers.Qwen3VLConfig(text_config=text, vision_config=vision, **ids)
    Qwen2VLImageProcessorPil(patch_size=16, image_mean=[0.5] * 3, image_std=[0.5] * 3).save_pretrained(folder)
    return _save_perturbed(transformers.Qwen3VLForConditionalGeneration, config, folder)


def write_text_model(folder, model_type, template=None, **settings):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_folder())
    tokenizer.chat_template = template or (
        "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
    )
    tokenizer.save_pretrained(folder)
    sizes = _text_sizes(transformers.AutoConfig.from_pretrained(tiny_folder()))
    config = transformers.AutoConfig.for_model(model_type, **sizes | settings)
    return _save_perturbed(transformers.AutoModelForCausalLM.from_config, config, folder)


def _text_sizes(tiny):
    sizes = {"vocab_size": tiny.text_config.vocab_size, "hidden_size": 48, "intermediate_size": 80, "head_dim": 16}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 2}
    return sizes | {"bos_token_id": None, "eos_token_id": tiny.text_config.eos_token_id}


def write_idefics3(folder):
    learned = json.loads((tiny_folder() / "tokenizer.json").read_bytes())["model"]
    tiles = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    tokenizer = transformers.GPT2Tokenizer(
        vocab=learned["vocab"],
        merges=[tuple(pair) for pair in learned["merges"]],
        eos_token="<end_of_utterance>",
        extra_special_tokens=["<image>", "<fake_token_around_image>", "<global-img>", *tiles],
    )
    template = (
        "{% for m in messages %}{{ m.role }}: {% for part in m.content %}"
        "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}<end_of_utterance>\n{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    images = Idefics3ImageProcessorPil(size={"longest_edge": 64}, max_image_size={"longest_edge": 32})
    transformers.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=template).save_pretrained(folder)
    text = {"model_type": "llama", "vocab_size": len(tokenizer) + 3, "hidden_size": 48, "intermediate_size": 80}
    text |= {"num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 16}
    text |= {"pad_token_id": 0, "eos_token_id": tokenizer.eos_token_id}
    vision = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.Idefics3Config(
        text_config=text,
        vision_config=vision | {"image_size": 32, "patch_size": 8},
        scale_factor=2,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=0,
    )
    return _save_perturbed(transformers.Idefics3ForConditionalGeneration, config, folder)


def replica(model):
    """A copy for inference. It shares a frozen tower, as a sampler's does with its learner."""
    other = copy.deepcopy(model, {} if model.tower.trains else {id(model.tower): model.tower})
    other.prepare_for_inference()
    return other


class Loaded:
    """A model as we load it, beside the same files as transformers loads them."""

    def __init__(self, path, **settings):
        self.source = locate(str(path))
        self.chat = Chat(self.source, PromptConfig(**settings).resolved(self.source.folder, on_gpu=False))

    def fresh_model(self, train_tower=False, **options):
        return load_model(self.chat, CPU, train_tower, **options)

    @cached_property
    def model(self):
        return self.fresh_model()

    @cached_property
    def stock(self):
        return self.oracle.model(torch.float32)

    def sampler(self, model=None, max_rows=64, prefill_tokens=2048, stop_ids=None):
        stop_ids = self.chat.text.stop_ids if stop_ids is None else frozenset(stop_ids)
        return Sampler(replica(model or self.model), stop_ids, max_rows, prefill_tokens)

    def policy(self, model=None, max_tokens=8, temperature=1.0, stop_ids=None, **options):
        sampler = self.sampler(model, stop_ids=stop_ids)
        return Policy(self.chat, sampler, Decoding(max_tokens, temperature), World(), **options)

    @torch.no_grad()
    def states(self, prompt, continuation=(), model=None):
        packed = pack([Tokens(prompt, continuation)])
        return (model or self.model).states(packed, TreeAttention(packed, CPU))

    @torch.no_grad()
    def logits(self, prompt, model=None):
        return (model or self.model).head(self.states(prompt, model=model))

    @cached_property
    def oracle(self):
        return Stock(self.chat)

    def stock_inputs(self, problem, continuation=()):
        """Made by transformers alone, from the same words and images."""
        return self.oracle.continued(self.oracle.prompt(problem), list(continuation))

    def stock_logprobs(self, rollout, stock=None):
        """[chosen tokens], from one plain forward of the whole sequence."""
        logits = (stock or self.stock)(**self.stock_inputs(rollout.problem, rollout.ids)).logits[0]
        logits = logits[-len(rollout.ids) - 1 : -1].index_fill(
            1, torch.tensor(self.chat.banned_ids, dtype=torch.long), -torch.inf
        )
        logprobs = (logits / rollout.temperature).log_softmax(-1)
        return logprobs[range(len(rollout.ids)), rollout.ids][rollout.chosen]

    def stock_greedy(self, problem, max_tokens):
        inputs = self.stock_inputs(problem)
        output = self.stock.generate(
            **inputs, do_sample=False, max_new_tokens=max_tokens, suppress_tokens=self.chat.banned_ids or None
        )
        return output[0, inputs["input_ids"].shape[1] :].tolist()
