"""``mmssm-da sweep``: train and test configs over target domains and seeds."""

import json
import queue
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

import torch
from filelock import FileLock, Timeout
from joblib import cpu_count
from tqdm import tqdm

from mmssm_da.datasets.cache import write_atomically
from mmssm_da.engine.swad import SWAD_FILE
from mmssm_da.experiments.launch import Slot, make_slots
from mmssm_da.experiments.plan import Run, plan


class Sweep(NamedTuple):
    records: Path
    finished: list[str]
    failures: dict[str, str]

    @property
    def failed(self) -> bool:
        return bool(self.failures)

    def __str__(self) -> str:
        total = len(self.finished) + len(self.failures)
        advice = ['Run the same command again to retry them.'] * self.failed
        lines = [f'{name}: {cause}' for name, cause in self.failures.items()]
        summary = f'{len(self.finished)} of {total} runs have their records in {self.records}. Next: `mmssm-da report`.'
        return '\n'.join([*lines, *advice, summary])


def sweep(
    configs: Sequence[Path],
    work_dir: Path,
    targets: Sequence[str] = (),
    seeds: Sequence[int] = (0, 1, 2),
    cfg_options: Sequence[str] = (),
    records: Path | None = None,
    gpus: Sequence[int] | None = None,
    gpus_per_run: int = 1,
    cores: int | None = None,
    jobs: int | None = None,
    slurm: str | None = None,
) -> Sweep:
    """Do the runs that have no record yet, each from its last checkpoint. ``mmssm-da sweep --help`` has the options."""
    work_dir = Path(work_dir)
    records = Path(records or work_dir / 'records')
    runs = plan([Path(config) for config in configs], targets, list(seeds), cfg_options)
    if gpus is None:
        gpus = range(torch.cuda.device_count() if cores is None else 0)
    cores = cpu_count() if cores is None else cores
    if jobs is None and not (gpus or slurm):
        jobs = max(min(cores, len(runs)), 1)
    slots = make_slots(gpus, gpus_per_run, cores, jobs, slurm)
    free: queue.SimpleQueue[Slot] = queue.SimpleQueue()
    for slot in slots:
        free.put(slot)

    def work(run: Run) -> None:
        slot = free.get()
        try:
            _complete(run, work_dir / run.name, records, slot)
        finally:
            free.put(slot)

    outcome, pool = Sweep(records, [], {}), ThreadPoolExecutor(len(slots))
    try:
        names = {pool.submit(work, run): run.name for run in runs}
        for future in tqdm(as_completed(names), 'Sweep', len(runs), unit='run'):
            if error := future.exception():
                outcome.failures[names[future]] = str(error)
            else:
                outcome.finished.append(names[future])
            tqdm.write(f'{"failed" if error else "done"}: {names[future]}')
    finally:
        pool.shutdown(cancel_futures=True)
    return outcome


def _complete(run: Run, folder: Path, records: Path, slot: Slot) -> None:
    record, stamp, config = records / f'{run.name}.json', folder / 'settings.json', folder / f'{run.method}.py'
    if record.exists():
        return _expect_same_settings(record, run)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / '.lock', blocking=False):
            if (folder / 'last_checkpoint').exists():
                _expect_same_settings(stamp, run)
            identity = {'method': run.method, 'fingerprint': run.fingerprint}
            write_atomically(stamp, json.dumps(identity).encode())
            run.config.dump(config)
            # With nothing to resume, --resume would still make mim forget the config's `load_from`.
            slot.mim('train', run.package, config, folder, *['--resume'] * (folder / 'last_checkpoint').exists())
            tests: dict[Path, Path | None] = {record: None}  # It comes last, since it marks the run as done.
            if (folder / SWAD_FILE).exists():
                tests = {records / f'{run.name}-swad.json': folder / SWAD_FILE} | tests
            for path, checkpoint in tests.items():
                results = identity | slot.test(run.package, config, folder, checkpoint)
                results['checkpoint'] = Path(results['checkpoint']).name
                write_atomically(path, run.portable(json.dumps(results)).encode() + b'\n')
    except Timeout:
        raise BlockingIOError(f'Another sweep is working in {folder}.') from None


def _expect_same_settings(path: Path, run: Run) -> None:
    if json.loads(path.read_bytes()).get('fingerprint') != run.fingerprint:
        raise ValueError(f'{path} is from other settings. Use other folders, or delete that run and its record.')
