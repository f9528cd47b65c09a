"""Running compiled code. Nothing here knows how it was compiled."""
