// tilecall.h for C++17: objects free themselves, and errors are thrown. That header documents each
// function.

#ifndef TILECALL_HPP_
#define TILECALL_HPP_

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "tilecall.h"

namespace tilecall {

class Error : public std::runtime_error {
 public:
  Error(int code, const char* message) : std::runtime_error(message), code_(code) {}

  // The C API's error code, such as TILECALL_COMPILE.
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

// What `at` gives for 0, 1 and so on, up to the first null.
template <class Item, class Object, class Pointer>
std::vector<Item> List(Pointer (*at)(const Object*, size_t), const Object* object) {
  std::vector<Item> items;
  while (Pointer item = at(object, items.size())) items.push_back(item);
  return items;
}

// A parameter that takes a braced list, an array or a vector.
template <class T>
struct Span {
  const T* data = nullptr;
  size_t size = 0;

  Span() = default;
  Span(const std::initializer_list<T>& items) : data(std::data(items)), size(items.size()) {}
  Span(const std::vector<T>& items) : data(items.data()), size(items.size()) {}
  template <size_t Size>
  Span(const T (&items)[Size]) : data(items), size(Size) {}
};

}  // namespace detail

inline void SetLog(void (*log)(int level, const char* message, void* data), void* data = nullptr) {
  tilecall_set_log(log, data);
}

inline void SetCache(const std::string& folder, uint64_t bytes) {
  detail::Check(tilecall_set_cache(folder.c_str(), bytes));
}

inline void SetLibdevice(const std::string& path) {
  detail::Check(tilecall_set_libdevice(path.c_str()));
}

inline void RegisterPjrt(const void* pjrt_api) { detail::Check(tilecall_register_pjrt(pjrt_api)); }

inline std::vector<const tilecall_handler*> Handlers() {
  std::vector<const tilecall_handler*> handlers;
  while (auto* handler = tilecall_handler_at(handlers.size())) handlers.push_back(handler);
  return handlers;
}

inline void LoadWinners(const std::string& path) {
  detail::Check(tilecall_load_winners(path.c_str()));
}

inline void SaveWinners(const std::string& path) {
  detail::Check(tilecall_save_winners(path.c_str()));
}

// Where a launch runs.
struct Device {
  int platform;
  void* stream;

  static Device Host() { return {TILECALL_HOST, nullptr}; }
  static Device Cuda(void* stream) { return {TILECALL_CUDA, stream}; }
};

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

  std::string Json() const {
    const char* json = tilecall_custom_call_json(call_.get());
    if (!json) throw Error(TILECALL_INVALID, "a call with dynamic lengths cannot be saved");
    return json;
  }

  // The arrays live as long as the call, or any copy of it.
  std::vector<const tilecall_array*> Operands() const {
    return detail::List<const tilecall_array*>(tilecall_custom_call_operand, call_.get());
  }
  std::vector<const tilecall_array*> Results() const {
    return detail::List<const tilecall_array*>(tilecall_custom_call_result, call_.get());
  }

  void Compile(Device on) const {
    detail::Check(tilecall_custom_call_compile(call_.get(), on.platform, on.stream));
  }

  void Launch(Device on, const std::vector<void*>& buffers) const {
    detail::Check(tilecall_custom_call_launch(call_.get(), on.platform, on.stream, buffers.data(),
                                              buffers.size()));
  }

  CustomCall Tune(Device on, const std::vector<void*>& buffers) const {
    tilecall_custom_call* raw;
    detail::Check(tilecall_custom_call_tune(call_.get(), on.platform, on.stream, buffers.data(),
                                            buffers.size(), &raw));
    return CustomCall(raw);
  }

 private:
  friend class Call;
  friend struct Bundle;

  explicit CustomCall(tilecall_custom_call* raw) : call_(raw, tilecall_custom_call_free) {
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

  std::shared_ptr<const tilecall_custom_call> call_;
};

// The arguments of a prepared kernel's launch. They borrow their names, and copy the rest.
class Buffer {
  using Sizes = detail::Span<size_t>;

 public:
  static constexpr size_t kMostAxes = 8;

  Buffer(const char* array, const void* start, size_t size)
      : buffer_{array, const_cast<void*>(start), size, 0, nullptr, nullptr, 0} {}

  Buffer& Offset(size_t elements) { return buffer_.offset = elements, *this; }

  // Without strides it is dense.
  Buffer& View(Sizes lengths) {
    if (lengths.size > kMostAxes) throw Error(TILECALL_INVALID, "a view has at most 8 axes");
    std::copy_n(lengths.data, lengths.size, lengths_);
    buffer_.rank = lengths.size, is_strided_ = false;
    return *this;
  }
  Buffer& View(Sizes lengths, Sizes strides) {
    if (strides.size != lengths.size) {
      throw Error(TILECALL_INVALID, "a view needs one stride for each length");
    }
    View(lengths).is_strided_ = true;
    std::copy_n(strides.data, strides.size, strides_);
    return *this;
  }

  // The result points into this object.
  tilecall_buffer get() const {
    tilecall_buffer buffer = buffer_;
    if (buffer.rank) buffer.dims = lengths_, buffer.strides = is_strided_ ? strides_ : nullptr;
    return buffer;
  }

 private:
  tilecall_buffer buffer_;
  size_t lengths_[kMostAxes] = {}, strides_[kMostAxes] = {};
  bool is_strided_ = false;
};

struct Number : tilecall_number {
  // Only a built-in number is taken: a class such as `__half` does not say whether it is an integer.
  template <class T, std::enable_if_t<std::is_arithmetic_v<T> || std::is_enum_v<T>, int> = 0>
  Number(const char* parameter, T value) : tilecall_number{parameter, TILECALL_FLOAT, 0, 0} {
    if constexpr (std::is_enum_v<T>) {
      *this = Number(parameter, static_cast<std::underlying_type_t<T>>(value));
    } else if constexpr (std::is_floating_point_v<T>) {
      real = value;
    } else {
      kind = std::is_signed_v<T> ? TILECALL_SIGNED : TILECALL_UNSIGNED;
      integer = static_cast<int64_t>(value);
    }
  }
};

class Prepared {
  using Buffers = detail::Span<Buffer>;
  using Numbers = detail::Span<Number>;
  using Grid = detail::Span<size_t>;

 public:
  void Launch(Device on, Buffers buffers, Numbers numbers = {}, Grid grid = {}) const {
    Do(tilecall_prepared_launch, on, buffers, numbers, grid);
  }
  void Tune(Device on, Buffers buffers, Numbers numbers = {}, Grid grid = {}) const {
    Do(tilecall_prepared_tune, on, buffers, numbers, grid);
  }
  void Compile(Device on, Buffers buffers, Numbers numbers = {}, Grid grid = {}) const {
    Do(tilecall_prepared_compile, on, buffers, numbers, grid);
  }

  const tilecall_prepared* get() const { return prepared_.get(); }

 private:
  friend class Call;

  explicit Prepared(tilecall_prepared* raw) : prepared_(raw, tilecall_prepared_free) {}

  template <class Function>
  void Do(Function function, Device on, Buffers buffers, Numbers numbers, Grid grid) const {
    static_assert(sizeof(Number) == sizeof(tilecall_number));
    // Most launches need no allocation.
    tilecall_buffer few[16];
    std::vector<tilecall_buffer> many(buffers.size > std::size(few) ? buffers.size : 0);
    tilecall_buffer* raw = many.empty() ? few : many.data();
    for (size_t at = 0; at < buffers.size; ++at) raw[at] = buffers.data[at].get();
    tilecall_launch launch{on.platform,  on.stream,    raw,       buffers.size,
                           numbers.data, numbers.size, {1, 1, 1}, grid.size};
    std::copy_n(grid.data, std::min<size_t>(grid.size, 3), launch.grid);
    detail::Check(function(prepared_.get(), &launch));
  }

  std::shared_ptr<const tilecall_prepared> prepared_;
};

class Definitions {
  using Text = const std::string&;

 public:
  Definitions() : definitions_(New(), tilecall_definitions_free) {}

  Definitions& Name(Text name, Text expression) {
    return Do(tilecall_definitions_name, name.c_str(), expression.c_str());
  }
  Definitions& Module(Text name, Text path) {
    return Do(tilecall_definitions_module, name.c_str(), path.c_str());
  }
  Definitions& Variable(Text name, Text value) {
    return Do(tilecall_definitions_variable, name.c_str(), value.c_str());
  }
  Definitions& Target(Text target) { return Do(tilecall_definitions_target, target.c_str()); }

  const tilecall_definitions* get() const { return definitions_.get(); }

 private:
  static tilecall_definitions* New() {
    tilecall_definitions* raw;
    detail::Check(tilecall_definitions_new(&raw));
    return raw;
  }

  template <class Function, class... Texts>
  Definitions& Do(Function function, Texts... texts) {
    detail::Check(function(definitions_.get(), texts...));
    return *this;
  }

  detail::Owned<tilecall_definitions> definitions_;
};

// The calls of a bundle, whose code serves the process from the moment that it is loaded.
struct Bundle {
  // Each with its name.
  std::vector<std::pair<std::string, CustomCall>> calls;

  static Bundle Load(std::string_view bytes) {
    tilecall_bundle* raw;
    detail::Check(tilecall_bundle_load(bytes.data(), bytes.size(), &raw));
    return Bundle(raw);
  }

  static Bundle Open(const std::string& path) {
    tilecall_bundle* raw;
    detail::Check(tilecall_bundle_open(path.c_str(), &raw));
    return Bundle(raw);
  }

 private:
  explicit Bundle(tilecall_bundle* raw) {
    detail::Owned<tilecall_bundle> owned(raw, tilecall_bundle_free);
    while (const char* name = tilecall_bundle_call_name(raw, calls.size())) {
      tilecall_custom_call* call;
      detail::Check(tilecall_bundle_call(raw, calls.size(), &call));
      calls.emplace_back(name, CustomCall(call));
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

  static Call FromSource(std::string_view source, Text kernel, const Definitions& definitions) {
    tilecall_call* raw;
    detail::Check(tilecall_call_from_source_with(source.data(), source.size(), kernel.c_str(),
                                                 definitions.get(), &raw));
    return Call(raw);
  }

  static Call FromFile(Text path, Text kernel, const Definitions& definitions) {
    tilecall_call* raw;
    detail::Check(
        tilecall_call_from_file_with(path.c_str(), kernel.c_str(), definitions.get(), &raw));
    return Call(raw);
  }

  Call(const Call& other) : Call(other.Copy()) {}
  Call(Call&&) = default;
  Call& operator=(Call other) noexcept {
    call_ = std::move(other.call_);
    return *this;
  }

  // The parameters live as long as the call.
  std::vector<const tilecall_parameter*> Parameters() const {
    return detail::List<const tilecall_parameter*, tilecall_call>(tilecall_call_parameter,
                                                                  call_.get());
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
  Call& Array(Text name, int role, Text dtype) {
    return Do(tilecall_call_array, name, role, dtype.c_str(), nullptr);
  }
  Call& Array(Text name, int role, Text dtype, Text shape) {
    return Do(tilecall_call_array, name, role, dtype.c_str(), shape.c_str());
  }
  Call& Zeroed(Text name) { return Do(tilecall_call_zeroed, name); }
  Call& Descriptor(Text name, Text block, Text padding = "zero") {
    return Do(tilecall_call_descriptor, name, block.c_str(), padding.c_str());
  }
  Call& SetInt(Text name, int64_t value) { return Do(tilecall_call_set_int, name, value); }
  Call& SetFloat(Text name, double value) { return Do(tilecall_call_set_float, name, value); }
  Call& Set(Text name, Text expression) { return Do(tilecall_call_set, name, expression.c_str()); }
  Call& SetTyped(Text name, Text dtype, const void* value) {
    return Do(tilecall_call_set_typed, name, dtype.c_str(), value);
  }
  Call& Scalar(Text name, Text dtype) { return Do(tilecall_call_scalar, name, dtype.c_str()); }
  Call& Unspecialized(Text name) { return Do(tilecall_call_unspecialized, name); }
  Call& Heuristic(Text name, Text expression) {
    return Do(tilecall_call_heuristic, name, expression.c_str());
  }
  Call& Grid(Text expression) { return Do(tilecall_call_grid, expression); }
  Call& AddConfig(Text values) { return Do(tilecall_call_add_config, values); }
  Call& TuningKey(Text names) { return Do(tilecall_call_tuning_key, names); }
  Call& Bucket(Text name, size_t (*bucket)(size_t, void*), void* data = nullptr) {
    return Do(tilecall_call_bucket, name, bucket, data);
  }

  Prepared Prepare() const {
    tilecall_prepared* raw;
    detail::Check(tilecall_call_prepare(call_.get(), &raw));
    return Prepared(raw);
  }

  CustomCall Resolve() const {
    tilecall_custom_call* raw;
    detail::Check(tilecall_call_resolve(call_.get(), &raw));
    return CustomCall(raw);
  }

 private:
  friend class Source;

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

class Source {
 public:
  static Source Parse(std::string_view source, const Definitions& definitions = {}) {
    tilecall_source* raw;
    detail::Check(tilecall_source_parse(source.data(), source.size(), definitions.get(), &raw));
    return Source(raw);
  }

  static Source Open(const std::string& path, const Definitions& definitions = {}) {
    tilecall_source* raw;
    detail::Check(tilecall_source_open(path.c_str(), definitions.get(), &raw));
    return Source(raw);
  }

  std::vector<std::string> Kernels() const {
    return detail::List<std::string>(tilecall_source_kernel, source_.get());
  }

  Call CallOf(const std::string& kernel) const {
    tilecall_call* raw;
    detail::Check(tilecall_source_call(source_.get(), kernel.c_str(), &raw));
    return Call(raw);
  }

 private:
  explicit Source(tilecall_source* raw) : source_(raw, tilecall_source_free) {}

  std::shared_ptr<const tilecall_source> source_;
};

}  // namespace tilecall

#endif  // TILECALL_HPP_
