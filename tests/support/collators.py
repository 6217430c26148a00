"""Here, not in a test module, so that a spawned worker can import it."""


class ByKind:
    """Lets one worker serve several collators, since each spawned worker imports transformers anew."""

    def __init__(self, collators):
        self.collators = collators

    def __call__(self, job):
        kind, rows = job
        return self.collators[kind](rows)
