"""mmengine's loops, made to read the config's ``data`` and ``target_domain``, so that each is set in one place."""

from typing import Any

from mmengine.config import Config
from mmengine.registry import LOOPS
from mmengine.runner import EpochBasedTrainLoop, Runner, TestLoop, ValLoop


def with_target_domain(config: Config, dataset: dict) -> dict:
    """The config of a ``DomainFolders``, completed with the ``data`` and ``target_domain`` of ``config``."""
    return {**dataset, **config.data, 'target': config.target_domain}


class _HoldOut:
    def __init__(self, runner: Runner, dataloader: dict, **options: Any) -> None:
        dataloader = {**dataloader, 'dataset': with_target_domain(runner.cfg, dataloader['dataset'])}
        super().__init__(runner, dataloader, **options)  # type: ignore[call-arg]


@LOOPS.register_module()
class HoldOutTrainLoop(_HoldOut, EpochBasedTrainLoop):
    """Trains on the source domains."""


@LOOPS.register_module()
class HoldOutValLoop(_HoldOut, ValLoop):
    """Validates on the source domains."""


@LOOPS.register_module()
class HoldOutTestLoop(_HoldOut, TestLoop):
    """Tests on the target domain."""
