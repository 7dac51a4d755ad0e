"""Why a request was not served, in HTTP's terms."""

from starlette.exceptions import HTTPException

from tasklet_container import ContainerError, InvalidInput, NotFound, Unavailable

_STATUSES = ((NotFound, 404), (InvalidInput, 400), (Unavailable, 503), (ContainerError, 500))


def as_refusal(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    return HTTPException(next(status for kind, status in _STATUSES if isinstance(error, kind)), str(error))


def refusal_code(refusal: HTTPException) -> int:
    return Unavailable.code if refusal.status_code >= 500 else InvalidInput.code
