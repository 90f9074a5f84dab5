"""The commands, as Python functions. docs/commands.md describes their options."""
