"""Hooks that tests put into runs in other processes."""

import os
import signal
from pathlib import Path

import torch
from mmengine.fileio import LocalBackend
from mmengine.hooks import Hook
from mmengine.registry import HOOKS


@HOOKS.register_module()
class RankSpyHook(Hook):
    """Saves each rank's first images and last weights. Rank ``starve`` gets no boxes, mask or pseudo labels."""

    def __init__(self, starve=None):
        self.starve, self.images, self.log = starve, [], {}

    def before_train_iter(self, runner, batch_idx, data_batch):
        for sample in data_batch['data_samples']:
            self.images += [sample.img_path] * (runner.epoch == 0)
            if runner.rank == self.starve:
                sample.gt_instances = sample.gt_instances[:0]
                objectives = runner.model.module.objectives
                objectives['instance'].threshold = objectives['pseudo'].threshold = 0.999

    def after_train_iter(self, runner, batch_idx, data_batch, outputs):
        self.log = {name: self.log.get(name, 0) + value.item() for name, value in outputs.items()}

    def after_train(self, runner):
        seen = dict(images=self.images, log=self.log, weights=runner.model.state_dict())
        torch.save(seen, Path(runner.work_dir, f'rank{runner.rank}.pth'))


@HOOKS.register_module()
class KillHook(Hook):
    """Kills this process halfway through writing the checkpoint of an epoch."""

    def __init__(self, epoch):
        self.epoch = epoch

    def before_train_epoch(self, runner):
        def put(_, content, path):
            Path(path).write_bytes(content[: len(content) // 2])
            os.kill(os.getpid(), signal.SIGKILL)

        if runner.epoch + 1 == self.epoch:
            LocalBackend.put = put
