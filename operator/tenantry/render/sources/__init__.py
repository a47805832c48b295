"""Where templates come from: each source is pinned to a digest, and opened as a folder."""
