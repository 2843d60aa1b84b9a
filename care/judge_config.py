"""The `judge.*` keys."""

import os
import re
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from .errors import InputError
from .section import Section

# These change no verdict. `model` names the judge, so a server may come back at another address.
FREE_KEYS = ("judge.url", "judge.key_env", "judge.concurrency", "judge.timeout", "judge.retries")
SHORTEST_SECRET = 6  # a shorter key is a placeholder such as `x`, which innocent text holds too


class JudgeError(InputError):
    """The judge gave no answer. That says nothing about the reply that it was to judge, so the run stops."""


class JudgeConfig(Section):
    model: str | None = Field(default=None, min_length=1)  # a hub id or folder; with `url`, the endpoint's name for it
    url: str | None = None  # an OpenAI-compatible endpoint, such as http://localhost:8000/v1
    key_env: str = "OPENAI_API_KEY"
    max_tokens: int = Field(default=256, ge=1)
    concurrency: int = Field(default=8, ge=1, le=512)  # requests in flight from each rank
    timeout: float = Field(default=120, gt=0)  # seconds for one attempt, to its last byte
    retries: int = Field(default=4, ge=0)

    @property
    def key(self) -> str:
        return os.environ.get(self.key_env, "").strip()

    # These checks raise past pydantic, whose own errors quote the value.
    @field_validator("key_env", mode="before")
    @classmethod
    def _is_a_name(cls, name: Any) -> Any:
        if not re.fullmatch("[A-Z_][A-Z0-9_]*", str(name)):
            raise InputError("judge.key_env takes the name of an environment variable, in capitals, never the key")
        return name

    @field_validator("url", mode="before")
    @classmethod
    def _is_an_address(cls, url: Any) -> Any:
        if url is None:
            return None
        if re.search(r"[@?#]|\bsk-[\w-]{20}", str(url)):
            raise InputError(_SECRET_IN_URL)
        try:
            parts = urlsplit(str(url))
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or not re.fullmatch("[!-~]+", url):
            raise InputError("judge.url should be an address such as http://localhost:8000/v1")
        return url

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.url and len(self.key) >= SHORTEST_SECRET and self.key in urlsplit(self.url).path:
            raise InputError(_SECRET_IN_URL)
        if self.url and not self.model:
            raise InputError("judge.url is set, so judge.model must name one of the endpoint's models")
        return self


_SECRET_IN_URL = (
    "judge.url may hold no user, password, key or query, since the config is saved with the results; "
    "put the key in the environment variable that judge.key_env names"
)
