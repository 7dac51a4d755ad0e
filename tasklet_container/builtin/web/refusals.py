"""Why a request was not served, in HTTP's terms."""

from starlette.exceptions import HTTPException

from tasklet_container import BadToken, ContainerError, InvalidInput, NotAllowed, NotFound, Unavailable

_STATUSES = (
    (BadToken, 401),
    (NotAllowed, 403),
    (NotFound, 404),
    (InvalidInput, 400),
    (Unavailable, 503),
    (ContainerError, 500),
)


def as_refusal(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    status = next(status for kind, status in _STATUSES if isinstance(error, kind))
    return HTTPException(status, str(error), {"WWW-Authenticate": "Bearer"} if status == 401 else None)


def refusal_code(refusal: HTTPException) -> int:
    return Unavailable.code if refusal.status_code >= 500 else InvalidInput.code
