"""Plugins that are copied into the homes under measurement."""
