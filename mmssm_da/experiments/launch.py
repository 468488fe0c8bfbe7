"""Runs ``mim train`` and ``mim test`` on a share of this machine, or on a Slurm cluster."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmssm_da.engine.checkpoints import chosen_checkpoint


class Slot(NamedTuple):
    """Where one run at a time may go."""

    environment: Mapping[str, str] = {}
    arguments: Sequence[str] = ()

    def mim(self, command: str, package: str, config: Path, folder: Path, *options: str) -> None:
        """What mim prints is added to ``train.log`` or ``test.log`` in ``folder``."""
        folder.mkdir(parents=True, exist_ok=True)
        log = folder / f'{command}.log'
        places = [str(config.absolute()), '--work-dir', str(folder.absolute())]
        with log.open('a') as output:
            if subprocess.call(
                [sys.executable, '-m', 'mim', command, package, *places, *self.arguments, *options],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, **self.environment},
            ):
                raise ChildProcessError(f'mim {command} failed. See {log}.')

    def test(self, package: str, config: Path, folder: Path, checkpoint: Path | None = None) -> dict[str, Any]:
        """Test a checkpoint, by default the one that training chose, and return the results."""
        checkpoint = checkpoint or chosen_checkpoint(folder)
        self.mim('test', package, config, folder, '--checkpoint', str(checkpoint.absolute()))
        return json.loads((folder / 'results.json').read_bytes())


def make_slots(
    gpus: Sequence[int], gpus_per_run: int, cores: int, jobs: int | None, partition: str | None
) -> list[Slot]:
    """By default there is one slot for each group of GPUs, or with no GPU for each core."""
    if min(gpus_per_run, cores, 1 if jobs is None else jobs) < 1:
        raise ValueError('--gpus-per-run, --cores and --jobs must be at least 1.')
    count = ('--gpus', str(gpus_per_run))
    if partition:
        slurm = ('--launcher', 'slurm', '--partition', partition, '--gpus-per-node', str(gpus_per_run))
        return [Slot({}, (*slurm, *count))] * (jobs or 8)
    if len(gpus) % gpus_per_run or (gpus_per_run > 1 and not gpus):
        raise ValueError(f'{len(gpus)} GPUs cannot be divided into groups of {gpus_per_run}.')
    # The numbers count within what this process may see.
    visible = os.environ.get('CUDA_VISIBLE_DEVICES')
    try:
        names = [visible.split(',')[gpu] if visible else str(gpu) for gpu in gpus]
    except IndexError:
        raise ValueError(f'--gpus goes past the end of CUDA_VISIBLE_DEVICES={visible}.') from None
    groups = [','.join(names[first : first + gpus_per_run]) for first in range(0, len(gpus), gpus_per_run)] or ['']
    jobs = jobs or (len(groups) if gpus else cores)
    threads = str(max(cores // (jobs * gpus_per_run), 1))
    launcher = ('--launcher', 'pytorch', *count) if gpus_per_run > 1 else ()
    return [
        Slot({'CUDA_VISIBLE_DEVICES': groups[job % len(groups)], 'OMP_NUM_THREADS': threads}, launcher)
        for job in range(jobs)
    ]
