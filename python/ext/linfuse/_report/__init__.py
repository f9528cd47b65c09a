"""What `explain` finds out about a compile, and the forms in which it shows that."""
