// XLA's entry points into tilecall.

#ifndef TILECALL_HANDLERS_H_
#define TILECALL_HANDLERS_H_

#include <cstddef>

namespace tilecall {

// Defined by the bridge, in ffi/xla/src/bridge.rs.
struct Role;

// The address of the `XLA_FFI_Handler` for a role, or zero if none is needed.
size_t HandlerAddress(Role role) noexcept;

}  // namespace tilecall

#endif  // TILECALL_HANDLERS_H_
