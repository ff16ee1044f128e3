"""Internal building blocks: checked fields, random streams, compiled loops, memory limits."""
