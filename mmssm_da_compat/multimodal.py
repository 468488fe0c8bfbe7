"""mmpretrain's multimodal models subclass classes that transformers 5 has removed, which breaks all its models."""

from typing import Any


def repair(dependency: Any) -> None:
    if dependency.satisfy_requirement('transformers>=5'):
        dependency.WITH_MULTIMODAL = False
