"""Typed, validated sections of the config."""
