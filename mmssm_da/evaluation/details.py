"""Tables among a metric's results."""

from collections import OrderedDict


class Details(dict):
    """A result that is saved whole, but takes up no room in the log's one-line summary."""

    def __str__(self) -> str:
        return f'<{len(self)} rows>'

    def __reduce__(self) -> tuple:
        """Results end up in checkpoints, which may hold only plain data."""
        return OrderedDict, (), None, None, iter(self.items())
