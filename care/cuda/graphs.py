"""A decoding step is some 500 small kernels, and launching them takes longer than running them. A graph replays them.

A graph holds the address of all that it reads. So inputs are copied to buffers that never move, the batch is padded to
one of a few sizes, and the kernel finds the cache through `Pages.addresses`. Each size is then captured once, when it
is first met, and stays valid while caches come and go and weights are updated in place.
"""

from collections.abc import Callable, Iterator
from itertools import chain

import torch
from torch import Tensor

from ..model.decoder import Decoder
from ..model.device import trusted
from ..model.shape import Shape
from .paged import BLOCK, Attend, Pages, eager


def bucket(rows: int) -> int:
    """Below 32 rows a step's time is that of reading the weights, and padding is free."""
    return 8 if rows <= 8 else rows + -rows % 32


class Graphs:
    """A `Forward`. If a graph ever fails to capture or to match, all later steps are launched one kernel at a time."""

    def __init__(self, decoder: Decoder, shape: Shape, attend: Attend, max_rows: int) -> None:
        self.decoder, self.forward, self.work = decoder, eager(decoder, attend), True
        like, rows = decoder.embed_tokens.weight, bucket(max_rows)
        self.tokens = like.new_zeros(2, rows, dtype=torch.int64)
        self.lengths = like.new_zeros(rows, dtype=torch.int64)
        self.addresses = like.new_zeros(shape.layers, dtype=torch.int64)
        self.table = like.new_zeros(rows, 4096 // BLOCK, dtype=torch.int32)
        self.states = like.new_zeros(rows, shape.width)
        self.recordings = Recordings(like.device)
        self._weights: list[int] = []

    def forget_if_weights_moved(self) -> None:
        """A graph would go on reading the old place, and say nothing."""
        weights = [tensor.data_ptr() for tensor in chain(self.decoder.parameters(), self.decoder.buffers())]
        if weights != self._weights:
            self._weights, self.recordings = weights, Recordings(self.states.device)

    def __call__(self, tokens: Tensor, pages: Pages) -> Tensor:
        rows, width = pages.table.shape
        if self.work:
            if width > self.table.shape[1]:
                self.table, self.recordings = (
                    self.table.new_zeros(len(self.table), 2 * width),
                    Recordings(tokens.device),
                )
            self.tokens[:, :rows] = tokens
            self.lengths[:rows] = pages.lengths
            self.lengths[rows:].fill_(-1)
            self.table[:rows, :width] = pages.table
            self.addresses.copy_(pages.addresses)
            if graph := self.recordings.graphs.get(bucket(rows)):
                graph.replay()
            else:
                self.work = trusted("CUDA graphs", tokens.device, lambda: self._capture(bucket(rows)))
        return self.states[:rows].clone() if self.work else self.forward(tokens, pages)

    def _capture(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """The step is run twice, plainly and replayed. That is harmless: it stores the same keys in the same places."""
        pages = Pages(self.states.new_empty(0), self.addresses, self.table[:size], self.lengths[:size])
        states = self.states[:size]
        self.recordings.record(size, lambda: states.copy_(self.forward(self.tokens[:, :size], pages)))
        expected = states.clone()
        states.zero_()
        self.recordings.graphs[size].replay()
        yield states, expected


class Recordings:
    """Graphs that are dropped together. They share their scratch memory, and one stream's cuBLAS workspace."""

    def __init__(self, device: torch.device) -> None:
        self.graphs: dict[int, torch.cuda.CUDAGraph] = {}
        self.stream, self.pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def record(self, size: int, step: Callable[[], object]) -> None:
        """Run `step` once, and capture it. It must keep nothing that it allocates."""
        self.graphs[size] = graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize(self.stream.device)
        with torch.cuda.stream(self.stream):  # which also restores our own stream, where a failed capture would not
            step()  # kernels are compiled and cuBLAS gets its workspace now, as neither may happen in a capture
            # NCCL's watchdog and the threads that read pictures go on meanwhile, and must not spoil it.
            with torch.cuda.graph(graph, pool=self.pool, stream=self.stream, capture_error_mode="thread_local"):
                step()
