"""Planning runs, running them through mim, and turning their records into tables."""
