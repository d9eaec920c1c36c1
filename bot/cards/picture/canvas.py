"""A panel as wide as a phone. One unit is one pixel there."""

from dataclasses import dataclass, field
from typing import Literal
from xml.sax.saxutils import escape, quoteattr

from resvg_py import svg_to_bytes

from bot.cards.picture.lettering import FONTS, Face, drawable

WIDTH = 360
_ZOOM = 2.5

# The panel brings its own background, because a picture cannot know the reader's theme.
PANEL = "#171c26"
RAISED = "#232a38"
RULE = "#465063"
INK = "#f3f5f9"
MUTED = "#aab4c5"
RED = "#ff7b72"
GREEN = "#4fd6a0"
AMBER = "#ffc857"
BLUE = "#7cbcff"

SMALL = Face(12.5)
SMALL_BOLD = Face(12.5, bold=True)


@dataclass
class Canvas:
    """Later elements cover earlier ones."""

    elements: list[str] = field(default_factory=list)

    def shape(self, tag: str, **attributes: str | float) -> None:
        """An SVG element. `stroke_width` is written `stroke-width`."""
        self.elements.append(f"<{tag} {_written(attributes)}/>")

    def stroke(self, path: str, colour: str, width: float = 1.5, *, dashed: bool = False) -> None:
        dashes = "3 3.5" if dashed else "none"
        self.shape(
            "path", d=path, fill="none", stroke=colour, stroke_width=width, stroke_dasharray=dashes
        )

    def text(
        self,
        x: float,
        y: float,
        words: str,
        face: Face = SMALL,
        colour: str = MUTED,
        anchor: Literal["start", "middle", "end"] = "start",
    ) -> None:
        """One line whose capitals are centred on `y`."""
        attributes: dict[str, str | float] = {
            "x": x,
            "y": y + 0.36 * face.size,
            "font_size": face.size,
            "font_weight": "700" if face.bold else "400",
            "fill": colour,
            "text_anchor": anchor,
        }
        self.elements.append(f"<text {_written(attributes)}>{escape(drawable(words))}</text>")

    def svg(self, height: float) -> str:
        height = round(height)
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
            'font-family="Inter" stroke-linejoin="round">'
            f'<rect x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="10" '
            f'fill="{PANEL}" stroke="{RULE}"/>{"".join(self.elements)}</svg>'
        )


def rasterise(svg: str) -> bytes:
    """A PNG that is the same on every machine: no system font is used."""
    return svg_to_bytes(svg, zoom=_ZOOM, skip_system_fonts=True, font_dirs=[str(FONTS)])


def _written(attributes: dict[str, str | float]) -> str:
    return " ".join(
        f"{name.replace('_', '-')}={quoteattr(value if isinstance(value, str) else f'{value:.2f}')}"
        for name, value in attributes.items()
    )
