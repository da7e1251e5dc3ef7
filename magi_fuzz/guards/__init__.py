"""Which of a pass's conditions the search can show to be needed, by forcing each off in turn."""
