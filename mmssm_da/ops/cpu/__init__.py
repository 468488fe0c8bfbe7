"""The scan on CPU: Numba kernels behind a ``torch.library`` op."""

from .op import cpu_scan

__all__ = ['cpu_scan']
