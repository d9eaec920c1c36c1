"""A web page on the Slack stand-in: what the bot sent, and the means to answer it."""
