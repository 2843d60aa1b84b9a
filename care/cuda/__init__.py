"""Decoding on a GPU: a paged cache, its attention kernel, CUDA graphs, and the trial that they must pass first."""
