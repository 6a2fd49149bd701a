// XLA's entry points into tilecall.

#ifndef TILECALL_HANDLERS_H_
#define TILECALL_HANDLERS_H_

#include <cstddef>

namespace tilecall {

// Defined by the bridge, in ffi/xla/src/bridge.rs.
struct Role;

// The address of the `XLA_FFI_Handler` for a role, or zero if none is needed.
size_t HandlerAddress(Role role) noexcept;

// The threads in the pool of the live call frame at this address: 1 if it has none.
size_t CountThreads(size_t frame) noexcept;

// Has that pool call `run_task` on `task`. False if it never will.
bool Schedule(size_t frame, size_t task) noexcept;

}  // namespace tilecall

#endif  // TILECALL_HANDLERS_H_
