"""What the console shows, as records. They only read."""
