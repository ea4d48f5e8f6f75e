//! The training simulator against closed forms and the engine, and the search against brute force.
