"""Makes a resumed run the same as an unbroken one."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import IterBasedTrainLoop, Runner

from mmssm_da.datasets.samplers import DomainSampler
from mmssm_da.datasets.seeding import derive_seed, seed_cpu_generators


@HOOKS.register_module()
class ExactResumeHook(Hook):
    """Seeds each step from the run's seed, rank and step number, and moves our samplers to the resumed step."""

    priority = 'HIGHEST'
    owes_validation = False

    def before_train(self, runner: Runner) -> None:
        loader, loop = runner.train_dataloader, runner.train_loop
        if not isinstance(loader.sampler, DomainSampler):
            return
        loader.sampler.seed = runner.seed  # A resumed run has only now got its seed back.
        epoch, steps = divmod(runner.iter, len(loader))
        loader.sampler.skip = {epoch: steps * (loader.batch_size or 0)}
        if isinstance(loop, IterBasedTrainLoop):
            # This loop discards one batch for each past step, so it is handed blanks.
            loop.dataloader_iterator = itertools.chain([None] * runner.iter, _epochs_from(epoch, loader))
        elif runner.iter:
            loop._epoch = epoch
            # An epoch's checkpoint is written before its validation, which the break may have cut off.
            due = epoch >= loop.val_begin and (epoch % loop.val_interval == 0 or epoch == loop.max_epochs)
            self.owes_validation = due and not steps and runner.val_loop is not None

    def before_train_epoch(self, runner: Runner) -> None:
        if self.owes_validation:
            self.owes_validation = False
            runner.val_loop.run()

    after_train = before_train_epoch

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        seed = derive_seed(runner.seed, runner.rank, runner.iter, 2)
        seed_cpu_generators(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(seed)


def _epochs_from(first: int, loader: Any) -> Iterator[Any]:
    for epoch in itertools.count(first):
        loader.sampler.set_epoch(epoch)
        yield from loader
