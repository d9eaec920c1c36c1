"""Pictures for cards, drawn as SVG and sent as PNG."""
