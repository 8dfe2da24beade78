"""The one exception that the shells turn into a line of text."""


class Fisheye3RError(Exception):
    """An expected failure. Its message is one line that names the cause and the choices."""


class OutOfMemoryError(Fisheye3RError):
    """A network pass does not fit on its device."""
