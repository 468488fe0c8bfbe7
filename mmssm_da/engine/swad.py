"""Dense weight averaging over the valley of the validation loss (SWAD: Cha et al., NeurIPS 2021)."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.dist import all_reduce, all_reduce_params
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from torch import Tensor

from .training_guard import bare_model

SWAD_FILE = 'swad.pth'
# The mean `weights` over `steps` steps that end at `end`, and the validation `loss` there. It is plain data,
# since it goes into checkpoints.
Segment = dict[str, Any]


class LossValley:
    """Takes a run segment by segment, and averages those in the valley.

    The valley begins at a loss that is the lowest of it and the next ``start_patience - 1``. It ends before
    ``end_patience`` losses in a row that exceed their mean by more than the fraction ``tolerance``.
    """

    def __init__(self, start_patience: int, end_patience: int, tolerance: float) -> None:
        self.start_patience, self.end_patience, self.tolerance = start_patience, end_patience, tolerance
        self.state: dict[str, Any] = {'waiting': [], 'average': None, 'threshold': None, 'ended': False}

    def add(self, segment: Segment) -> None:
        state = self.state
        waiting = state['waiting'] = [*state['waiting'], segment]
        if state['threshold'] is None:
            del waiting[: -self.start_patience]
            losses = [each['loss'] for each in waiting]
            if len(losses) < self.start_patience or losses[0] > min(losses):
                return
            state['threshold'] = (1 + self.tolerance) * sum(losses) / len(losses)
        while any(each['loss'] <= state['threshold'] for each in waiting):
            state['average'] = _merge(state['average'], waiting.pop(0))
        if len(waiting) >= self.end_patience:
            state.update(waiting=[], ended=True)

    def result(self) -> Segment:
        """If the loss was still falling, that is the last segment."""
        return self.state['average'] or self.state['waiting'][-1]


@HOOKS.register_module()
class SWADHook(Hook):
    """Writes ``swad.pth`` when training ends, for any mmpretrain classifier. The run itself is unchanged.

    Args:
        interval: The steps in a segment. The loss on the validation data is measured after each.
        begin: The fraction of the run before which the valley cannot begin.
        start_patience, end_patience, tolerance: See ``LossValley``.
    """

    def __init__(
        self,
        interval: int = 100,
        begin: float = 0.0,
        start_patience: int = 3,
        end_patience: int = 6,
        tolerance: float = 0.3,
    ) -> None:
        if min(interval, start_patience, end_patience) < 1 or not 0 <= begin < 1 or tolerance < 0:
            raise ValueError('SWADHook needs an interval and patiences of at least 1, 0 <= begin < 1, tolerance >= 0.')
        self.interval, self.begin = interval, begin
        self.valley = LossValley(start_patience, end_patience, tolerance)
        self.segment: Segment | None = None

    def before_train(self, runner: Runner) -> None:
        if runner.val_loop is None:
            raise ValueError('SWADHook follows the validation loss, so the config needs a val_dataloader.')

    @torch.no_grad()
    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        step = runner.iter + 1
        if self.valley.state['ended'] or step <= self.begin * runner.max_iters:
            return
        self.segment = _merge(self.segment, {'weights': _weights(runner), 'steps': 1, 'end': step})
        if step % self.interval == 0 or step == runner.max_iters:
            all_reduce_params(list(self.segment['weights'].values()), op='mean')  # BatchNorm's differ among ranks.
            self.valley.add(self.segment | {'weights': _on_cpu(self.segment), 'loss': _validation_loss(runner)})
            self.segment = None

    def after_train(self, runner: Runner) -> None:
        if self.valley.state['average'] is None and not self.valley.state['waiting']:
            raise ValueError(f'SWADHook saw no step of the run in {runner.work_dir}. Train with it from the start.')
        average = self.valley.result()
        first = average['end'] - average['steps'] + 1
        meta = {'epoch': runner.epoch, 'iter': runner.iter, 'selection': 'SWAD on source validation loss'}
        runner.logger.info(f'{SWAD_FILE} is the mean of the weights over steps {first} to {average["end"]}.')
        runner.save_checkpoint(
            runner.work_dir,
            SWAD_FILE,
            save_optimizer=False,
            save_param_scheduler=False,
            meta=meta | {'swad_steps': [first, average['end']]},
        )

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if 'swad_steps' in checkpoint['meta']:
            checkpoint['state_dict'].update(self.valley.result()['weights'])
        elif 'optimizer' in checkpoint:  # Only these can be resumed.
            segment = self.segment and self.segment | {'weights': _on_cpu(self.segment)}
            checkpoint['swad'] = {'valley': self.valley.state, 'segment': segment}

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if runner._resume and 'swad' in checkpoint:
            self.valley.state, self.segment = checkpoint['swad']['valley'], checkpoint['swad']['segment']
            if self.valley.state['average']:
                self.valley.state['average']['weights'] = _on_cpu(self.valley.state['average'])


def _weights(runner: Runner) -> dict[str, Tensor]:
    return {key: value for key, value in bare_model(runner).state_dict().items() if value.is_floating_point()}


def _on_cpu(segment: Mapping[str, Any]) -> dict[str, Tensor]:
    return {key: value.cpu() for key, value in segment['weights'].items()}


def _merge(mean: Segment | None, later: Segment) -> Segment:
    """Add a segment to a mean, in place."""
    if mean is None:
        return later | {'weights': {key: value.clone() for key, value in later['weights'].items()}}
    mean.update(steps=mean['steps'] + later['steps'], end=later['end'])
    for key, value in mean['weights'].items():
        value.lerp_(later['weights'][key].to(value.device), later['steps'] / mean['steps'])
    return mean


def _validation_loss(runner: Runner) -> float:
    """The mean cross-entropy of the model as it is now."""
    model = bare_model(runner).eval()
    totals = next(model.parameters()).new_zeros(2)
    with torch.random.fork_rng(devices=[]):  # A dataloader draws a seed when it starts.
        for batch in runner.val_dataloader:
            data = model.data_preprocessor(batch, False)
            labels = torch.cat([sample.gt_label for sample in data['data_samples']])
            totals[0] += F.cross_entropy(model(data['inputs']).float(), labels, reduction='sum')
            totals[1] += len(labels)
    model.train()
    all_reduce(totals)
    runner.message_hub.update_scalar('train/swad_validation', loss := (totals[0] / totals[1]).item())
    return loss
