//! Triton-language source to tile IR.
