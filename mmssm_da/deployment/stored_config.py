"""Reads the config text in a checkpoint as data. mmengine would run it, and a checkpoint may come from anyone."""

import ast
import math
import re
from typing import Any

from mmengine.config import ConfigDict

# mmengine imports a dotted `type` that it does not know, and mmcv evaluates that of an NMS.
_PLAIN_NAME = re.compile(r'((mmcv|mmdet|mmengine|mmpretrain|mmssm_da|mmyolo)\.)?[\w/-]+')


def read_stored_config(text: str, names: tuple[str, ...]) -> ConfigDict:
    """Those of the top-level settings ``names`` that the text has."""
    settings = {}
    for statement in ast.parse(text).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if name in names:
                settings[name] = _evaluate(value)
    return ConfigDict(settings)


def _evaluate(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Name(id='dict'), args=arguments, keywords=keywords):
            return _checked(dict(*map(_evaluate, arguments), **{str(k.arg): _evaluate(k.value) for k in keywords}))
        case ast.Dict(keys=keys, values=values) if None not in keys:
            return _checked({_evaluate(k): _evaluate(v) for k, v in zip(keys, values, strict=True)})  # type: ignore[arg-type]
        case ast.List(elts=items):
            return list(map(_evaluate, items))
        case ast.Tuple(elts=items):
            return tuple(map(_evaluate, items))
        case ast.Name(id='inf'):
            return math.inf
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise ValueError(f'Its config holds code, where only plain data may be: {ast.unparse(node)[:80]}') from None


def _checked(mapping: dict) -> dict:
    for key in ('type', '_scope_', 'resize_type', 'transform'):
        if isinstance(name := mapping.get(key), str) and not _PLAIN_NAME.fullmatch(name):
            raise ValueError(f'Its config has {key}={name!r}, which is not the name of a registered class.')
    return mapping
