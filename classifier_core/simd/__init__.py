"""Numba kernels on explicit SIMD vectors. Import them lazily: loading numba takes half a second."""
