"""What people can ask for from chat. Every chat door calls these."""
