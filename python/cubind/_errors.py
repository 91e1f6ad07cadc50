"""The package's own exceptions. It also raises TimeoutError, PermissionError, TypeError and ValueError."""


class Error(Exception):
    """The base of this package's exceptions."""


class BadKeyError(Error, ValueError):
    """A key that is cut, damaged, of another version, from another host, or that this package cannot honour."""


class RevokedError(Error):
    """A key that its exporter no longer honours."""


class NoExporterError(Error):
    """A key whose exporter has ended, or does not answer as it should."""


class AbandonedError(Error):
    """A record of an event that cannot be trusted: its process has ended, or work before it has failed."""


class DriverError(Error):
    """A call that the NVIDIA driver refused, or a driver that is missing."""
