"""What the bot keeps of past incidents: postmortems, recall and retention."""
