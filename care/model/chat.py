"""Turn a problem or a tool's result into tokens, with the model's own chat template and image processor."""

import copy
import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image
from transformers import AutoTokenizer

from ..data import Problem
from ..errors import InputError
from ..prompting import SETTINGS_FILE, PromptConfig
from ..rollout import Picture, Prompt
from .pictures import Pictures
from .rope import grid_positions
from .source import Source, read_json
from .text import Text, hole
from .vision import Preprocessor


class Chat:
    def __init__(self, source: Source, settings: PromptConfig) -> None:
        assert settings.max_pixels, "settings must be resolved"
        self.source, self.settings, self.instructions = source, settings, ""
        folder, config = source.folder, source.config
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(folder)
            self._preprocessor: Preprocessor = source.family.Preprocessor(
                folder, config, min(settings.min_pixels, settings.max_pixels), settings.max_pixels
            )
        except (OSError, ValueError) as error:
            raise InputError(f"{source.path}: cannot read the tokenizer or the image processor: {error}") from None
        self._template = _chat_template(folder) or self._tokenizer.chat_template
        self._placeholder = (
            self._tokenizer.convert_ids_to_tokens(config.image_token_id) if source.reads_pictures else ""
        )
        if not self._template or self._placeholder is None:
            raise InputError(f"{source.path}: the tokenizer or its chat template is missing")
        self._pictures = Pictures(self._preprocessor, (settings.min_pixels, settings.max_pixels))

        # Only the stop tokens are taken from generation_config: its top-k or penalties must not reach a rollout.
        generation = folder / "generation_config.json"
        listed = read_json(generation).get("eos_token_id") if generation.exists() else None
        self.stop_id: int = self._tokenizer.eos_token_id
        self.text = Text(
            self._tokenizer, frozenset([self.stop_id, *np.ravel([] if listed is None else listed).tolist()])
        )
        placeholders = {getattr(config, key) for key in ("image_token_id", "video_token_id") if hasattr(config, key)}
        spare = set(range(source.shape.vocab)) - set(self._tokenizer.get_vocab().values())
        self.banned_ids = sorted(placeholders | spare)

        # SmolVLM's template puts a space between "Assistant:" and a reply, and leaves it for the model to write.
        # Qwen3's puts an empty think block there, which is no part of a reply that thinks.
        asked = [self._message("user", [hole(0)])]
        answered = self._render([*asked, self._message("assistant", [hole(1)])], prompt_reply=False)
        lead = answered[len(self._render(asked)) : answered.index(hole(1))]
        self.reply_lead = lead if lead.isspace() else ""

    def worded(self, template: str | None, instructions: str = "") -> Self:
        """With another template, or more in the system message. It shares the pictures, so each is decoded once."""
        chat = copy.copy(self)
        chat.settings = self.settings.model_copy(update={"template": template or self.settings.template})
        chat.instructions = instructions
        return chat

    def read_ahead(self, problems: Sequence[Problem]) -> None:
        """Start to decode the pictures of the problems that come next."""
        if self.source.reads_pictures:
            self._pictures.read_ahead(problems)

    def prompt(self, problem: Problem) -> Prompt:
        self.source.check([problem])
        pictures = [self._pictures.get(image, problem.origin) for image in problem.images]
        texts = self.settings.user_turn(problem)
        content = [part for index in range(len(texts)) for part in (None, hole(index) if texts[index] else "")][1:]
        messages = [self._message("user", content)]
        if system := "\n\n".join(filter(None, [problem.system or self.settings.system, self.instructions])):
            messages.insert(0, self._message("system", [hole(len(texts))]))
        return self._tokens(self._render(messages), [*texts, system], pictures)

    def picture(self, image: Image.Image) -> Picture:
        return self._pictures.of(image)

    def result(self, contents: Sequence[str | Picture], around: tuple[str, str] = ("", "")) -> Prompt:
        """A tool's texts and pictures, a line each, `around` which is markup. Its positions start at 0."""
        texts = [each if isinstance(each, str) else "" for each in contents]
        lines = [hole(index) if isinstance(each, str) else self._picture_mark for index, each in enumerate(contents)]
        pictures = [each for each in contents if isinstance(each, Picture)]
        return self._tokens("\n".join(lines).join(around), texts, pictures, foreign=True)

    def as_users_turn(self, around: tuple[str, str], after_stop: bool) -> tuple[str, str]:
        """The markup, and around it all that the chat template puts between two messages of the model's."""
        before, after = self._between_replies
        stops = [self.text.spell([id]) for id in self.text.stop_ids] if after_stop else []
        before = before.removeprefix(next(filter(before.startswith, stops), ""))
        return before + around[0].lstrip(), around[1].rstrip() + after

    @cached_property
    def _between_replies(self) -> list[str]:
        roles = "user", "assistant", "user"
        markup = self._render([self._message(role, [hole(index)]) for index, role in enumerate(roles)])
        return markup.partition(hole(1))[2].split(hole(2))

    @cached_property
    def _picture_mark(self) -> str:
        markup = self._render([self._message("user", [hole(0), None, hole(1)])])
        return markup.partition(hole(0))[2].partition(hole(1))[0]

    def _tokens(self, markup: str, texts: Sequence[str], pictures: list[Picture], foreign: bool = False) -> Prompt:
        if not pictures:
            ids = np.array(self.text.encode_markup(markup, texts, foreign))
            return Prompt(ids, grid_positions(len(ids), []))

        markup, *after_pictures = markup.split(self._placeholder)
        if len(after_pictures) != len(pictures):
            raise InputError(f"{self.source.path}: the chat template does not place pictures")
        expansions = [self._preprocessor.markup(picture, self._placeholder) for picture in pictures]
        markup += "".join(expansion + after for expansion, after in zip(expansions, after_pictures, strict=True))
        ids = np.array(self.text.encode_markup(markup, texts, foreign))

        ends = np.cumsum([expansion.count(self._placeholder) for expansion in expansions])
        slots = np.split(np.flatnonzero(ids == self.source.config.image_token_id), ends)[:-1]
        grids = [(int(slot[0]), picture.grid) for slot, picture in zip(slots, pictures, strict=True)]
        return Prompt(
            ids, grid_positions(len(ids), grids if self._preprocessor.spatial_positions else []), pictures, slots
        )

    def save(self, folder: Path) -> None:
        """Our settings for `eval.py`, and the pixel budget where stock transformers looks for it."""
        (folder / SETTINGS_FILE).write_text(self.settings.model_dump_json(indent=2), encoding="utf-8")
        if (processor := self._preprocessor.processor) is None:
            return
        processor.save_pretrained(folder)
        combined = folder / "processor_config.json"  # where it exists, its copy of the image processor wins
        if combined.exists() and "image_processor" in (config := read_json(combined)):
            config["image_processor"] = json.loads(processor.to_json_string())
            combined.write_text(json.dumps(config, indent=2))

    def _render(self, messages: list[dict[str, Any]], prompt_reply: bool = True) -> str:
        markup = self._tokenizer.apply_chat_template(
            messages,
            chat_template=self._template,
            add_generation_prompt=prompt_reply,
            tokenize=False,
            date_string="26 Jul 2024",  # Llama 3.2 would write today's, and a run would not repeat tomorrow
        )
        return re.sub(r"<think>\s*\Z", "", markup)  # a thinking model's template opens the block; here the reply does

    def _message(self, role: str, content: list[str | None]) -> dict[str, Any]:
        """None is a picture."""
        if not self.source.reads_pictures:
            return {"role": role, "content": "".join(filter(None, content))}
        parts = [{"type": "image"} if p is None else {"type": "text", "text": p} for p in content if p != ""]
        return {"role": role, "content": parts}


def _chat_template(folder: Path) -> str | None:
    """The processor's template, where it is kept apart: the tokenizer's own may know nothing of pictures."""
    file = folder / "chat_template.json"
    return read_json(file)["chat_template"] if file.exists() and not (folder / "chat_template.jinja").exists() else None
