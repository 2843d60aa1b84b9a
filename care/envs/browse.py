"""The researcher of CaRR (arXiv 2601.06021): it searches, opens pages and finds phrases, and then cites what it used.

Only a page's own words get a `source`, and only those are evidence. Nothing that the model chose is among them: no
query, phrase or URL, and no message about one.
"""

from collections.abc import Sequence

from ..agent import Agent, AgentSettings
from ..backends import Library
from ..backends.documents import SCHEME
from ..data import Problem
from ..errors import InputError
from ..record import Episode, Part
from ..reward import Reward, Score
from ..verifiers import TOOL_TURNS, Report, read_report, same_name
from ..verifiers.reply import tagged
from .evidence import JudgeKind, RubricScorer

SHARE = "rubric_share"  # R_r, among a score's parts
_TEMPLATE = """\
{question}

When your research is done, reply under two headings. Under "## Explanation with Citations", name each thing that \
leads to the answer, and cite the page that shows it, as in [1](URL). Under "## Exact Answer", give the answer alone."""


class Browser(Agent):
    library: Library

    def __init__(self, config: AgentSettings, judge: JudgeKind = "auto") -> None:
        # What a result's limit cut from the end of a page could not be read on the next one either.
        backend, room = config.backend, config.agent.result_chars
        sizes = {"page_chars": room, "snippet_chars": room // backend.top_k}
        sizes = {key: min(getattr(backend, key), max(size, 20)) for key, size in sizes.items()}
        self.library = Library(backend.model_copy(update=sizes))
        self.rubrics = RubricScorer(judge, config.judge.model is not None, self.library)
        self.template = _TEMPLATE if config.agent.instructions is None else "{question}"
        can_open = not self.library.shared or self.library.shared.can_open
        super().__init__(config.agent, [self.search, self.open, self.find] if can_open else [self.search])

    def search(self, query: str, episode: Episode) -> list[Part]:
        """Search for pages. Each hit has a URL, by which to cite it, a title and an excerpt."""
        hits = self.library.of(episode.problem).search(query)
        parts = [part for hit in hits for part in (Part(hit.url), *_quoted(hit.url, hit.title, hit.text))]
        return parts or [Part("No results.")]

    def open(self, url: str, episode: Episode, page: int = 1) -> list[Part]:
        """Read a document. A long one comes in several pages."""
        read = self.library.of(episode.problem).open(url, page)
        place = [Part(f"Page {read.number} of {read.pages}.")] if read.pages > 1 else []
        return [*place, Part(read.url), *_quoted(self._source(read.url, episode), read.title, read.text)]

    def find(self, url: str, phrase: str, episode: Episode) -> list[Part]:
        """Show the places where a document has these exact words."""
        found = self.library.of(episode.problem).find(url, phrase)
        source = self._source(found.url, episode)
        matches = [part for page, text in found.matches for part in (Part(f"Page {page}:"), Part(text, source))]
        return [Part(f"Matches: {found.total}."), Part(found.url), *_quoted(source, found.title), *matches]

    def check(self, problems: Sequence[Problem]) -> None:
        super().check(problems)
        self.rubrics.check(problems)

    def is_well_formed(self, episode: Episode) -> bool:
        return isinstance(_report(episode), Report)

    def score(self, episodes: Sequence[Episode], reward: Reward) -> list[Score]:
        """The outcome, and beside it the rubric share wherever that can be judged. Mixing them takes a group."""
        return self.with_shares(episodes, self.outcomes(episodes, reward))

    def with_shares(self, episodes: Sequence[Episode], scores: Sequence[Score]) -> list[Score]:
        replies = [episode.reply if self.is_well_formed(episode) else "" for episode in episodes]
        shared = []
        for episode, score, verdict in zip(episodes, scores, self.rubrics.verdicts(episodes, replies), strict=True):
            parts = {SHARE: verdict.share} if verdict else {}
            if verdict and not self.rubrics.is_ruled(episode.problem):
                parts["rubric_unreadable"] = float(verdict.unreadable)
            shared.append(score._replace(parts={**score.parts, **parts}))
        return shared

    def outcomes(self, episodes: Sequence[Episode], reward: Reward) -> list[Score]:
        """R_o: 1 for the right answer, or else what `reward.function` says. It is 0 if the episode is malformed."""
        reports = [_report(episode) for episode in episodes]
        scores = [Score(0.0, False, reason=report if isinstance(report, str) else "") for report in reports]
        answers = {index: report.answer for index, report in enumerate(reports) if isinstance(report, Report)}
        if reward.function:
            for index, score in zip(answers, super().score([episodes[at] for at in answers], reward), strict=True):
                if score.reward < 0:  # evidence would make it worse, and a malformed episode's 0 would beat it
                    place = f"{episodes[index].problem.origin}: {reward.config.function}"
                    raise InputError(f"{place} returned {score.reward:g}, and an outcome of cgrpo must be 0 or more")
                scores[index] = score
            return scores

        for index, answer in answers.items():
            if same_name(answer, episodes[index].problem.golds) and not episodes[index].problem.choices:
                scores[index] = Score(1.0, True, extracted=answer, reason="the same name")
        # The rest go to the strict verifier, and from there to the judge if `reward.judge` is on.
        rest = [index for index in answers if not scores[index].correct]
        replies = [tagged(answers[index]) for index in rest]
        for index, score in zip(rest, reward([episodes[index].problem for index in rest], replies), strict=True):
            scores[index] = score._replace(reward=float(score.correct))
        return scores

    def _source(self, url: str, episode: Episode) -> str | None:
        """A web page may repeat what its URL says, so it is evidence only at an address that a search gave."""
        is_web = self.library.config.open_web and not url.startswith(SCHEME)
        return url if not is_web or any(part.source == url for part in episode.shown) else None


def _quoted(source: str | None, *texts: str) -> list[Part]:
    return [Part(text, source) for text in texts if text]


def _report(episode: Episode) -> Report | str:
    """Its final reply, or why it has none that counts. A sound call that fails, as at a dead link, is no fault."""
    if fault := episode.fault(TOOL_TURNS):
        return fault
    if any(call.tool is None for call in episode.calls):
        return "a call was malformed"
    return read_report(episode.reply) or "it has no one exact answer"
