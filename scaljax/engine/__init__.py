"""Internal: the compiled blocks of steps, and the host loop that calls them."""
