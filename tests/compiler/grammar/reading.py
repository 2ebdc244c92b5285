from compiler.texts import CLIENT
from gen_client.results.captures import capture_ranges
from gen_client.results.parts import PartReader
from gen_client.tokens.text import TokenText


def captured(guide, text):
    """The text of each capture, by name."""
    match = PartReader(guide, text).read(TokenText(CLIENT.vocabulary), 0, is_cut=False)
    return {name: [text[start:end] for start, end in found] for name, found in capture_ranges(match).items()}
