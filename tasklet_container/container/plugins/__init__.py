"""Profiles and plugins, kept in step with what is on disk."""
