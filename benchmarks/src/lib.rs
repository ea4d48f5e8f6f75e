//! Benchmark and reproducibility suite for distributed machine-learning training.
