"""A problem as transformers alone would put it to the model."""

from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

from care.data import Problem, load_image
from care.model.chat import Chat
from care.model.source import read_json


class Stock:
    def __init__(self, chat: Chat) -> None:
        self.source, self.settings = chat.source, chat.settings
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.source.folder)

    def model(self, dtype: torch.dtype) -> Any:
        kind = "ImageTextToText" if self.source.reads_pictures else "CausalLM"
        return getattr(transformers, f"AutoModelFor{kind}").from_pretrained(self.source.folder, dtype=dtype).eval()

    def prompt(self, problem: Problem) -> dict[str, Tensor]:
        images = [load_image(image, problem.origin) for image in problem.images]
        turns = [("system", 0, self.settings.system), ("user", len(images), self.settings.user_turn(problem)[-1])]
        messages = [{"role": role, "content": self._content(count, text)} for role, count, text in turns if text]
        is_idefics3 = self.source.config.model_type == "idefics3"
        return dict((self._idefics3 if is_idefics3 else self._qwen)(messages, images))

    def continued(self, prompt: dict[str, Tensor], reply: list[int]) -> dict[str, Tensor]:
        ids = torch.cat([prompt["input_ids"], torch.tensor([reply], dtype=torch.long)], dim=1)
        inputs = prompt | {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if "image_grid_thw" in prompt:  # without it, Qwen silently gives pictures the positions of text
            inputs["mm_token_type_ids"] = (ids == self.source.config.image_token_id).int()
        return inputs

    def _content(self, pictures: int, text: str) -> Any:
        return [{"type": "image"}] * pictures + [{"type": "text", "text": text}] if self.source.reads_pictures else text

    def _idefics3(self, messages: list[Any], images: list[Any]) -> Any:
        """Put together by hand, as `AutoProcessor` in transformers 5.17 cannot load it without torchvision."""
        folder, kind = self.source.folder, transformers.Idefics3Processor
        saved = kind.get_processor_dict(folder)[0]
        options = {key: saved[key] for key in ("image_seq_len", "chat_template") if key in saved}
        processor = kind(Idefics3ImageProcessorPil.from_pretrained(folder), self.tokenizer, **options)
        tile = self.source.config.vision_config.image_size
        side = max(int((self.settings.max_pixels or 0) ** 0.5) // tile, 1) * tile
        text = processor.apply_chat_template(messages, add_generation_prompt=True)
        sizes = {"size": {"longest_edge": side}, "do_image_splitting": side > tile}
        return processor(text=text, images=[images] if images else None, return_tensors="pt", **sizes)

    def _qwen(self, messages: list[Any], images: list[Any]) -> Any:
        """Its combined processor needs torchvision, so its one step, repeating the placeholder, is done here."""
        file = self.source.folder / "chat_template.json"
        options = {"chat_template": read_json(file)["chat_template"]} if file.exists() else {}
        options["date_string"] = "26 Jul 2024"  # for Llama
        text = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **options)
        text, *after_pictures = text.removesuffix("<think>\n").split("<|image_pad|>")  # our replies open it themselves
        pixels = {}
        if images:
            size = {"shortest_edge": self.settings.min_pixels, "longest_edge": self.settings.max_pixels}
            processor = Qwen2VLImageProcessorPil.from_pretrained(self.source.folder)
            pixels = processor(images, size=size, return_tensors="pt")
            for grid, after in zip(pixels["image_grid_thw"], after_pictures, strict=True):
                text += "<|image_pad|>" * (int(grid.prod()) // processor.merge_size**2) + after
        return {"input_ids": self.tokenizer(text, return_tensors="pt", add_special_tokens=False)["input_ids"], **pixels}
