"""All that a new stack needs, from its templates, so that nobody starts from an empty file."""
