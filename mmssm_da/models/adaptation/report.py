"""Logs how many pseudo labels each class gets."""

import logging
from collections import Counter
from collections.abc import Sequence

from mmengine.logging import print_log


class PseudoLabelReport:
    """Prints this process's counts every ``interval`` steps, as a warning if there were none."""

    def __init__(self, classes: Sequence[str], interval: int = 100) -> None:
        self.classes, self.interval = classes, interval
        self.counts: Counter[int] = Counter()
        self.steps = 0

    def add(self, labels: Sequence[int]) -> None:
        """Count the labels of one step."""
        self.counts.update(labels)
        self.steps += 1
        if self.steps % self.interval:
            return
        if self.counts:
            counts = ', '.join(f'{name} {self.counts[label]}' for label, name in enumerate(self.classes))
            print_log(f'Pseudo labels in the last {self.interval} steps: {counts}', 'current')
        else:
            print_log(
                f'No pseudo labels in the last {self.interval} steps. This is normal while the detector is untrained. '
                'If it lasts, lower their threshold, or check that the target images show these classes.',
                'current',
                logging.WARNING,
            )
        self.counts.clear()
