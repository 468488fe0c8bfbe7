"""Contact sheets: a grid of captioned images with boxes."""

import functools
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
    width, height = _SIDE + _GAP, _SIDE + _CAPTION + _GAP
    sheet = Image.new('RGB', (max(map(len, rows)) * width + _GAP, len(rows) * height + _GAP), 'white')
    for row, tiles in enumerate(rows):
        for column, tile in enumerate(tiles):
            sheet.paste(_draw(tile), (column * width + _GAP, row * height + _GAP))
    if not (encoding := Image.registered_extensions().get(path.suffix.lower())):
        raise ValueError(f'{path} should end in .jpg or .png.')
    content = io.BytesIO()
    sheet.save(content, encoding, quality=90)
    write_atomically(path, content.getvalue())


def draw_marks(picture: Image.Image, marks: Sequence[Mark]) -> None:
    """Lines and letters grow with the picture."""
    size = max(round(max(picture.size) / 70), 11)
    pen, font = ImageDraw.Draw(picture), _font(size)
    for (left, top, right, bottom), label, text in marks:
        colour = tuple(round(255 * channel) for channel in colormaps['tab10'](label % 10)[:3])
        pen.rectangle((left, top, max(right, left), max(bottom, top)), outline=colour, width=max(size // 7, 2))
        line = ' '.join(text.split())
        length = pen.textlength(line, font)
        corner = max(min(left, picture.width - length), 0), max(top - size - 3, 0)
        pen.rectangle((*corner, corner[0] + length, corner[1] + size + 3), fill=colour)
        pen.text(corner, line, 'white', font)


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_manager.findfont('DejaVu Sans'), size)


def _draw(tile: Tile) -> Image.Image:
    """The image is decoded as in training, so that the sheet shows what the model sees."""
    image = Image.fromarray(mmcv.imread(tile.path, channel_order='rgb'))
    scale = _SIDE / max(image.size)
    image = image.resize((math.ceil(image.width * scale), math.ceil(image.height * scale)))
    draw_marks(image, [mark._replace(box=[edge * scale for edge in mark.box]) for mark in tile.marks])
    canvas = Image.new('RGB', (_SIDE, _SIDE + _CAPTION), 'white')
    canvas.paste(image, (0, _CAPTION))
    ImageDraw.Draw(canvas).text((0, 3), tile.caption, 'black', _font(13))
    return canvas
