"""What the bot says, in a form that no chat platform owns."""
