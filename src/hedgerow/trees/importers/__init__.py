"""Other libraries' models as `Nodes`. A library is needed only if its model is given."""


class UnsupportedModel(ValueError):
    """The model cannot be represented exactly. The message says why."""
