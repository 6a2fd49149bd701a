//! Call descriptions, the kernel cache, the tuner and launches.
