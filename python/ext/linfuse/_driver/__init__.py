"""From what a user hands over to an executable."""
