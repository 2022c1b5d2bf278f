"""The commands' work done with other tools, under the commands' own names and options.

Each tool has a module, so that a peer's process imports no other. Worlds, prompts and tables are
made by evtype for both sides.
"""
