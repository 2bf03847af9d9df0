"""The fused CPU backend: kernels written with numba, on Paddle's own memory and threads."""
