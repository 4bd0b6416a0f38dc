class UserError(Exception):
    """A fault in the input, the options or the setup. The message names the cause and the next step."""


class MismatchError(Exception):
    """`verify` found scores that differ by more than their precision explains."""
