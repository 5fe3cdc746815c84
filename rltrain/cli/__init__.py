"""The command line: a file per command, and the only code that sees Hydra."""
