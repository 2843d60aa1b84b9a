"""All that the decoding kernel can do without a GPU. Triton picks its mode at import, so each trial is a process."""

import sys
from types import SimpleNamespace

import torch
import triton
from torch.testing import assert_close
from triton.backends.compiler import GPUTarget

from care.cuda import kernel
from care.cuda.paged import BLOCK, Pages, attend_plainly


def inputs(lengths, heads, kv_heads, dim, dtype):
    """Rows with scattered blocks, NaN wherever nothing is stored, and q, k and v as views of one projection."""
    width = max(lengths) // BLOCK + 1
    table = torch.randperm(len(lengths) * width, dtype=torch.int32).view(-1, width)
    kv = torch.randn(2, table.numel(), 2, kv_heads, BLOCK, dim).to(dtype)
    for blocks, length in zip(table, lengths, strict=True):
        unused = torch.arange(max(length, 0), width * BLOCK)
        kv[:, blocks[unused // BLOCK], :, :, unused % BLOCK] = torch.nan
    pages = Pages(kv, torch.tensor([layer.data_ptr() for layer in kv]), table, torch.tensor(lengths))
    return pages, torch.randn(len(lengths), heads + 2 * kv_heads, dim).to(dtype).split([heads, kv_heads, kv_heads], 1)


def interpret():
    """With 1, 3 and 16 splits. The last row is padding. The interpreter has no bf16."""
    cases = [(1, 4, 2, 24, torch.float32), (12, 7, 1, 128, torch.float16), (256, 2, 1, 64, torch.float32)]
    for kernel._PROGRAMS, *sizes in cases:
        pages, qkv = inputs([1, 64, 300, -1], *sizes)
        plain = Pages(pages.kv.clone(), None, pages.table[:-1], pages.lengths[:-1])
        output = kernel.attend(pages, 1, *qkv)
        tolerance = 8 * torch.finfo(output.dtype).eps
        assert_close(output[:-1], attend_plainly(plain, 1, *(x[:-1] for x in qkv)), atol=tolerance, rtol=0)
        assert_close(pages.kv, plain.kv, atol=0, rtol=0, equal_nan=True)
        assert output[-1].isfinite().all()


def compile(capability=90, heads=16, kv_heads=2, dim=128):
    """Through the real launcher as far as the GPU's machine code, by default for an H100 and Qwen2.5-VL-3B."""
    target = GPUTarget("cuda", capability, 32)
    driver = SimpleNamespace(get_current_device=int, get_current_stream=int, get_current_target=lambda: target)
    triton.runtime.driver.set_active(driver)
    built = []
    triton.JITFunction.__getitem__ = lambda self, grid: lambda *a, **k: built.append(self.warmup(*a, grid=grid, **k))
    for layer, lengths in enumerate([[40], [600] * 32]):
        pages, qkv = inputs(lengths, heads, kv_heads, dim, torch.bfloat16)
        kernel.attend(pages, layer, *qkv)
    scan, merge, *again = built
    assert again == [scan, merge], "a new layer or batch size must not need a new compilation"
    assert scan.asm["cubin"] and merge.asm["cubin"] and scan.metadata.shared < 99 << 10  # what an RTX card has
    assert "mma" in scan.asm["ptx"] and "ld.global.b16" not in scan.asm["ptx"], "tensor cores, and wide loads"
    return scan


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[1]](*map(int, sys.argv[2:]))
