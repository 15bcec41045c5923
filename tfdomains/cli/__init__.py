"""Flags and start-up for the command line."""
