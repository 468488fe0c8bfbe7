"""Chooses a detector's checkpoint with no target labels."""

import copy
import math

import numpy as np
import torch
from mmengine.dataset import Compose, pseudo_collate
from mmengine.dist import all_gather_object
from mmengine.hooks import CheckpointHook, Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from torch.utils.data import DataLoader, Subset

from mmssm_da.datasets import DetectionDataset, DualDomainDataset
from mmssm_da.datasets.pipelines import inference_steps
from mmssm_da.evaluation.label_free import balanced_confidence

from .averaging import AveragingHook
from .checkpoints import SELECTED_FILE
from .training_guard import bare_model


@HOOKS.register_module()
class LabelFreeSelectionHook(Hook):
    """After each epoch, scores the model on the target's training images, and keeps the best as ``selected.pth``.

    It is idle if the run has no unlabelled target, or chooses by ``save_best``. The run itself is unchanged.

    Args:
        images: How many target images to score on, at most.
    """

    priority = 'LOW'  # After the averages are synchronised, and before the epoch's checkpoint stores the best score.

    def __init__(self, enable: bool = True, images: int = 400) -> None:
        self.enable, self.images = enable, images
        self.loader: DataLoader | None = None

    def before_train(self, runner: Runner) -> None:
        data = runner.train_dataloader.dataset
        has_rule = any(isinstance(hook, CheckpointHook) and hook.save_best for hook in runner.hooks)
        if not self.enable or has_rule or not isinstance(data, DualDomainDataset) or data.oracle:
            return
        if not isinstance(data.datasets[-1], DetectionDataset) or len(data.datasets) < 2:
            return
        if not (settings := runner.cfg.get('test_dataloader')):
            return
        target = copy.copy(data.datasets[1])
        target.test_mode = True
        target.pipeline = Compose([{'type': 'LoadImageFromFile'}, *inference_steps(runner.cfg)])
        chosen = np.random.RandomState(0).permutation(len(target))[: self.images]
        self.loader = DataLoader(
            Subset(target, chosen[runner.rank :: runner.world_size].tolist()),
            settings.get('batch_size', 1),
            num_workers=settings.get('num_workers', 0),
            collate_fn=pseudo_collate,
            generator=torch.Generator(),  # It would otherwise draw from the run's.
        )

    @torch.no_grad()
    def after_train_epoch(self, runner: Runner) -> None:
        if self.loader is None:
            return
        averages = (hook.average for hook in runner.hooks if isinstance(hook, AveragingHook) and hook.active)
        model = next(averages, bare_model(runner)).eval()
        found = [sample.pred_instances.cpu() for batch in self.loader for sample in model.test_step(batch)]
        found = [each for part in all_gather_object(found) for each in part]
        score, hub = balanced_confidence(found, len(self.loader.dataset.dataset.classes)), runner.message_hub  # type: ignore[attr-defined]
        runner.visualizer.add_scalar('label_free_score', score, runner.iter)
        is_best = score >= hub.get_info('label_free_best', -math.inf)
        runner.logger.info(f'Label-free score: {score:.2f}{f", the best so far. See {SELECTED_FILE}" * is_best}.')
        if is_best:
            hub.update_info('label_free_best', score)
            meta = {'selection': 'best label-free score'}
            runner.save_checkpoint(
                runner.work_dir, SELECTED_FILE, save_optimizer=False, save_param_scheduler=False, meta=meta
            )
