"""The selective scan. This package knows only torch, Numba and Triton."""

from .backends import choose_backend
from .interface import four_way_scan, selective_scan
from .reference import selective_scan_reference
from .routes import scan_routes

__all__ = ['choose_backend', 'four_way_scan', 'scan_routes', 'selective_scan', 'selective_scan_reference']
