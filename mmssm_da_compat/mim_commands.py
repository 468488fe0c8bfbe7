"""Two faults in mim's commands.

It parses options itself, so since click 8.3 one that is left out is a sentinel and not None: ``--launcher`` then fails
without ``--port`` and ``--srun-args``. And ``mim train`` starts the training script twice, once just for its help.
"""

import subprocess
import types
from pathlib import Path
from typing import Any


def none_for_unset(module: Any) -> None:
    parse_args, unset = module.CustomCommand.parse_args, getattr(module.click.core, 'UNSET', None)

    def parse(command: Any, context: Any, args: list[str]) -> list[str]:
        rest = parse_args(command, context, args)
        context.params.update({name: None for name, value in context.params.items() if value is unset})
        return rest

    module.CustomCommand.parse_args = parse


def start_once(train: Any) -> None:
    def check_output(command: list[str]) -> bytes:
        """The help is only searched for '--gpus', so a script that never mentions that need not be asked."""
        return subprocess.check_output(command) if b'--gpus' in Path(command[1]).read_bytes() else b''

    train.subprocess = types.SimpleNamespace(**vars(subprocess) | {'check_output': check_output})
