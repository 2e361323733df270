"""Template contexts for the joint Stan programs, and the packed program's data."""
