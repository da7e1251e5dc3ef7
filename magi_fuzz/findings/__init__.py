"""A failure's way into the corpus, and what is done with saved cases. It runs in the parent process."""
