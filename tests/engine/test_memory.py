import os

import pytest
from helpers import ROOT, python

# In a process of its own, whose peak memory is this run's.
SCRIPT = """
import resource, sys
from pathlib import Path
import helpers
from mmengine.hooks import Hook

class Peak(Hook):
    def after_train_epoch(self, runner):
        print('peak', resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)

config = getattr(helpers, sys.argv[1])(Path(sys.argv[2]), train_cfg=dict(max_epochs=4), param_scheduler=None)
sizes = dict(type='RandomResize', scale=(128, 128), ratio_range=(0.3, 1.2))
pipeline = config.train_dataloader.dataset.pipeline
pipeline.insert(len(pipeline) - 1, sizes)
config.train_dataloader.sampler.epoch_size = 80
runner = helpers.make_runner(config)
runner.register_hook(Peak())
runner.train()
"""


@pytest.mark.parametrize('method', ['detection_config', 'classification_config'])
def test_memory_stays_flat_with_mixed_image_sizes(tmp_path, method):
    output = python('-c', SCRIPT, method, tmp_path, env=dict(os.environ, PYTHONPATH=str(ROOT / 'tests')))
    peaks = [int(line.split()[1]) for line in output.splitlines() if line.startswith('peak')]
    assert len(peaks) == 4
    assert peaks[3] - peaks[1] < 40, peaks
