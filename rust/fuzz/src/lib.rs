//! Differential fuzzing of the compiler.
