//! The simulated transport, cluster files, `calibrate` and `plan`.
