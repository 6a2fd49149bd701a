// tilecall.h for C++17: objects free themselves, and errors are thrown. That header documents each
// function.

#ifndef TILECALL_HPP_
#define TILECALL_HPP_

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tilecall.h"

namespace tilecall {

class Error : public std::runtime_error {
 public:
  Error(int code, const char* message) : std::runtime_error(message), code_(code) {}

  // Such as TILECALL_COMPILE.
  int code() const noexcept { return code_; }

 private:
  int code_;
};

namespace detail {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

inline void Check(tilecall_error* raw) {
  Owned<tilecall_error> error(raw, tilecall_error_free);
  if (error) throw Error(tilecall_error_code(raw), tilecall_error_message(raw));
}

}  // namespace detail

inline void RegisterPjrt(const void* pjrt_api) { detail::Check(tilecall_register_pjrt(pjrt_api)); }

inline std::vector<const tilecall_handler*> Handlers() {
  std::vector<const tilecall_handler*> handlers;
  while (auto* handler = tilecall_handler_at(handlers.size())) handlers.push_back(handler);
  return handlers;
}

inline void LoadWinners(const std::string& path) {
  detail::Check(tilecall_load_winners(path.c_str()));
}

// The parts of a `stablehlo.custom_call`.
struct CustomCall {
  std::string target;
  std::vector<std::pair<std::string, std::string>> attributes;
  std::string backend_config;
  // Pairs of an operand and a result.
  std::vector<std::pair<size_t, size_t>> aliases;
  std::string module;

  static CustomCall Load(std::string_view json) {
    tilecall_custom_call* raw;
    detail::Check(tilecall_custom_call_load(json.data(), json.size(), &raw));
    return CustomCall(raw);
  }

 private:
  friend class Call;

  explicit CustomCall(tilecall_custom_call* raw) {
    detail::Owned<tilecall_custom_call> owned(raw, tilecall_custom_call_free);
    target = tilecall_custom_call_target(raw);
    backend_config = tilecall_custom_call_backend_config(raw);
    module = tilecall_custom_call_module(raw);
    const char *name, *value;
    while (tilecall_custom_call_attribute(raw, attributes.size(), &name, &value)) {
      attributes.emplace_back(name, value);
    }
    size_t operand, result;
    while (tilecall_custom_call_alias(raw, aliases.size(), &operand, &result)) {
      aliases.emplace_back(operand, result);
    }
  }
};

class Call {
  using Text = const std::string&;
  using Dims = const std::vector<int64_t>&;

 public:
  static Call FromSource(std::string_view source, Text kernel) {
    tilecall_call* raw;
    detail::Check(tilecall_call_from_source(source.data(), source.size(), kernel.c_str(), &raw));
    return Call(raw);
  }

  static Call FromFile(Text path, Text kernel) {
    tilecall_call* raw;
    detail::Check(tilecall_call_from_file(path.c_str(), kernel.c_str(), &raw));
    return Call(raw);
  }

  Call(const Call& other) : Call(other.Copy()) {}
  Call(Call&&) = default;
  Call& operator=(Call other) noexcept {
    call_ = std::move(other.call_);
    return *this;
  }

  Call& Input(Text name, Text dtype, Dims dims) {
    return Do(tilecall_call_input, name, dtype.c_str(), dims.data(), dims.size());
  }
  Call& Output(Text name, Text dtype, Dims dims) {
    return Do(tilecall_call_output, name, dtype.c_str(), dims.data(), dims.size());
  }
  Call& InPlace(Text name, Text dtype, Dims dims) {
    return Do(tilecall_call_in_place, name, dtype.c_str(), dims.data(), dims.size());
  }
  Call& Zeroed(Text name) { return Do(tilecall_call_zeroed, name); }
  Call& Descriptor(Text name, Text block, Text padding = "zero") {
    return Do(tilecall_call_descriptor, name, block.c_str(), padding.c_str());
  }
  Call& SetInt(Text name, int64_t value) { return Do(tilecall_call_set_int, name, value); }
  Call& SetFloat(Text name, double value) { return Do(tilecall_call_set_float, name, value); }
  Call& Set(Text name, Text expression) { return Do(tilecall_call_set, name, expression.c_str()); }
  Call& Heuristic(Text name, Text expression) {
    return Do(tilecall_call_heuristic, name, expression.c_str());
  }
  Call& Grid(Text expression) { return Do(tilecall_call_grid, expression); }
  Call& AddConfig(Text values) { return Do(tilecall_call_add_config, values); }

  CustomCall Resolve() const {
    tilecall_custom_call* raw;
    detail::Check(tilecall_call_resolve(call_.get(), &raw));
    return CustomCall(raw);
  }

 private:
  explicit Call(tilecall_call* raw) : call_(raw, tilecall_call_free) {}

  tilecall_call* Copy() const {
    tilecall_call* raw;
    detail::Check(tilecall_call_copy(call_.get(), &raw));
    return raw;
  }

  template <class Function, class... More>
  Call& Do(Function function, Text text, More... more) {
    detail::Check(function(call_.get(), text.c_str(), more...));
    return *this;
  }

  detail::Owned<tilecall_call> call_;
};

}  // namespace tilecall

#endif  // TILECALL_HPP_
