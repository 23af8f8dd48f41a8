class SourceError(Exception):
    """A source could not be read. The message names the cause and holds no secret."""
