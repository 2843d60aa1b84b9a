"""Which judge an episode's rubrics go to, and what it is shown.

Evidence is the text that a tool gave a `source`, as far as it reached the model. The reply is never evidence.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Literal

from ..backends import Library
from ..backends.bm25 import Bm25
from ..console import warn
from ..data import DataError, Problem
from ..judge import Judge, Query
from ..judge_text import read_text
from ..record import Episode
from ..verifiers import ModelJudge, Research, RubricJudge, RubricVerdict, RuleJudge, verify_rubrics
from ..verifiers.citations import is_citable
from ..verifiers.names import phrase, spaced

JudgeKind = Literal["auto", "rule", "model"]

_ROWS_TRIED, _HITS_TRIED = 16, 20


class RubricScorer:
    def __init__(self, kind: JudgeKind, has_model: bool, library: Library) -> None:
        self.kind, self.has_model, self.library = kind, has_model, library
        self.model: ModelJudge | None = None

    def attach(self, judge: Judge | None, max_chars: int) -> None:
        self.model = ModelJudge(partial(_replies, judge), max_chars) if judge else None

    def is_ruled(self, problem: Problem) -> bool:
        """Rules look for a fact word for word. With no facts, or on the web, they would silently pay nothing."""
        if self.kind != "auto":
            return self.kind == "rule"
        knows_facts = bool(problem.rubric_facts) and all(problem.rubric_facts)
        return bool(problem.rubric_entities) and knows_facts and self.library.config.search != "searxng"

    def obstacle(self, problem: Problem) -> str | None:
        """Why its share cannot be known."""
        if not problem.rubrics:
            return "it has no rubrics; `care-data rubrics` writes them"
        if self.is_ruled(problem):
            return None if problem.rubric_entities else "method.rubric_judge=rule needs the row's rubric_entities"
        if self.has_model:
            return None
        if self.kind == "model":
            return "method.rubric_judge=model needs judge.model"
        return "rules need its rubric_entities and rubric_facts, and a corpus with those; otherwise set judge.model"

    def require(self, problems: Sequence[Problem]) -> None:
        for problem in problems:
            if obstacle := self.obstacle(problem):
                raise DataError(f"{problem.origin}: {obstacle}. With method.alpha=0, which is GRPO, it can do without")

    def check(self, problems: Sequence[Problem]) -> None:
        """Warn of rubrics that will not be judged, or could not be met."""
        graded = [problem for problem in problems if problem.rubrics]
        if lost := [problem for problem in graded if self.obstacle(problem)]:
            warn(f"no rubric_share for {len(lost):,} of the rows, such as {lost[0].origin}: {self.obstacle(lost[0])}")
        if not (self.library.shared and isinstance(index := self.library.shared.text_search, Bm25)):
            return
        hits = (hit for row in _some(graded) for hit in index.search(row.question, _HITS_TRIED))
        if url := next((hit.url for hit in hits if not is_citable(hit.url)), None):
            warn(
                f"backend.corpus has pages that cannot be cited, such as {url!r:.100}, and they prove no rubric; "
                "give each a URL such as https://… or doc://…, or none"
            )
        tried = _some([problem for problem in graded if self.is_ruled(problem) and problem.rubric_facts])
        found = [any(_is_in(index, fact) for fact in facts) for row in tried for facts in row.rubric_facts if facts]
        if 2 * sum(found) < len(found):
            warn(
                f"backend.corpus has the rubric_facts of only {sum(found)} of {len(found)} rubrics that were tried, "
                "and rules pay for no others; use the rows' corpus, or set method.rubric_judge=model and judge.model"
            )

    def verdicts(self, episodes: Sequence[Episode], replies: Sequence[str]) -> list[RubricVerdict | None]:
        """None where there is an obstacle. A model is asked twice for all its episodes together."""
        batches: list[tuple[list[int], RubricJudge]] = []
        able = [index for index, episode in enumerate(episodes) if not self.obstacle(episode.problem)]
        ruled = [index for index in able if self.is_ruled(episodes[index].problem)]
        for library, indices in groupby(ruled, key=lambda index: episodes[index].problem.library):
            batches.append((list(indices), RuleJudge(entry.title for entry in library)))
        if asked := sorted(set(able) - set(ruled)):
            assert self.model, "the method's `attach` hands over the judge"
            batches.append((asked, self.model))

        verdicts: dict[int, RubricVerdict] = {}
        was_whole = not (self.model and self.model.shortened)
        for batch, judge in batches:
            found = verify_rubrics([_research(episodes[index], replies[index]) for index in batch], judge)
            verdicts.update(zip(batch, found, strict=True))
        if was_whole and self.model and self.model.shortened:
            warn("a reply or its cited pages were cut to method.evidence_chars; raise it if the judge has the room")
        return [verdicts.get(index) for index in range(len(episodes))]


def _replies(judge: Judge, prompts: Sequence[str]) -> list[str]:
    """A prompt that is refused gets a blank one: neither a reply nor a page may be able to stop the run."""
    return [reply or "" for reply in judge.despite_refusals([*map(Query, prompts)], read_text)]


def _some(problems: list[Problem]) -> list[Problem]:
    return problems[:: max(len(problems) // _ROWS_TRIED, 1)]


def _research(episode: Episode, reply: str) -> Research:
    problem, seen = episode.problem, defaultdict[str, list[str]](list)
    for content, source in episode.shown:
        if isinstance(content, str) and isinstance(source, str):
            seen[source].append(content)
    pages = {url: "\n".join(dict.fromkeys(texts)) for url, texts in seen.items()}
    return Research(problem.question, problem.rubrics, reply, pages, problem.rubric_entities, problem.rubric_facts)


def _is_in(index: Bm25, fact: str) -> bool:
    return any(phrase(fact) in spaced(hit.text) for hit in index.search(fact, _HITS_TRIED))
