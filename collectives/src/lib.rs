//! Collective algorithms as checkable plans, over MPI and threads.
