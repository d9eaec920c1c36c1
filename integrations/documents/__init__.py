"""Reading the documents that a company keeps as Markdown."""
