import os

import pytest
import torch

if not torch.cuda.is_available():  # Triton reads this when it is first imported.
    os.environ['TRITON_INTERPRET'] = '1'

from hypothesis import settings
from mmengine.logging import MessageHub
from mmengine.registry import DefaultScope

import mmssm_da.registry  # noqa: F401

settings.register_profile('seeded', derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile('seeded')


@pytest.fixture(scope='session', autouse=True)
def _isolated(tmp_path_factory):
    """Keep out of the user's cache, and share the cores when tests run side by side."""
    os.environ['MMSSM_DA_CACHE'] = str(tmp_path_factory.mktemp('cache'))
    if 'PYTEST_XDIST_WORKER' in os.environ:
        os.environ['OMP_NUM_THREADS'] = '1'
        torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.manual_seed(0)
    MessageHub.get_current_instance().update_info('iter', 0)
    with DefaultScope.overwrite_default_scope('mmdet'):
        yield
