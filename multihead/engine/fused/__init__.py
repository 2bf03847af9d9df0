"""The fused CPU path: kernels written with numba, on Paddle's own memory and threads."""
