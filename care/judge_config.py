"""The `judge.*` keys."""

import ipaddress
import os
import re
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from .errors import InputError
from .section import Section

# These change no verdict. `model` names the judge, so a server may come back at another address.
FREE_KEYS = ("judge.url", "judge.key_env", "judge.concurrency", "judge.timeout", "judge.retries")
USUAL_KEY_ENV = "OPENAI_API_KEY"
SHORTEST_SECRET = 6  # a shorter key is a placeholder such as `x`, which innocent text holds too


class JudgeError(InputError):
    """The judge gave no answer. That says nothing about the reply that it was to judge, so the run stops."""


class JudgeRefusal(JudgeError):
    """It will not take one query, which is too long or against its policy. Unlike in an outage, others may pass."""


class JudgeConfig(Section):
    model: str | None = Field(default=None, min_length=1)  # a hub id or folder; with `url`, the endpoint's name for it
    url: str | None = None  # an OpenAI-compatible endpoint, such as http://localhost:8000/v1
    key_env: str | None = None  # the variable that holds the key; by default OPENAI_API_KEY, where `is_trusted` allows
    max_tokens: int = Field(default=256, ge=1)
    concurrency: int = Field(default=8, ge=1, le=512)  # requests in flight from each rank
    timeout: float = Field(default=120, gt=0)  # seconds for one attempt, to its last byte
    retries: int = Field(default=4, ge=0)

    @property
    def key(self) -> str:
        return os.environ.get(self.key_variable or "", "").strip()

    @property
    def key_variable(self) -> str | None:
        """None if no key may be sent."""
        return self.key_env or (USUAL_KEY_ENV if self.trusted else None)

    @property
    def trusted(self) -> bool:
        return is_trusted(self.url or "", os.environ.get("OPENAI_BASE_URL", ""))

    # These checks raise past pydantic, whose own errors quote the value.
    @field_validator("key_env", mode="before")
    @classmethod
    def _is_a_name(cls, name: Any) -> Any:
        if name is not None and not re.fullmatch("[A-Z_][A-Z0-9_]*", str(name)):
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
        key = os.environ.get(self.key_env or USUAL_KEY_ENV, "").strip()
        if self.url and len(key) >= SHORTEST_SECRET and key in urlsplit(self.url).path:
            raise InputError(_SECRET_IN_URL)
        if self.url and not self.model:
            raise InputError("judge.url is set, so judge.model must name one of the endpoint's models")
        return self


def is_trusted(url: str, base_url: str) -> bool:
    """Whether the user's OpenAI key may go to `url` unasked: to OpenAI, the host of their `base_url`, or loopback."""
    try:
        address = urlsplit(url)
        for known in map(urlsplit, ["https://api.openai.com", "http://localhost", base_url]):
            if known.hostname and address.hostname == known.hostname and address.scheme in ("https", known.scheme):
                return True
        return ipaddress.ip_address(address.hostname or "").is_loopback
    except ValueError:
        return False


_SECRET_IN_URL = (
    "judge.url may hold no user, password, key or query, since the config is saved with the results; "
    "put the key in the environment variable that judge.key_env names"
)
