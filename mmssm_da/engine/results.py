"""Records how each checkpoint was trained and chosen, and writes that beside its test scores."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmssm_da.datasets.cache import write_atomically
from mmssm_da.models.record import FORMAT_VERSION


@HOOKS.register_module()
class ResultsHook(Hook):
    """Writes ``results.json`` in the work directory after a test, with a copy in the run's log folder.

    Args:
        oracle: The validation set has the target's labels, so a checkpoint chosen on it is marked as an oracle's.
    """

    def __init__(self, oracle: bool = False) -> None:
        self.oracle = oracle
        self.history: dict[str, Any] = {}

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        meta, best = checkpoint['meta'], runner.message_hub.get_info('best_ckpt', '')
        if 'selection' in meta:  # A hook of ours is saving the checkpoint that it chose.
            rule = meta['selection']
        elif best.endswith((f'_epoch_{meta["epoch"]}.pth', f'_iter_{meta["iter"]}.pth')):
            rule = f'{"oracle: " if self.oracle else ""}best on {_describe(runner.val_dataloader.dataset)["protocol"]}'
        else:
            rule = 'last step' if meta['iter'] == runner.max_iters else f'step {meta["iter"]} of {runner.max_iters}'
        meta['mmssm_da'] = {
            'selection': rule,
            'steps': meta['iter'],
            'seed': runner.seed,
            'training': _describe(runner.train_dataloader.dataset),
            **_from_log(runner.message_hub.log_scalars),
        }

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self.history = checkpoint.get('meta', {}).get('mmssm_da', {})

    def before_train(self, runner: Runner) -> None:
        self._expect_same_hold_out(runner.train_dataloader.dataset)

    def before_test(self, runner: Runner) -> None:
        self._expect_same_hold_out(runner.test_dataloader.dataset)

    @master_only
    def after_test_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        history = {'selection': 'unknown'} | self.history
        record = {'format_version': FORMAT_VERSION, 'checkpoint': runner.cfg.get('load_from'), **history}
        record |= {'test': _describe(runner.test_dataloader.dataset), 'metrics': metrics}
        for folder in (runner.work_dir, runner.log_dir):
            write_atomically(
                Path(folder, 'results.json'), json.dumps(record, indent=1, ensure_ascii=False, default=str).encode()
            )
        runner.logger.info(f'Tested on {record["test"]["protocol"]}. Checkpoint selection: {history["selection"]}.')

    def _expect_same_hold_out(self, dataset: Any) -> None:
        trained = self.history.get('training', {})
        if getattr(dataset, 'target', None) in trained.get('domains', ()):
            raise ValueError(
                f'The checkpoint was trained on {dataset.target!r}, so that domain is not unseen. It held out '
                f'{trained["target"]!r}: add --cfg-options target_domain={trained["target"]}.'
            )


def _from_log(scalars: Mapping[str, Any]) -> dict[str, float]:
    """The time in training steps so far, and the most that HSS has suppressed in a stage, if there is HSS."""
    suppressed = [float(history.max()) for key, history in scalars.items() if key.startswith('train/suppressed')]
    seconds = {'training_seconds': round(float(scalars['train/time'].data[0].sum()))} if 'train/time' in scalars else {}
    return seconds | ({'suppressed': max(suppressed)} if suppressed else {})


def _describe(dataset: Any) -> dict[str, Any]:
    description = {
        'protocol': getattr(dataset, 'protocol', type(dataset).__name__),
        'images': getattr(dataset, 'domain_sizes', len(dataset)),
    }
    return description | ({'domains': dataset.domains, 'target': dataset.target} if hasattr(dataset, 'domains') else {})
