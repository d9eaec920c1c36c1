"""The graph tools: each declared once, and offered to Claude, MCP, the CLI and HTTP."""
