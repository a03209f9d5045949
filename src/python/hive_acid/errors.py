"""What can go wrong, sorted by what the caller should do."""


class Error(Exception):
    """The base of the others. By itself: the file system or the Metastore refused or failed."""

    location: str | None = None
    """The file or the directory that it is about."""


class InvalidInputError(Error):
    """A name, a value, a type or a setting is wrong."""


class NotFoundError(Error):
    """A table, a database, a file or some history is not there."""


class AlreadyExistsError(Error):
    """The name is taken."""


class UnsupportedError(Error):
    """This layout, type or server is not handled."""


class ConflictError(Error):
    """Another transaction came first, or held a lock for too long. Nothing was changed, so try again."""


class UnavailableError(Error):
    """The Metastore does not answer. Nothing was committed."""


class OutcomeUnknownError(Error):
    """A commit was sent and may have happened. Do not repeat the work without looking."""


class DamagedError(Error):
    """The file at `location` needs repair."""
