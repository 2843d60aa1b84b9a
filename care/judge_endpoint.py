"""The judge's endpoint. The official client retries and obeys Retry-After; the deadline and the secrecy are ours."""

import asyncio
import base64
import io
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from .data import Problem, load_image
from .data.extras import require
from .judge_config import SHORTEST_SECRET, USUAL_KEY_ENV, JudgeConfig, JudgeError, JudgeRefusal
from .prompting import PromptConfig

PROMPT = PromptConfig(system=None, template="{question}")  # for both back ends
_PLAIN_HEADER = re.compile("host|accept.*|content-.*|user-agent|x-stainless-.*")  # the last are the client's own
_LONGEST_SIDE = 2048  # in pixels; endpoints limit the size of a request
_REFUSALS = (400, 413, 422)  # the statuses that are about one request


class Endpoint:
    def __init__(self, config: JudgeConfig) -> None:
        self.config, self.openai = config, require("openai", extra="judge")
        if not re.fullmatch("[!-~]*", config.key):  # the HTTP library would refuse it too, and quote it
            raise JudgeError(f"{config.key_variable} holds a space, a line break or a character outside ASCII")

    def ask(self, problems: list[Problem], receive: Callable[[Problem, str], None]) -> None:
        """Calls `receive` as each reply arrives. The first failure, or Ctrl-C, drops the requests in flight."""
        try:
            asyncio.run(self._ask_all(iter(problems), receive))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _ask_all(self, queue: Iterator[Problem], receive: Callable[[Problem, str], None]) -> None:
        async def work() -> None:
            for problem in queue:
                receive(problem, await self._reply(client, problem))

        async with self._client() as client, asyncio.TaskGroup() as workers:
            for _ in range(self.config.concurrency):
                workers.create_task(work())

    def _client(self) -> Any:
        config, timed_out = self.config, require("httpx2", extra="judge").TimeoutException

        class WithDeadline(self.openai.DefaultAsyncHttpxClient):  # type: ignore[name-defined]
            async def send(self, request: Any, **options: Any) -> Any:
                """The library's time-out starts again with every byte, so a server that drips would never meet it."""
                if not config.trusted:  # the client adds the account, and any OPENAI_CUSTOM_HEADERS, wherever it goes
                    for name in [name for name in request.headers if not _PLAIN_HEADER.fullmatch(name)]:
                        del request.headers[name]
                    request.headers.update({"Authorization": f"Bearer {config.key}"} if config.key else {})
                try:
                    async with asyncio.timeout(config.timeout):
                        return await super().send(request, **options)
                except TimeoutError:
                    raise timed_out("", request=request) from None  # the client retries only its own library's errors

        return self.openai.AsyncOpenAI(
            base_url=config.url,
            api_key=config.key or "none",  # without one, the client would refuse to start or read OPENAI_API_KEY
            max_retries=config.retries,
            timeout=None,
            http_client=WithDeadline(follow_redirects=False),
        )

    async def _reply(self, client: Any, problem: Problem) -> str:
        messages = [{"role": "user", "content": await asyncio.to_thread(_content, problem)}]
        try:
            response = await client.chat.completions.with_raw_response.create(
                model=self.config.model, messages=messages, temperature=0, max_tokens=self.config.max_tokens
            )
        except self.openai.APIError as error:
            kind = JudgeRefusal if getattr(error, "status_code", None) in _REFUSALS else JudgeError
            cause = self._cause(error)
        else:
            if (reply := _completion(response.content)) is not None:
                return self._hidden(reply)
            kind = JudgeError
            cause = f"sent something that is not a finished chat completion: {self._quoted(response.text)}"
        # Raised out here, so that no traceback can show the client's error, which may hold the key.
        raise kind(f"the judge at {self.config.url} {cause}")

    def _cause(self, error: Any) -> str:
        config, status = self.config, getattr(error, "status_code", None)
        if isinstance(error, self.openai.APITimeoutError):
            return f"did not answer within judge.timeout={config.timeout:g} seconds (judge.retries={config.retries})"
        if status is None:
            return f"cannot be reached: {self._quoted(str(error.__cause__ or '') or 'the connection was closed')}"
        if status == 401 and not config.key_variable:
            return f"answered 401: {USUAL_KEY_ENV} is not sent there; set judge.key_env to the variable with its key"
        if status == 401:  # such a body tends to quote a part of the key
            state = "holds a key that it refuses" if config.key else "is not set"
            return f"answered 401: {config.key_variable} {state} (judge.key_env names the variable)"
        said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        hint = {
            404: " (check judge.model, and judge.url, which usually ends in /v1)",
            429: " (lower judge.concurrency, or raise judge.retries)",
        }.get(status, "")
        return f"answered {status}{hint}: {self._quoted(str(said))}"

    def _quoted(self, text: str) -> str:
        """A server's words, as one short line that cannot steer a terminal."""
        return repr(" ".join(self._hidden(text).split())[:300])

    def _hidden(self, text: str) -> str:
        if len(self.config.key) < SHORTEST_SECRET:
            return text
        return re.sub(r"\\?".join(map(re.escape, self.config.key)), "[key]", text)  # JSON may escape a character


def _completion(body: bytes) -> str | None:
    """The reply, which is empty if the model said nothing. None if this is no completion."""
    try:
        choice = json.loads(body)["choices"][0]
        reply = choice["message"].get("content") or ""
        return reply if isinstance(reply, str) and choice.get("finish_reason") not in ("error", "abort") else None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _content(problem: Problem) -> str | list[dict[str, Any]]:
    if not problem.images:
        return problem.question
    first, *texts = PROMPT.user_turn(problem)
    parts: list[dict[str, Any]] = [{"type": "text", "text": first}]
    for source, text in zip(problem.images, texts, strict=True):
        image, png = load_image(source, problem.origin).copy(), io.BytesIO()
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        image.save(png, "PNG")
        url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
        parts += [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]
    return [part for part in parts if part.get("text") != ""]
