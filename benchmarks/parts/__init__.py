"""One module per question. Its `measure(bench)` yields tables."""


class Skipped(Exception):
    """This machine cannot answer the question."""
