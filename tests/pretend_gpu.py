"""Stand-ins on the CPU for the three things that need a GPU: FlashAttention, the decoding kernel and CUDA graphs.

Each keeps the limits of the real thing, so that the code around it runs unchanged and can fail as it would there.
"""

import weakref
from contextlib import contextmanager, nullcontext
from itertools import pairwise
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from care.cuda import paged, startup
from care.model import attention, device


def _varlen(q, k, v, query_bounds, key_bounds, longest_query, longest_key, causal):
    assert query_bounds.dtype == key_bounds.dtype == torch.int32 and q.dtype == k.dtype == v.dtype
    assert q.shape[2] % 8 == 0 and all(x.stride(2) == 1 and x.stride(0) % 8 == 0 for x in (q, k, v))
    assert query_bounds[-1] == len(q) and key_bounds[-1] == len(k)
    assert longest_query >= max(query_bounds.diff().max(), 2) and longest_key >= key_bounds.diff().max()
    k, v = (x.float().repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    for (a, b), (c, d) in zip(pairwise(query_bounds.tolist()), pairwise(key_bounds.tolist()), strict=True):
        scores = torch.einsum("qhd,khd->hqk", q[a:b].float(), k[c:d]) * q.shape[2] ** -0.5
        hidden = causal & (torch.arange(c, d) - d > torch.arange(a, b)[:, None] - b)
        yield slice(a, b), slice(c, d), scores.masked_fill(hidden, -torch.inf).softmax(-1), k[c:d], v[c:d]


def flash_forward(q, k, v, query_bounds, key_bounds, longest_query, longest_key, dropout, causal, debug, **options):
    assert not dropout and not any(options.values())
    runs = _varlen(q, k, v, query_bounds, key_bounds, longest_query, longest_key, causal)
    output = torch.cat([torch.einsum("hqk,khd->qhd", p, values) for _, _, p, _, values in runs])
    return output.to(q.dtype), *(torch.empty(0) for _ in range(4))


def flash_backward(grad, q, k, v, output, lse, *layout, **options):
    dq, (dk, dv) = torch.zeros(q.shape), torch.zeros(2, len(k), *q.shape[1:])
    for queries, keys, p, key, value in _varlen(q, k, v, *layout[:4], layout[5]):
        dp = torch.einsum("qhd,khd->hqk", grad[queries].float(), value)
        ds = p * (dp - (p * dp).sum(-1, keepdim=True)) * q.shape[2] ** -0.5
        dq[queries] = torch.einsum("hqk,khd->qhd", ds, key)
        dk[keys] = torch.einsum("hqk,qhd->khd", ds, q[queries].float())
        dv[keys] = torch.einsum("hqk,qhd->khd", p, grad[queries].float())
    return dq.to(q.dtype), *(x.unflatten(1, (k.shape[1], -1)).sum(2).to(q.dtype) for x in (dk, dv))


_CACHES = weakref.WeakValueDictionary()  # by address, so that a released cache is as unreachable as on a GPU


@torch.library.custom_op("pretend::attend", mutates_args=())
def _attend(addresses: Tensor, table: Tensor, lengths: Tensor, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    real, output = lengths >= 0, torch.zeros(q.shape, dtype=q.dtype)
    pages = paged.Pages(
        _CACHES[int(addresses[0])], None, table[real, : lengths.max() // paged.BLOCK + 1], lengths[real]
    )
    pages.table[torch.arange(pages.table.shape[1]) * paged.BLOCK > pages.lengths[:, None]] = 0  # never read
    output[real] = paged.attend_plainly(pages, layer, q[real], k[real], v[real])
    return output


def kernel(pages, layer, q, k, v):
    return _attend(pages.addresses, pages.table, pages.lengths, layer, q, k, v)


class Graph(TorchDispatchMode):
    """Replays the very operations on the very tensors that it saw. No Python runs again, and no value may be read."""

    captured = replayed = 0

    def __init__(self):
        super().__init__()
        self.calls = []
        Graph.captured += 1

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags) or (
            operation is torch.ops.aten.index.Tensor and all(i is None or i.dtype != torch.bool for i in args[1])
        ), f"{operation} would make the host wait"
        assert operation is not torch.ops.aten.lift_fresh.default, "a tensor from the host"
        self.calls.append((operation, args, kwargs or {}, output := operation(*args, **kwargs or {})))
        return output

    def replay(self):
        Graph.replayed += 1
        for operation, args, kwargs, output in self.calls:
            for old, new in zip(tree_leaves(output), tree_leaves(operation(*args, **kwargs)), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@contextmanager
def pretend_gpu(monkeypatch):
    """Yields the settings: `free` bytes, and the `kernel` and the `flash` forward, which a test may spoil."""
    gpu = SimpleNamespace(free=1 << 26, kernel=kernel, flash=flash_forward)
    allocate = paged._allocate

    def findable(*arguments):
        tensor = allocate(*arguments).fill_(torch.nan)
        _CACHES[tensor.data_ptr()] = tensor
        return tensor

    monkeypatch.setattr(paged, "_allocate", findable)
    monkeypatch.setattr(startup, "_kernel", lambda: gpu.kernel)
    for module in attention, startup:
        monkeypatch.setattr(module, "has_fast_kernels", lambda *_: True)
    cuda = {"CUDAGraph": Graph, "graph": lambda graph, *, pool, stream, capture_error_mode: graph}
    cuda |= {"Stream": lambda device: SimpleNamespace(device=device), "stream": nullcontext}
    cuda |= {"graph_pool_handle": object, "synchronize": id, "mem_get_info": lambda _: (gpu.free, gpu.free)}
    for name, value in cuda.items():
        monkeypatch.setattr(torch.cuda, name, value)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_flash_attention_forward", lambda *args, **options: gpu.flash(*args, **options), "CPU")
        library.impl("_flash_attention_backward", flash_backward, "CPU")
        _forget()
        yield gpu
        _forget()


def _forget():
    attention.flash_works.cache_clear()
    startup._best.cache_clear()
    device.refused.clear()
    Graph.captured = Graph.replayed = 0
