//! Cluster API's contract for a control-plane provider.
