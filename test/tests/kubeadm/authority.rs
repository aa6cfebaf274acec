//! A corporate CA on kubeadm nodes.
