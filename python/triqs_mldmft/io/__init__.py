"""Readers and writers of archives, text tables and stored objects."""
