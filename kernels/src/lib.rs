//! CPU and CUDA kernels for training, behind one device trait.
