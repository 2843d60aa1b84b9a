"""`make gpu-check`: is the CUDA path right on this GPU, and how fast is it? See docs/gpu.md."""
