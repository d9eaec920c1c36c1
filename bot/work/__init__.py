"""The worker that runs the tasks held in the graph."""
