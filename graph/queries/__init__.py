"""All of the Cypher. A state change writes its events and tasks in the same query."""
