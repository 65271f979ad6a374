"""The ways in which a conversion declines."""


class Refusal(Exception):
    """The input or the request was refused. The message gives the cause and a way forward."""

    def __init__(self, *message: object, causes: tuple[str, ...] = ()) -> None:
        super().__init__(*message)
        self.causes = causes  # short phrases that are the same for every model


class Unsupported(Exception):
    """One node cannot be converted exactly. The frontend gathers these into a Refusal."""


class BadRequest(Refusal):
    """The fault lies in an argument, such as a name that the graph lacks, not in the model."""
