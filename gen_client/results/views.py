"""Shows a generation's tokens, coloured by probability, with the forced and the overruled ones marked."""

import html
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from rich.text import Text


class TokenView(NamedTuple):
    text: str
    probability: float
    is_forced: bool
    wanted: str | None = None
    """The model's favourite, if the masks refused it."""
    allowed_probability: float = 1


class _Shade(NamedTuple):
    least: float
    label: str
    terminal: str
    css: str
    """Translucent, so that a notebook's own text colour reads on it in a light theme and a dark one."""


_SHADES = [
    _Shade(0.9, "p ≥ 0.9", "green", "#2ea04340"),
    _Shade(0.5, "p ≥ 0.5", "cyan", "#1f9cd640"),
    _Shade(0.1, "p ≥ 0.1", "yellow", "#e3b34166"),
    _Shade(0.0, "less", "red", "#f8514966"),
]
_TOKEN = "border-radius:3px;margin-right:1px;padding:1px 0"
_FORCED = "text-decoration:underline dotted;text-underline-offset:4px"
_OVERRULED = "box-shadow:0 0 0 1.5px #d1242f"
_WANTED = "color:#e5484d;font-size:80%;vertical-align:super;margin:0 3px"


def _shade(probability: float) -> _Shade:
    return next(shade for shade in _SHADES if not probability < shade.least)


def _visible(text: str) -> str:
    """Keeps a model's control characters away from the terminal, and shows its line breaks."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def as_html(tokens: Sequence[TokenView], finish_reason: str) -> str:
    def span(style: str, text: str, title: str = "") -> str:
        titled = f' title="{html.escape(title)}"' if title else ""
        # A notebook would typeset the text between two dollar signs, unless each is in an element of its own.
        return f'<span style="{style}"{titled}>{html.escape(text).replace("$", "<span>$</span>")}</span>'

    shown = []
    for token in tokens:
        styles = [_TOKEN, f"background:{_shade(token.probability).css}", *[_FORCED] * token.is_forced]
        title = f"p = {token.probability:.3g}" + ", forced" * token.is_forced
        if token.wanted is not None:
            styles.append(_OVERRULED)
            title += f"; the model wanted {token.wanted!r}, and gave the allowed tokens {token.allowed_probability:.3g}"
            shown.append(span(_WANTED, _visible(token.wanted), title))
        shown.append(span(";".join(styles), _visible(token.text), title) + "<br>" * ("\n" in token.text))
    legend = [span(f"{_TOKEN};background:{shade.css}", f" {shade.label} ") for shade in _SHADES]
    legend += [span(_FORCED, "forced"), span(_WANTED, "wanted") + span(f"{_TOKEN};{_OVERRULED}", "overruled")]
    return (
        '<div style="font-family:monospace;white-space:pre-wrap;line-height:2">'
        f'<div>{"".join(shown)}</div><div style="font-size:85%;margin-top:6px">{"  ".join(legend)}'
        f"  {len(tokens)} tokens, {html.escape(finish_reason)}</div></div>"
    )


def as_terminal_text(tokens: Sequence[TokenView], has_colour: bool) -> "Text":
    """Where there is no colour, each token is followed by its probability. A line for each overruled step follows."""
    from rich.text import Text

    shown, notes = Text(), []
    for index, token in enumerate(tokens):
        label = f"«{_visible(token.text)}»" if token.is_forced else f"[{_visible(token.text)}]"
        if token.wanted is not None:
            shown.append("!", "bold red")
            wanted, allowed = _visible(token.wanted), token.allowed_probability
            notes.append(f"! token {index}, {label}: the model wanted [{wanted}]; the allowed tokens had {allowed:.2g}")
        shown.append(label, _shade(token.probability).terminal)
        if not has_colour:
            shown.append(f"{token.probability:.2f} ")
    shades = [Text(shade.label, shade.terminal) for shade in _SHADES] * has_colour
    legend = Text("  ").join([Text("[chosen]  «forced»  !overruled"), *shades])
    return Text("\n").join([shown, *map(Text, notes), legend])
