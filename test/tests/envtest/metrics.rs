//! Who may read the metrics.
