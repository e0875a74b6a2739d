"""Prints `gpupart demo` as an SVG, for the README. `make picture` runs it."""

import io

from click.testing import CliRunner
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from gpupart.cli import main

# rich's own template loads a font from the network.
_TEMPLATE = """\
<svg xml:space="preserve" viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>.{unique_id}-matrix, .{unique_id}-title {{ font: {char_height}px monospace; white-space: pre }}
{styles}</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""


def picture() -> str:
    shown = CliRunner().invoke(main, ["demo"], color=True, catch_exceptions=False).stdout
    console = Console(record=True, width=96, file=io.StringIO())
    console.print(Text.from_ansi(shown.rstrip()))
    return console.export_svg(title="gpupart demo", theme=MONOKAI, code_format=_TEMPLATE, unique_id="demo")


if __name__ == "__main__":
    print(picture(), end="")
