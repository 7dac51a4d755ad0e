from tests.tools.kit import sandbox_of  # noqa: F401
