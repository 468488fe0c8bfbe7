"""Time and memory of a job, for ``profile`` and the benchmarks."""

import itertools
import os
import statistics
import time
from collections.abc import Callable, Sequence

import torch
from torch.profiler import ProfilerActivity, profile

Job = Callable[[], object]


def median_seconds(jobs: Sequence[Job], seconds: float, least: int = 3) -> list[float]:
    """The jobs take turns after one untimed call each, so that a change in the machine's speed reaches all alike."""
    times: list[list[float]] = []
    while len(times) <= least or sum(map(sum, times[1:])) < seconds * len(jobs):
        times.append([_seconds(job) for job in jobs])
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]


def peak_bytes(job: Job, cuda: bool = False) -> int:
    """The most that torch's allocator holds during the job, results included and inputs not."""
    if cuda:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        job()
        return torch.cuda.max_memory_allocated() - before
    os.environ.setdefault('KINETO_LOG_LEVEL', '6')
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        job()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == '[memory]']
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events), default=0)


def _seconds(job: Job) -> float:
    start = time.perf_counter()
    job()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start
