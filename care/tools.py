"""A tool is one typed Python function. Its name, docstring and parameters are what the model is told of it.

`agent.tools=path/to/file.py:name` names a user's, and its keyword-only parameters become `agent.*` keys. A parameter
called `episode` is not the model's to fill: it gets the `Episode`, with the problem and the calls so far.
"""

import asyncio
import inspect
import traceback
from collections.abc import Callable, Mapping
from typing import Annotated, Any, override

from PIL import Image
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from .console import warn
from .data import DataError
from .data.images import MAX_PIXELS, as_seen
from .errors import InputError, ToolError
from .plugins import configured, load_plugin, with_keys_of
from .record import Episode, Part
from .section import Section, first_fault

_ARGUMENTS = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class AgentConfig(Section):
    tools: str | None = None  # path/to/file.py:name, or several of one file as name,name
    instructions: str | None = None  # for the system message, in place of the list of tools and how to call them
    max_calls: int = Field(default=10, ge=0)  # in an episode, failed and malformed ones included
    max_result_tokens: int = Field(default=512, ge=1)  # of a result's text
    max_result_pictures: int = Field(default=5, ge=0)
    max_episode_tokens: int | None = Field(default=None, ge=1)  # after the prompt, sampled and given
    call_seconds: float = Field(default=60, gt=0, le=86400)
    threads: int = Field(default=16, ge=1)  # calls at once, on a rank
    max_outages: int = Field(default=32, ge=1)  # a tool's calls in a row that get no answer, and so stop the run

    @property
    def result_chars(self) -> int:
        """What surely fits into a result, if it is English. For those who have no tokenizer."""
        return 3 * self.max_result_tokens


FREE_AGENT_KEYS = ("agent.call_seconds", "agent.threads", "agent.max_outages")  # these may change when a run resumes


class Outage(ToolError):
    """A call that got no answer. One is an observation; many in a row are a dead back end."""


class Tool:
    def __init__(self, function: Callable[..., Any]) -> None:
        """It may be a bound method, or a `partial`. The model fills the parameters before any `*`."""
        plain = getattr(function, "func", function)
        if not inspect.isroutine(plain):
            raise InputError(f"a tool is a function, and {plain!r} is not")
        self.function, self.name, self.description = function, plain.__name__, inspect.getdoc(plain) or ""
        try:
            parameters = inspect.signature(function, eval_str=True).parameters
        except NameError as error:
            raise InputError(f"the tool {self.name}: its types must be imported when it runs, but {error}") from None
        self._takes_episode = "episode" in parameters
        asked = [p for p in parameters.values() if p.kind is not p.KEYWORD_ONLY and p.name != "episode"]
        if bad := [p for p in asked if p.annotation is p.empty or p.kind is not p.POSITIONAL_OR_KEYWORD]:
            raise InputError(f"the tool {self.name}: {bad[0].name!r} must be a plain parameter with a type")
        self.parameters = [p.name for p in asked]
        fields: dict[
            str, Any
        ] = {  # by alias, since a parameter may be called `json` or `copy`, as a model's methods are
            f"at_{p.name}": (Annotated[p.annotation, Field(alias=p.name)], ... if p.default is p.empty else p.default)
            for p in asked
        }
        try:
            self._arguments = create_model(self.name, __config__=_ARGUMENTS, **fields)
            self.schema = self._arguments.model_json_schema(schema_generator=_Untitled)
        except PydanticUserError:
            raise InputError(f"the tool {self.name} has a parameter whose type JSON cannot hold") from None
        del self.schema["title"], self.schema["additionalProperties"]
        self._warned: set[type] = set()

    def checked(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The model's arguments, as their types. The `ToolError` says what is wrong with them."""
        try:
            return {name.removeprefix("at_"): value for name, value in self._arguments.model_validate(arguments)}
        except ValidationError as error:
            raise ToolError(f"{self.name}: {first_fault(error)}") from None

    def __call__(self, episode: Episode, arguments: Mapping[str, Any]) -> list[Part]:
        """Whatever it raises becomes a `ToolError`, but for our own errors, which stop the run."""
        try:
            result = self.function(**arguments, **({"episode": episode} if self._takes_episode else {}))
            return _parts(asyncio.run(result) if inspect.iscoroutine(result) else result)
        except (ToolError, InputError, DataError):
            raise
        except (Exception, SystemExit) as error:
            if type(error) not in self._warned:  # it may be the model's fault, or a bug that would go unseen
                self._warned.add(type(error))
                *_, frame = traceback.extract_tb(error.__traceback__)
                place = f"{frame.filename}, line {frame.lineno}"
                warn(f"the tool {self.name} raised {error!r:.200} at {place}; the model is told that the call failed")
            if isinstance(error, OSError):  # its message may hold a path, or a URL with a key
                raise Outage(type(error).__name__) from None
            raise ToolError(f"{type(error).__name__}: {error}") from None


def agent_keys(section: dict[str, Any]) -> type[Section]:
    """The keys that are valid, given the unchecked `agent` section. Several tools may share one."""
    references = _references(section.get("tools"))
    bases = tuple(with_keys_of(reference, "agent.tools", AgentConfig) for reference in references)
    for reference, keys in zip(references, bases, strict=True):
        Tool(load_plugin(reference))  # refused now, and not after the model has loaded
        if "episode" in keys.model_fields:
            raise InputError(f"{reference}: put `episode` before the `*`, after which parameters are config keys")
    return create_model(AgentConfig.__name__, __base__=bases or AgentConfig)


def users_tools(config: AgentConfig) -> list[Tool]:
    return [Tool(configured(reference, config)) for reference in _references(config.tools)]


def _references(tools: object) -> list[str]:
    if not tools:
        return []
    file, colon, names = str(tools).rpartition(":")
    return list(dict.fromkeys(f"{file}{colon}{name.strip()}" for name in names.split(",")))


def _parts(result: Any) -> list[Part]:
    """From text, a picture, a `Part` or a list of these. Anything else is shown as JSON."""
    items = result if type(result) in (list, tuple) else [result]
    if not all(isinstance(item, str | Image.Image | Part) for item in items):
        return [Part(to_json(result, fallback=str).decode())]
    parts = [item if isinstance(item, Part) else Part(item) for item in items]
    return [Part(content if isinstance(content, str) else _picture(content), source) for content, source in parts]


def _picture(image: Image.Image) -> Image.Image:
    """It is treated as a problem's pictures are."""
    if 0 in image.size:
        raise ToolError("the picture is empty")
    if image.width * image.height > MAX_PIXELS:
        raise ToolError("the picture is too large")
    return as_seen(image)


class _Untitled(GenerateJsonSchema):
    @override
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
