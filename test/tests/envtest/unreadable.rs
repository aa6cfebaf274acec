//! Objects that cannot be parsed affect only their own cluster.
