"""How facts get in: imports, webhooks, health checks and chat directories."""
