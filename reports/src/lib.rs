//! Statistics, the HDF5 results store, comparison and reports.
