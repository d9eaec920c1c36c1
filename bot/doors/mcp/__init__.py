"""The tools, for coding agents: MCP on standard input and output, or over HTTP."""
