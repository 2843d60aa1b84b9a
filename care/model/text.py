"""Text to ids and back. Whatever a user or a model wrote stays text, even if it spells a special token."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream


class Text:
    def __init__(self, tokenizer: Any, stop_ids: frozenset[int]) -> None:
        self.stop_ids = stop_ids
        self._plain = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._plain.encode_special_tokens = True  # means: spell them out like any other characters
        self._plain.no_truncation()
        self._plain.no_padding()
        self._special = {token.content: id for id, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._splitter = re.compile(f"({'|'.join(map(re.escape, sorted(self._special, key=len, reverse=True)))})")

    def encode(self, text: str) -> list[int]:
        return self._plain.encode(text, add_special_tokens=False).ids

    def encode_markup(self, markup: str, texts: Sequence[str]) -> list[int]:
        """Special tokens count in `markup`, and not in the `texts` that fill its holes."""
        ids: list[int] = []
        for index, piece in enumerate(self._splitter.split(markup)):
            if index % 2:
                ids.append(self._special[piece])
            elif piece:
                ids += self.encode(_HOLE.sub(lambda match: texts[int(match[1])], piece))
        return ids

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
        rest = self._plain.decode(spoken[len(offsets) :], skip_special_tokens=False)  # bytes of an unfinished character
        offsets += [(length, length + len(rest))] * (len(spoken) - len(offsets))
        offsets += [(length + len(rest),) * 2] * (len(ids) - len(spoken))
        return "".join(pieces) + rest, np.array(offsets, dtype=np.int64).reshape(-1, 2)


def hole(index: int) -> str:
    """Stands for `texts[index]` in markup. The brackets are private-use characters, which no template contains."""
    return f"\ue000{index}\ue001"


_HOLE = re.compile("\ue000([0-9]+)\ue001")
