//! Clusters whose CAs and client certificates were made by openssl.
