"""Work-groups and work-items."""
