"""Turn a problem into a prompt, with the model's own chat template and image processor."""

import hashlib
import json
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from PIL import Image
from transformers import AutoTokenizer

from ..data import Problem, load_image
from ..errors import InputError
from ..prompting import SETTINGS_FILE, PromptConfig
from ..rollout import Picture, Prompt
from .rope import grid_positions
from .source import Source, read_json
from .text import Text, hole
from .vision import Preprocessor


class Chat:
    def __init__(self, source: Source, settings: PromptConfig) -> None:
        assert settings.max_pixels, "settings must be resolved"
        self.source, self.settings = source, settings
        folder, config = source.folder, source.config
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(folder)
            self._preprocessor: Preprocessor = source.family.Preprocessor(
                folder, config, min(settings.min_pixels, settings.max_pixels), settings.max_pixels
            )
        except (OSError, ValueError) as error:
            raise InputError(f"{source.path}: cannot read the tokenizer or the image processor: {error}") from None
        self._template = _chat_template(folder) or self._tokenizer.chat_template
        self._placeholder = self._tokenizer.convert_ids_to_tokens(config.image_token_id)
        if not self._template or not self._placeholder:
            raise InputError(f"{source.path}: the tokenizer or its chat template is missing")
        self._live_pictures: WeakValueDictionary[str, Picture] = WeakValueDictionary()

        # Only the stop tokens are taken from generation_config: its top-k or penalties must not reach a rollout.
        generation = folder / "generation_config.json"
        listed = read_json(generation).get("eos_token_id") if generation.exists() else None
        self.stop_id: int = self._tokenizer.eos_token_id
        self.text = Text(
            self._tokenizer, frozenset([self.stop_id, *np.ravel([] if listed is None else listed).tolist()])
        )
        placeholders = {config.image_token_id, getattr(config, "video_token_id", config.image_token_id)}
        spare = set(range(source.shape.vocab)) - set(self._tokenizer.get_vocab().values())
        self.banned_ids = sorted(placeholders | spare)

        # SmolVLM's template puts a space between "Assistant:" and a reply, and leaves it for the model to write.
        asked = [_message("user", [hole(0)])]
        answered = self._render([*asked, _message("assistant", [hole(1)])], prompt_reply=False)
        self.reply_lead = answered[len(self._render(asked)) : answered.index(hole(1))]

    def prompt(self, problem: Problem) -> Prompt:
        pictures = [self._picture(load_image(image, problem.origin)) for image in problem.images]
        texts = self.settings.user_turn(problem)
        content = [part for index in range(len(texts)) for part in (None, hole(index) if texts[index] else "")][1:]
        messages = [_message("user", content)]
        if self.settings.system:
            messages.insert(0, _message("system", [hole(len(texts))]))
        markup, *after_pictures = self._render(messages).split(self._placeholder)
        if len(after_pictures) != len(pictures):
            raise InputError(f"{self.source.path}: the chat template does not place pictures")
        expansions = [self._preprocessor.markup(picture, self._placeholder) for picture in pictures]
        markup += "".join(expansion + after for expansion, after in zip(expansions, after_pictures, strict=True))
        ids = np.array(self.text.encode_markup(markup, [*texts, self.settings.system or ""]))

        ends = np.cumsum([expansion.count(self._placeholder) for expansion in expansions], dtype=int)
        slots = np.split(np.flatnonzero(ids == self.source.config.image_token_id), ends)[:-1]
        grids = [(int(slot[0]), picture.grid) for slot, picture in zip(slots, pictures, strict=True)]
        return Prompt(
            ids, grid_positions(len(ids), grids if self._preprocessor.spatial_positions else []), pictures, slots
        )

    def save(self, folder: Path) -> None:
        """Our settings for `eval.py`, and the pixel budget where stock transformers looks for it."""
        (folder / SETTINGS_FILE).write_text(self.settings.model_dump_json(indent=2), encoding="utf-8")
        processor = self._preprocessor.processor
        processor.save_pretrained(folder)
        combined = folder / "processor_config.json"  # where it exists, its copy of the image processor wins
        if combined.exists() and "image_processor" in (config := read_json(combined)):
            config["image_processor"] = json.loads(processor.to_json_string())
            combined.write_text(json.dumps(config, indent=2))

    def _picture(self, image: Image.Image) -> Picture:
        key = hashlib.sha256(
            repr((image.size, self.settings.min_pixels, self.settings.max_pixels)).encode() + image.tobytes()
        ).hexdigest()
        picture = self._live_pictures.get(key) or self._preprocessor.picture(image, key)
        self._live_pictures[key] = picture
        return picture

    def _render(self, messages: list[dict[str, Any]], prompt_reply: bool = True) -> str:
        return self._tokenizer.apply_chat_template(
            messages, chat_template=self._template, add_generation_prompt=prompt_reply, tokenize=False
        )


def _message(role: str, content: list[str | None]) -> dict[str, Any]:
    """None is a picture."""
    parts = [{"type": "image"} if part is None else {"type": "text", "text": part} for part in content if part != ""]
    return {"role": role, "content": parts}


def _chat_template(folder: Path) -> str | None:
    """The processor's template, where it is kept apart: the tokenizer's own may know nothing of pictures."""
    file = folder / "chat_template.json"
    return read_json(file)["chat_template"] if file.exists() and not (folder / "chat_template.jinja").exists() else None
