"""Whether two lists of problems are the same, for a run or an evaluation that resumes."""

import hashlib
from collections.abc import Sequence

from .images import identity
from .problem import Entry, Problem


def fingerprint(problems: Sequence[Problem]) -> str:
    """A hash of all that changes what is learned, however the file was saved and whatever it is called."""
    digest = hashlib.sha256()
    library: tuple[Entry, ...] = ()
    for p in problems:
        texts = p.id, p.system, p.question, p.golds, p.choices, p.reasoning, p.response, p.mistake
        digest.update(ascii((texts, p.weight, sorted(p.extra.items()), [*map(identity, p.images)])).encode())
        if p.checklist:
            digest.update(ascii([*map(tuple, p.checklist)]).encode())
        if p.rubrics or p.gold_box:
            digest.update(ascii(p.agent_fields).encode())
        if p.library and p.library is not library:  # a world's problems follow one another
            library = p.library
            digest.update(
                ascii([(*entry[:3], entry.picture and identity(entry.picture)) for entry in library]).encode()
            )
    return digest.hexdigest()
