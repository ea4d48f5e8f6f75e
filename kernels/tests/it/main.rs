//! Tests of the kernels through the public interface.

mod cpu;
mod reference;
mod special_values;
