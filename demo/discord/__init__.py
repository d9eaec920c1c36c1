"""Discord, played by simcord."""
