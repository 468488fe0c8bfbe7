"""Regenerate the CLIP embeddings that ship with the package: those of every class in ``configs/damamba``."""

from pathlib import Path

import numpy as np
from mmengine import Config

from mmssm_da.models.layers.text import SHIPPED, run_clip, wording


def main() -> None:
    configs = (Path(__file__).parents[1] / 'configs' / 'damamba').glob('*.py')
    names = {name for path in configs for name in Config.fromfile(path).model.classes}
    texts = sorted({' '} | {wording(name, template) for name in names for template in ('{}', 'A photo of {}')})
    np.savez_compressed(SHIPPED, texts=np.array(texts), vectors=run_clip(texts).numpy())
    print(f'{len(texts)} embeddings in {SHIPPED}')


if __name__ == '__main__':
    main()
