"""The random walk through a guide that tests and benchmarks share."""


def walk(matcher, choose, steps=float("inf")):
    """Advances by `choose(allowed)` until the matcher has finished, `steps` are taken or the choice is None.

    Returns the tokens taken, EOS included. A dead end is a fault, and raises.
    """
    tokens = []
    while len(tokens) < steps and not matcher.is_finished:
        if not (allowed := matcher.allowed_tokens()):
            raise AssertionError(f"a dead end after the tokens {tokens}")
        if (token := choose(allowed)) is None:
            break
        matcher.advance(token)
        tokens.append(token)
    return tokens
