//! A checking PTX emulator, for tests.
