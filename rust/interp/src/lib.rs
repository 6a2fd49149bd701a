//! The reference interpreter of the tile IR.
