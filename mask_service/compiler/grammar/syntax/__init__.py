"""The two syntaxes, from a text to rules."""
