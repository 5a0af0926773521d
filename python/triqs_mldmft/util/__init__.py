"""Array types, thread limits, compilation and file storage."""
