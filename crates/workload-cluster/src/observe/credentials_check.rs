//! Asks a cluster whether it accepts a kubeconfig.
