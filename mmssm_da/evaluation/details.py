"""Tables among a metric's results."""


class Details(dict):
    """A result that is saved whole, but takes up no room in the log's one-line summary."""

    def __str__(self) -> str:
        return f'<{len(self)} rows>'
