"""Events and results as terminal text, JSON and HTML."""
