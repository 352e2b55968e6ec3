"""The ways in which a request fails, told apart by what they say about its effect."""

import re
from http import HTTPStatus

import msgspec

from scheduler.model.text import printable

# Admission comes before storage, whichever status it ends with.
_BY_ADMISSION = re.compile(
    r'Internal error occurred: failed calling webhook "'
    r'|admission webhook "[^"]*" denied the request'
)
_NO_DRY_RUN = re.compile(r'admission webhook "[^"]*" does not support dry run')


class ApiError(Exception):
    """A failed request. Its text is one printable line."""

    def __init__(
        self, message: str, *, status: int = 0, reason: str = "", retry_after: float = 0.0
    ) -> None:
        super().__init__(printable(message))
        #: The HTTP status, or 0 when there was no reply.
        self.status = status
        #: Kubernetes' word for it. Empty when something before the API server replied.
        self.reason = reason
        #: Seconds that the server asked to be left alone.
        self.retry_after = retry_after

    @property
    def transient(self) -> bool:
        """Whether the same request may succeed later with nobody's help."""
        return not self.outgrew_etcd

    @property
    def outgrew_etcd(self) -> bool:
        """Whether the object would be too large to store. Its owner can pad it to just fit."""
        return "request is too large" in str(self) or "message larger than max" in str(self)


class NotSentError(ApiError):
    """The request never left, so it had no effect."""


class TlsError(NotSentError):
    """The server is not the one that the credentials trust, or does not speak TLS."""


class RejectedError(ApiError):
    """The server said no, so the request had no effect."""

    @property
    def transient(self) -> bool:
        passing = HTTPStatus.UNAUTHORIZED, HTTPStatus.TOO_MANY_REQUESTS
        failed = self.status >= HTTPStatus.INTERNAL_SERVER_ERROR
        return self.status in passing or (failed and not self.outgrew_etcd)

    @property
    def refuses_dry_runs(self) -> bool:
        """Whether a webhook with side effects would not judge a dry run, which says nothing."""
        return _NO_DRY_RUN.fullmatch(str(self)) is not None


class UnclearError(ApiError):
    """The request may have taken effect, or may yet."""


class TooLargeError(ApiError):
    """The reply has more bytes than its reader will take."""


class _StatusDetails(msgspec.Struct, rename="camel"):
    """The `details` of a Status."""

    retry_after_seconds: int = 0


class _ApiStatus(msgspec.Struct):
    """The Status object with which the API server reports an error."""

    code: int = 0
    reason: str = ""
    message: str = ""
    details: _StatusDetails | None = None


# A broken gateway must not be able to park a watch or a binding for hours.
_LONGEST_RETRY_AFTER = 60


def error_from(body: bytes | msgspec.Raw, status: int = 0, retry_after: str = "") -> ApiError:
    """Return the error that a reply reports. With no `status`, as in a watch, the body's counts."""
    try:
        reply = msgspec.json.decode(body, type=_ApiStatus)
    except ValueError:
        reply = _ApiStatus()
    status = status or reply.code
    text = " ".join(bytes(body)[:200].decode(errors="replace").split())
    seconds = reply.details.retry_after_seconds if reply.details else 0
    if retry_after.isdecimal():
        seconds = int(retry_after)

    # A 5xx is no proof of failure: etcd may commit a write after the API server gave up on it.
    certain = 300 <= status < 500 and status != HTTPStatus.REQUEST_TIMEOUT
    certain |= _BY_ADMISSION.match(reply.message) is not None
    return (RejectedError if certain else UnclearError)(
        reply.message or f"HTTP {status} {text}".rstrip(),
        status=status,
        reason=reply.reason,
        retry_after=min(seconds, _LONGEST_RETRY_AFTER),
    )
