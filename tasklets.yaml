# The repository's root is a working home. docs/reference/settings.md lists every key.
web: {port: 7656}
