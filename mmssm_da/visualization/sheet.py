"""Contact sheets: a grid of captioned images with boxes."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import mmcv
from matplotlib import colormaps, font_manager
from PIL import Image, ImageDraw, ImageFont

from mmssm_da.datasets.cache import write_atomically

_SIDE, _CAPTION, _GAP = 288, 22, 6


class Mark(NamedTuple):
    box: Sequence[float]  # xyxy in the pixels of the file
    label: int  # chooses the colour
    text: str


class Tile(NamedTuple):
    path: str
    caption: str
    marks: Sequence[Mark] = ()


def save_sheet(rows: Sequence[Sequence[Tile]], path: Path) -> None:
    font = ImageFont.truetype(font_manager.findfont('DejaVu Sans'), 13)
    width, height = _SIDE + _GAP, _SIDE + _CAPTION + _GAP
    sheet = Image.new('RGB', (max(map(len, rows)) * width + _GAP, len(rows) * height + _GAP), 'white')
    for row, tiles in enumerate(rows):
        for column, tile in enumerate(tiles):
            sheet.paste(_draw(tile, font), (column * width + _GAP, row * height + _GAP))
    if not (encoding := Image.registered_extensions().get(path.suffix.lower())):
        raise ValueError(f'{path} should end in .jpg or .png.')
    content = io.BytesIO()
    sheet.save(content, encoding, quality=90)
    write_atomically(path, content.getvalue())


def _draw(tile: Tile, font: ImageFont.FreeTypeFont) -> Image.Image:
    """The image is decoded as in training, so that the sheet shows what the model sees."""
    image = Image.fromarray(mmcv.imread(tile.path, channel_order='rgb'))
    scale = _SIDE / max(image.size)
    canvas = Image.new('RGB', (_SIDE, _SIDE + _CAPTION), 'white')
    canvas.paste(image.resize((math.ceil(image.width * scale), math.ceil(image.height * scale))), (0, _CAPTION))
    pen = ImageDraw.Draw(canvas)
    pen.text((0, 3), tile.caption, 'black', font)
    for box, label, text in tile.marks:
        left, top, right, bottom = (edge * scale + _CAPTION * (axis % 2) for axis, edge in enumerate(box))
        colour = tuple(round(255 * channel) for channel in colormaps['tab10'](label % 10)[:3])
        pen.rectangle((left, top, right, bottom), outline=colour, width=2)
        corner = min(left, _SIDE - pen.textlength(text, font)), max(top - 15, _CAPTION)
        pen.rectangle((*corner, corner[0] + pen.textlength(text, font), corner[1] + 15), fill=colour)
        pen.text(corner, text, 'white', font)
    return canvas
