"""One module for each kind of cluster that a host can belong to."""
