"""The scan as Triton kernels. Triton itself is imported only when they first run."""

from .op import triton_scan

__all__ = ['triton_scan']
