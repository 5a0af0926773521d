"""Our solver in the place of CTHYB's, for scripts and frameworks that are not edited."""
