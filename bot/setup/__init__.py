"""Setting up: `init` writes the first settings, and `doctor` checks them."""
