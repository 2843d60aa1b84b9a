"""Text to ids and back. Whatever a user or a model wrote stays text, even if it spells a special token.

Qwen's `<tool_call>` and `<think>` are tokens of their own and yet not special, so a prompt or a trace can use them.
Foreign text, which is what a tool returns, cannot spell even those.
"""

import json
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

_LONGEST_TOKEN = 64  # characters, near enough: it bounds the work on a huge text of which few tokens are wanted


class Text:
    def __init__(self, tokenizer: Any, stop_ids: frozenset[int]) -> None:
        self.stop_ids = stop_ids
        self._plain = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._plain.encode_special_tokens = True  # means: spell them out like any other characters
        self._plain.no_truncation()
        self._plain.no_padding()
        self._special = {token.content: id for id, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._added = {token.content: id for id, token in tokenizer.added_tokens_decoder.items()}
        self._splitter, self._foreign_splitter = _splitter(self._special), _splitter(self._added)

    def encode(self, text: str) -> list[int]:
        return self._plain.encode(text, add_special_tokens=False).ids

    def encode_markup(self, markup: str, texts: Sequence[str], foreign: bool = False) -> list[int]:
        """Special tokens count in `markup`, and not in the `texts` that fill its holes."""
        splitter, tokenizer = (self._foreign_splitter, self._bare) if foreign else (self._splitter, self._plain)
        ids: list[int] = []
        for index, piece in enumerate(splitter.split(markup)):
            if index % 2:
                ids.append(self._added[piece])
            elif piece:
                ids += tokenizer.encode(_HOLE.sub(lambda at: texts[int(at[1])], piece), add_special_tokens=False).ids
        return ids

    def head(self, foreign: str, tokens: int) -> tuple[str, int, bool]:
        """As much of the text as that many tokens spell, how many it takes, and whether that is all of it."""
        tokens = max(tokens, 0)
        text = foreign[: tokens * _LONGEST_TOKEN].encode(errors="replace").decode()  # a lone surrogate is no text
        offsets = self._bare.encode(text, add_special_tokens=False).offsets
        if len(offsets) <= tokens:
            return text, len(offsets), len(text) == len(foreign)
        return text[: offsets[tokens][0]], tokens, False

    def spell(self, ids: Sequence[int]) -> str:
        return self._plain.decode(list(ids), skip_special_tokens=False)

    @cached_property
    def tag_ends(self) -> np.ndarray:
        """The ids that can complete a tag."""
        return np.array([id for token, id in self._plain.get_vocab().items() if ">" in token])

    @cached_property
    def _bare(self) -> Tokenizer:
        """It knows no added token."""
        return Tokenizer.from_str(json.dumps(json.loads(self._plain.to_str()) | {"added_tokens": []}))

    def decode(self, ids: Sequence[int]) -> tuple[str, np.ndarray]:
        """The text, and [tokens, 2] offsets into it. Tokens that split a character share it; a final stop has none."""
        spoken = list(ids[:-1] if ids and ids[-1] in self.stop_ids else ids)
        stream = DecodeStream(skip_special_tokens=False)
        offsets: list[tuple[int, int]] = []
        pieces, length = [], 0
        for count, id in enumerate(spoken, 1):
            if piece := stream.step(self._plain, id):
                pieces.append(piece)
                offsets += [(length, length + len(piece))] * (count - len(offsets))
                length += len(piece)
        rest = self.spell(spoken[len(offsets) :])  # bytes of an unfinished character
        offsets += [(length, length + len(rest))] * (len(spoken) - len(offsets))
        offsets += [(length + len(rest),) * 2] * (len(ids) - len(spoken))
        return "".join(pieces) + rest, np.array(offsets, dtype=np.int64).reshape(-1, 2)


def hole(index: int) -> str:
    """Stands for `texts[index]` in markup. The brackets are private-use characters, which no template contains."""
    return f"\ue000{index}\ue001"


def _splitter(tokens: Iterable[str]) -> re.Pattern[str]:
    return re.compile(f"({'|'.join(map(re.escape, sorted(tokens, key=len, reverse=True)))})")


_HOLE = re.compile("\ue000([0-9]+)\ue001")
