"""The fitted classifier, which never changes, and how one is fitted."""
