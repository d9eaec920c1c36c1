"""The FalkorDB server and the connection to it."""
