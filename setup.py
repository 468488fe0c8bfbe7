"""Places what ``pyproject.toml`` cannot: the start-up hook, and the configs under ``mmssm_da/.mim``."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).parent


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel takes nothing from `build_lib`, but does take what lies in `install_lib`.
        wheel_root = Path(self.get_finalized_command('install').install_lib if self.editable_mode else self.build_lib)
        shutil.copy(ROOT / 'mmssm_da_compat.pth', wheel_root)
        mim = (ROOT if self.editable_mode else wheel_root) / 'mmssm_da' / '.mim'
        shutil.rmtree(mim, ignore_errors=True)
        mim.mkdir()
        shutil.copy(ROOT / 'model-index.yml', mim)
        if self.editable_mode:
            (mim / 'configs').symlink_to(Path('..', '..', 'configs'), target_is_directory=True)
        else:
            shutil.copytree(ROOT / 'configs', mim / 'configs', ignore=shutil.ignore_patterns('__pycache__'))


setup(cmdclass={'build_py': BuildWithHook})
