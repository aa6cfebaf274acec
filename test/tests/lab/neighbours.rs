//! A healthy cluster is served beside broken ones.
