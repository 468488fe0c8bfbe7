"""Compiles and caches the kernels, and shares their tasks among torch's number of threads."""

import functools
import os
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numba import prange, types

from .kernels import SCRATCH_AREAS, Gradients, Inputs, backward_task, forward_task, scratch_vectors
from .simd import LANES


def run_forward(inputs: Inputs, y: np.ndarray, slabs: int) -> float:
    """Fill ``y``, and return the number of suppressed states."""
    return _run(_forward, inputs, y, slabs)


def run_backward(inputs: Inputs, gradients: Gradients, slabs: int) -> None:
    """Fill ``gradients``."""
    _run(_backward, inputs, gradients, slabs)


def thread_count() -> int:
    """How many threads a kernel may use now."""
    return 1 if _pool.lost else min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)


class _Pool:
    """What this process knows about Numba's thread pool."""

    def __init__(self) -> None:
        self.lock = threading.Lock()  # The portable pool aborts if two threads use it at once.
        self.started = False
        self.lost = False
        if hasattr(os, 'register_at_fork'):
            os.register_at_fork(after_in_child=self._after_fork)

    def start(self) -> None:
        if not self.started:
            # Numba shares torch's OpenMP runtime, and overwrites its thread count on start-up.
            threads = torch.get_num_threads()
            numba.get_num_threads()
            torch.set_num_threads(threads)
            self.started = True

    def _after_fork(self) -> None:
        """OpenMP's threads do not survive a fork, so a child stays on its own thread."""
        self.lock, self.lost = threading.Lock(), self.started


_pool = _Pool()


def _forward(tasks: int, slabs: int, scratch: np.ndarray, inputs: Inputs, y: np.ndarray) -> float:
    workers = len(scratch)
    counts = np.zeros(tasks)
    if workers == 1:
        for task in range(tasks):
            counts[task] = forward_task(task, slabs, scratch[0], inputs, y)
    else:
        for worker in prange(workers):
            for task in _share(worker, workers, tasks):
                counts[task] = forward_task(task, slabs, scratch[worker], inputs, y)
    return counts.sum()


def _backward(tasks: int, slabs: int, scratch: np.ndarray, inputs: Inputs, gradients: Gradients) -> None:
    workers = len(scratch)
    if workers == 1:
        for task in range(tasks):
            backward_task(task, slabs, scratch[0], inputs, gradients)
    else:
        for worker in prange(workers):
            for task in _share(worker, workers, tasks):
                backward_task(task, slabs, scratch[worker], inputs, gradients)


@numba.njit
def _share(worker: int, workers: int, tasks: int) -> range:
    index = numba.int64(worker)
    return range(index * tasks // workers, (index + 1) * tasks // workers)


def _run(kernel: Callable[..., Any], inputs: Inputs, outputs: Any, slabs: int) -> Any:
    batch, groups, channels, _ = inputs.u.shape
    tasks = batch * groups * slabs
    workers = max(min(thread_count(), tasks), 1)
    vectors = scratch_vectors(-(-channels // (LANES * slabs)), inputs.B.shape[3], inputs.factor.shape[3])
    # torch aligns to 64 bytes, which vectors need; NumPy does not.
    scratch = torch.empty(workers, SCRATCH_AREAS, vectors * LANES, dtype=torch.float32, device='cpu').numpy()
    with _pool.lock:
        _pool.start()
        before = numba.get_num_threads()
        numba.set_num_threads(workers)
        try:
            return _compiled(kernel)(tasks, slabs, scratch, inputs, outputs)
        finally:
            numba.set_num_threads(before)


@functools.cache
def _compiled(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Compile ``kernel`` once for arrays of any strides, or load it from Numba's cache."""

    def floats(*ranks: int) -> list[types.Array]:
        return [types.Array(types.float32, rank, 'A') for rank in ranks]

    settings = [types.int64[:, ::1], types.int64[::1], types.boolean, types.float32, types.float32]
    inputs = types.NamedTuple(floats(4, 5, 5, 4, 5, 5, 4, 7) + settings, Inputs)
    outputs = floats(4)[0] if kernel is _forward else types.NamedTuple(floats(4, 4, 5, 6, 5, 6, 6, 4), Gradients)
    # Numba's cache watches only this file. Naming the kernel after all its sources makes any edit a miss.
    sources = b''.join(path.read_bytes() for path in sorted(Path(__file__).parent.glob('*.py')))
    kernel.__qualname__ = f'{kernel.__name__}_{zlib.crc32(sources):08x}'
    only_prange = {'prange': True, 'comprehension': False, 'reduction': False, 'inplace_binop': False}
    only_prange |= {'setitem': False, 'numpy': False, 'stencil': False, 'fusion': False}
    dispatcher = numba.njit(parallel=only_prange, nogil=True, cache=True)(kernel)
    return dispatcher.compile((types.int64, types.int64, types.float32[:, :, ::1], inputs, outputs))
