"""What users call. The only layer that sees TRIQS objects."""
