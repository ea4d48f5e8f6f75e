//! `dmlbench reproduce`, with built-in claims and a user's own.
