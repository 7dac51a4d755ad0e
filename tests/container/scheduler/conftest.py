from tests.support.sandboxes import sandbox_of  # noqa: F401
