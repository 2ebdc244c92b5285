"""How a reading labels the matches inside a grammar. A capture's name follows WHOLE and END."""

WHOLE = "="
START = "<"
"""Around the outermost match of a left-recursive rule. Each END directly inside closes a capture that starts here."""
END = ">"
IGNORED = " "
"""Ignored text, which is no part of a capture that starts with it."""
