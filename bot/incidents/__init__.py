"""An incident's life: grouping, investigating, showing it in chat, and closing."""
