"""The ways in which a conversion declines."""


class Refusal(Exception):
    """The input or the request was refused. The message gives the cause and a way forward."""


class Unsupported(Exception):
    """One node cannot be converted exactly. The frontend gathers these into a Refusal."""


class BadRequest(Refusal):
    """The fault lies in an argument, such as a name that the graph lacks, not in the model."""
