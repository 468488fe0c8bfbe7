"""mmengine's distributed training assumes a GPU: it picks NCCL, sets a CUDA device and keeps SyncBatchNorm."""

import functools
from typing import Any


def use_gloo(utils: Any) -> None:
    from mmengine.device import get_device

    def initialise(backend: str, init_backend: str = 'torch', **kwargs: Any) -> None:
        utils.torch_dist.init_process_group('gloo', **kwargs)

    if get_device() == 'cpu':
        utils._init_dist_pytorch = initialise


def wrap_on_cpu(distributed: Any) -> None:
    wrapper = distributed.MMDistributedDataParallel
    initialise = wrapper.__init__

    @functools.wraps(initialise)
    def __init__(self: Any, module: Any, *args: Any, **kwargs: Any) -> None:
        from mmengine.model import revert_sync_batchnorm

        if all(parameter.is_cpu for parameter in module.parameters()):
            module, kwargs['device_ids'] = revert_sync_batchnorm(module), None
        initialise(self, module, *args, **kwargs)

    wrapper.__init__ = __init__
