"""Internal: from a request for runs to a Dataset, by way of a store."""
