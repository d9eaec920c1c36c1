"""The application: incidents, cards, commands, and the doors that lead to them."""
