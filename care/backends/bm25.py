"""Text search in a local corpus, by bm25s with its defaults: Lucene's formula, k1 = 1.5, b = 0.75."""

import unicodedata
from collections import defaultdict
from functools import lru_cache
from itertools import count as counter
from pathlib import Path
from typing import Any

import numpy as np

from ..console import progress
from ..data import DataError
from ..data.extras import require
from .corpus import Corpus
from .disk import cached
from .documents import Hit, best
from .words import words

_REMEMBERED = 256  # queries, since a group's rollouts often make the same ones


class Bm25:
    def __init__(self, corpus: Corpus) -> None:
        self.corpus, self._bm25s = corpus, require("bm25s", extra="search")
        if corpus.is_large:
            key = corpus.fingerprint, self._bm25s.__version__, unicodedata.unidata_version
            self._index = self._bm25s.BM25.load(cached("index", key, self._save), mmap=True, allow_pickle=False)
        else:
            self._index = self._built()
        self._hits = lru_cache(_REMEMBERED)(self._best)

    def search(self, query: str, count: int) -> list[Hit]:
        """Only passages that share a word with the query. Of equal ones, the earlier in the corpus comes first."""
        # Sorted, so that the sums round alike in whatever order the query has its words.
        ids = tuple(sorted(set(self._index.get_tokens_ids(words(query)))))
        return list(self._hits(ids, count)) if ids else []

    def _best(self, ids: tuple[int, ...], count: int) -> list[Hit]:
        scores = self._index.get_scores_from_ids(list(ids))
        matching = np.flatnonzero(scores > 0)
        places = matching[best(scores[matching], count)].tolist()
        return [self.corpus[place].hit(float(scores[place])) for place in places]

    def _built(self) -> Any:
        vocabulary: dict[str, int] = defaultdict(counter().__next__)
        common, passages = frozenset(self._bm25s.stopwords.STOPWORDS_EN), []
        with progress("indexing", len(self.corpus), "passage", delay=1) as bar:
            for document in self.corpus:
                text = f"{document.title} {document.text}"
                passages.append([vocabulary[word] for word in words(text) if word not in common])
                bar.update()
            if not vocabulary:
                raise DataError("the corpus has no word to search for")
            index = self._bm25s.BM25()
            index.index((passages, dict(vocabulary)), create_empty_token=False, show_progress=False)
        return index

    def _save(self, folder: Path) -> None:
        self._built().save(folder, allow_pickle=False, show_progress=False)
