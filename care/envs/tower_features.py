"""What image search compares: the mean of a picture's features, by a frozen vision tower.

It is a copy of its own, read from the model's files. So neither training nor a checkpoint changes it, an index is the
same after a resume, and no tool's thread touches the sampler's tower.
"""

from __future__ import annotations

from threading import Lock
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image

from ..data.images import pixel_hash

if TYPE_CHECKING:
    from ..model.chat import Chat
    from ..model.source import Source

_REMEMBERED = 4096  # pictures. A group searches by the same one, and generated worlds share theirs


class TowerFeatures:
    """Any thread may call it."""

    def __init__(self, source: Source, chat: Chat, device: torch.device, dtype: torch.dtype) -> None:
        """`chat` is the policy's, whose pixel budget holds. The tower loads now, before a KV cache takes the memory."""
        from ..model.chat import Chat  # these bring in transformers, which checking a config should not wait for
        from ..model.weights import load_tower

        self.chat = chat if source is chat.source else Chat(source, chat.settings)
        self.device, self.dtype, self._tower = device, dtype, load_tower(source, device, dtype)
        self._lock, self._known = Lock(), dict[bytes, np.ndarray]()

    @property
    def key(self) -> str:
        """All that the features depend on."""
        settings = self.chat.settings
        budget = settings.min_pixels, settings.max_pixels
        return repr((self.chat.source.fingerprint(), budget, self.device.type, self.dtype))

    def __call__(self, images: list[Image.Image]) -> np.ndarray:
        """[pictures, width]"""
        keys = [pixel_hash(image) for image in images]
        with self._lock:
            if len(self._known) > _REMEMBERED:
                self._known.clear()
            new = {key: image for key, image in zip(keys, images, strict=True) if key not in self._known}
            # On a CPU each goes alone, so that no bit depends on which others were known when it came.
            for batch in [list(new)] if new and self.device.type == "cuda" else [[key] for key in new]:
                self._known.update(zip(batch, self._encoded([new[key] for key in batch]), strict=True))
            return np.stack([self._known[key] for key in keys])

    def _encoded(self, images: list[Image.Image]) -> np.ndarray:
        with torch.no_grad():
            features = self._tower([self.chat.picture(image) for image in images])
            return torch.stack([each.float().mean(0) for each in features]).cpu().numpy()
