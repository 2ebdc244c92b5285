"""The plug-ins against the makers' own classes, with no server or weights. Each file runs in its server's Python."""
