// A CUDA driver with two make-believe GPUs, which aborts when one of CUDA's rules is broken.
//
// Device memory is host memory, and a kernel is run by a function that the test supplies. Work is
// done as it is queued, but counts as in flight until its stream is waited for. Each block of a
// launch takes one microsecond. One thread calls at a time, but for those that load code.

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <thread>
#include <vector>

#define REQUIRE(holds) \
  ((holds) ? void() : (fprintf(stderr, "%s: not %s\n", __func__, #holds), abort()))

// A launch, as the test's runner gets it.
struct Kernel {
  const char* ptx;
  const char* entry;
  unsigned grid[3], threads, shared_bytes;
  // Pairs of a parameter's bits and its size.
  const uint64_t* params;
  size_t param_count;
  // Pairs of an allocation's address and its size.
  const uint64_t* memory;
  size_t memory_count;
};

using Runner = void(const Kernel*);
struct Context;

struct Stream {
  Context* context;
  uint64_t queued = 0, finished = 0, microseconds = 0;
  bool capturing = false;
  std::vector<std::function<void()>> graph;
};

struct Context {
  int device;
  Stream default_stream{this};
};

struct Module {
  Context* context;
  std::string ptx, entry;
  int shared_limit = 48 << 10;
  bool captured = false;
  std::map<Stream*, uint64_t> last_launch;
};

struct Event {
  Stream* stream = nullptr;
  uint64_t position = 0, microseconds = 0;
};

struct Allocation {
  Context* context;
  size_t bytes;
  bool in_stream_order = false;
};

namespace {

constexpr int kInvalidValue = 1, kNotReady = 600, kRelaxed = 2, kHasMemoryPools = 115;
constexpr int kOutOfMemory = 2;
constexpr int kDevicePointer = 3, kDeviceOrdinal = 9, kProgramsPerMultiprocessor = 2;

Context contexts[] = {{0}, {1}};
std::map<uint64_t, Allocation> allocations;
Runner* runner;
std::mutex counting;
int assembled, modules, captures, flushes, cooperative, device_waits, refused_maps, next_status;
// How many flushes the host takes to queue a launch, and how many came before this one.
int host_lag, flushes_ahead;
bool is_full;
std::atomic<int> threads;
thread_local std::vector<Context*> stack;
thread_local int capture_mode;

Context* Current() {
  [[maybe_unused]] thread_local int counted = ++threads;
  REQUIRE(!stack.empty());
  return stack.back();
}

Stream* Own(Stream* stream) {
  stream = stream ? stream : &Current()->default_stream;
  REQUIRE(stream->context == Current());
  return stream;
}

bool MayDisturbCapture() { return captures == 0 || capture_mode == kRelaxed; }

const Allocation* Find(uint64_t address, size_t bytes) {
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return nullptr;
  auto& [start, allocation] = *--after;
  return address + bytes <= start + allocation.bytes ? &allocation : nullptr;
}

void* Device(uint64_t address, size_t bytes) {
  REQUIRE(Find(address, bytes) && Find(address, bytes)->context == Current());
  return reinterpret_cast<void*>(address);
}

int Queue(Stream* stream, std::function<void()> work) {
  stream = Own(stream);
  if (stream->capturing) return stream->graph.push_back(work), 0;
  return work(), ++stream->queued, 0;
}

// The size of each of the entry point's parameters.
std::vector<size_t> ParamSizes(const Module& module) {
  size_t at = module.ptx.find(".entry"), end = module.ptx.find(')', at);
  std::vector<size_t> sizes;
  while ((at = module.ptx.find(".param .", at + 1)) < end) {
    sizes.push_back(atoi(&module.ptx[at + strlen(".param .u")]) / 8);
  }
  return sizes;
}

}  // namespace

extern "C" {

// For the tests.
void set_runner(Runner* given) { runner = given; }
int count_assembled() { return assembled; }
int count_flushes() { return flushes; }
int count_cooperative() { return cooperative; }
int count_device_waits() { return device_waits; }
int count_refused_maps() { return refused_maps; }
void fail_next_launch(int status) { next_status = status; }
void set_full(bool given) { is_full = given; }
void set_host_lag(int given) { host_lag = given; }
int count_threads() { return threads; }
int count_modules() { return modules; }
int count_allocations() { return allocations.size(); }

int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) { return *version = 12080, 0; }
int cuGetErrorName(int status, const char** text) {
  return status < 1000 ? (*text = "CUDA_ERROR", 0) : (*text = nullptr, kInvalidValue);
}
int cuGetErrorString(int status, const char** text) {
  return status < 1000 ? (*text = "refused", 0) : (*text = nullptr, kInvalidValue);
}
int cuDeviceGetCount(int* count) { return *count = 2, 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char* name, int size, int device) {
  return snprintf(name, size, "GPU %d", device), 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  // Multiprocessors, L2 cache, the capability's two parts, and opt-in shared memory.
  const std::map<int, int> values[] = {
      {{16, 132}, {38, 50 << 20}, {75, 9}, {76, 0}, {97, 227 << 10}},
      {{16, 84}, {38, 6 << 20}, {75, 8}, {76, 6}, {97, 99 << 10}},
  };
  return *value = attribute == kHasMemoryPools ? 0 : values[device].at(attribute), 0;
}

int cuDevicePrimaryCtxRetain(Context** context, int device) {
  return *context = &contexts[device], 0;
}
int cuCtxGetCurrent(Context** context) { return *context = stack.empty() ? nullptr : Current(), 0; }
int cuCtxPushCurrent_v2(Context* context) { return stack.push_back(context), 0; }
int cuCtxPopCurrent_v2(Context** context) { return *context = Current(), stack.pop_back(), 0; }
int cuCtxGetId(Context* context, uint64_t* id) { return *id = 100 + context->device, 0; }
int cuCtxGetDevice(int* device) { return *device = Current()->device, 0; }
int cuThreadExchangeStreamCaptureMode(int* mode) { return std::swap(*mode, capture_mode), 0; }

int cuStreamCreate(Stream** stream, unsigned) { return *stream = new Stream{Current()}, 0; }
int cuStreamGetCtx(Stream* stream, Context** out) {
  return *out = stream ? stream->context : Current(), 0;
}
int cuStreamIsCapturing(Stream* stream, int* status) { return *status = Own(stream)->capturing, 0; }
int cuStreamBeginCapture_v2(Stream* stream, int) { return stream->capturing = true, ++captures, 0; }
int cuStreamEndCapture(Stream* stream, Stream** graph) {
  return stream->capturing = false, --captures, *graph = stream, 0;
}
int cuGraphInstantiateWithFlags(Stream** ready, Stream* graph, uint64_t) {
  return *ready = graph, 0;
}
int cuGraphLaunch(Stream* graph, Stream* stream) {
  for (auto& work : graph->graph) Queue(stream, work);
  return 0;
}
int cuStreamSynchronize(Stream* stream) {
  stream = Own(stream);
  REQUIRE(!stream->capturing && MayDisturbCapture());
  return stream->finished = stream->queued, 0;
}

// What only cudarc's own wrappers call.
int cuCtxSetCurrent(Context* context) { return stack.assign(1, context), 0; }
int cuCtxSynchronize() { return 0; }
int cuDevicePrimaryCtxRelease_v2(int) { return 0; }
int cuStreamWaitEvent(Stream* stream, Event*, unsigned) {
  REQUIRE(!Own(stream)->capturing);
  return 0;
}
int cuStreamDestroy_v2(Stream*) { return 0; }
int cuGraphExecDestroy(Stream*) { return 0; }
int cuGraphDestroy(Stream* graph) { return graph->graph.clear(), 0; }

int cuEventCreate(Event** event, unsigned) { return Current(), *event = new Event, 0; }
int cuEventDestroy_v2(Event* event) { return delete event, 0; }
int cuEventRecord(Event* event, Stream* stream) {
  stream = Own(stream);
  REQUIRE(!stream->capturing);
  return *event = {stream, stream->queued, stream->microseconds}, 0;
}
int cuEventQuery(Event* event) {
  REQUIRE(MayDisturbCapture());
  return event->position <= event->stream->finished ? 0 : kNotReady;
}
int cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
  return *milliseconds = (end->microseconds - start->microseconds) / 1e3, cuEventQuery(end);
}

int cuMemAlloc_v2(uint64_t* address, size_t bytes) {
  REQUIRE(bytes > 0 && MayDisturbCapture());
  *address = reinterpret_cast<uint64_t>(aligned_alloc(256, (bytes + 255) / 256 * 256));
  return allocations[*address] = {Current(), bytes}, 0;
}
int cuMemFree_v2(uint64_t address) {
  REQUIRE(MayDisturbCapture() && allocations.erase(address));
  return free(reinterpret_cast<void*>(address)), ++device_waits, 0;
}
int cuMemAllocAsync(uint64_t* address, size_t bytes, Stream* stream) {
  REQUIRE(!Own(stream)->capturing);
  if (is_full) return kOutOfMemory;
  cuMemAlloc_v2(address, bytes);
  return allocations[*address].in_stream_order = true, 0;
}
int cuMemFreeAsync(uint64_t address, Stream* stream) {
  REQUIRE(!Own(stream)->capturing && allocations.at(address).in_stream_order);
  return allocations.erase(address), free(reinterpret_cast<void*>(address)), 0;
}
int cuPointerGetAttribute(void* value, int attribute, uint64_t address) {
  const Allocation* found = Find(address, 1);
  if (!found) return kInvalidValue;
  if (attribute == kDevicePointer) return Current(), *static_cast<uint64_t*>(value) = address, 0;
  REQUIRE(attribute == kDeviceOrdinal);
  return *static_cast<int*>(value) = found->context->device, 0;
}
int cuMemsetD8Async(uint64_t to, unsigned char value, size_t bytes, Stream* stream) {
  // Only the tuner's flush is this large, and nothing reads it.
  size_t filled = bytes < 64 << 20 ? bytes : 0;
  flushes += filled != bytes;
  flushes_ahead += filled != bytes;
  // Enough of them outlast whatever the host does meanwhile.
  if (filled != bytes && flushes_ahead >= host_lag) Own(stream)->microseconds += 60'000'000;
  return Queue(stream, [=] { memset(Device(to, bytes), value, filled); });
}
int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, Stream* stream) {
  return Queue(stream, [=] { memcpy(Device(to, bytes), Device(from, bytes), bytes); });
}
struct Copy2D {
  struct {
    size_t x, y;
    int memory;
    const char* host;
    uint64_t device, array;
    size_t pitch;
  } from, to;
  size_t width, height;
};
int cuMemcpy2DAsync_v2(const Copy2D* copy, Stream* stream) {
  REQUIRE(copy->width <= copy->from.pitch && copy->width <= copy->to.pitch);
  return Queue(stream, [it = *copy] {
    for (size_t row = 0; row < it.height; ++row) {
      size_t offset = row * it.from.pitch;
      const void* from = it.from.host + offset;
      if (!it.from.host) from = Device(it.from.device + offset, it.width);
      memcpy(Device(it.to.device + row * it.to.pitch, it.width), from, it.width);
    }
  });
}
int cuMemcpyHtoDAsync_v2(uint64_t to, const void* from, size_t bytes, Stream* stream) {
  return Queue(stream, [=] { memcpy(Device(to, bytes), from, bytes); });
}
int cuMemcpyDtoHAsync_v2(void* to, uint64_t from, size_t bytes, Stream* stream) {
  return Queue(stream, [=] { memcpy(to, Device(from, bytes), bytes); });
}

// The machine code is the PTX.
int cuLinkCreate_v2(unsigned, int*, void**, std::string** state) {
  return Current(), *state = new std::string, 0;
}
int cuLinkAddData_v2(std::string* state, int, const char* ptx, size_t bytes, const char*, unsigned,
                     int*, void**) {
  REQUIRE(bytes == strlen(ptx) + 1);
  std::lock_guard lock(counting);
  return state->assign(ptx, bytes), ++assembled, 0;
}
int cuLinkComplete(std::string* state, void** image, size_t* bytes) {
  return *image = state->data(), *bytes = state->size(), 0;
}
int cuLinkDestroy(std::string* state) { return delete state, 0; }

int cuModuleLoadData(Module** module, const char* ptx) {
  REQUIRE(MayDisturbCapture());
  REQUIRE(strstr(ptx, Current()->device ? ".target sm_86" : ".target sm_90"));
  std::lock_guard lock(counting);
  return *module = new Module{Current(), ptx}, ++modules, 0;
}
int cuModuleUnload(Module* module) {
  REQUIRE(MayDisturbCapture() && module->context == Current() && !module->captured);
  for (auto [stream, position] : module->last_launch) REQUIRE(position <= stream->finished);
  return delete module, --modules, ++device_waits, 0;
}
int cuModuleGetFunction(Module** function, Module* module, const char* entry) {
  return module->entry = entry, *function = module, 0;
}
int cuFuncGetAttribute(int* value, int attribute, Module* function) {
  // Threads, static shared memory, local memory, registers, and dynamic shared memory.
  const std::map<int, int> values{{0, 512}, {1, 0}, {3, 0}, {4, 128}, {8, function->shared_limit}};
  return *value = values.at(attribute), 0;
}
int cuFuncSetAttribute(Module* function, int attribute, int value) {
  REQUIRE(attribute == 8);
  return function->shared_limit = value, 0;
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Module*, int, size_t) {
  return *blocks = kProgramsPerMultiprocessor, 0;
}
// This driver takes no tensor map.
int cuTensorMapEncodeTiled() { return ++refused_maps, kInvalidValue; }

int cuLaunchKernel(Module* function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned,
                   unsigned, unsigned shared, Stream* stream, void** params, void**) {
  if (next_status) return std::exchange(next_status, 0);
  stream = Own(stream);
  REQUIRE(function->context == Current() && x && y && z && y < 65536 && z < 65536);
  REQUIRE(threads <= 512 && int(shared) <= function->shared_limit);
  std::vector<uint64_t> values;
  for (size_t bytes : ParamSizes(*function)) {
    memcpy(&values.emplace_back(), *params++, bytes);
    values.push_back(bytes);
  }
  if (std::exchange(flushes_ahead, 0) < host_lag) {
    // The GPU has run dry, and waits the longer the shorter the kernel is.
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    stream->microseconds += 1000 / x;
  }
  function->captured |= stream->capturing;
  return Queue(stream, [=] {
    std::vector<uint64_t> memory;
    for (auto [start, block] : allocations) memory.insert(memory.end(), {start, block.bytes});
    Kernel kernel{
        function->ptx.c_str(), function->entry.c_str(), {x, y, z},     threads,          shared,
        values.data(),         values.size() / 2,       memory.data(), memory.size() / 2};
    runner(&kernel);
    stream->microseconds += uint64_t{x} * y * z;
    function->last_launch[stream] = stream->queued + 1;
  });
}

int cuLaunchCooperativeKernel(Module* function, unsigned x, unsigned y, unsigned z, unsigned threads,
                              unsigned, unsigned, unsigned shared, Stream* stream, void** params) {
  int multiprocessors;
  cuDeviceGetAttribute(&multiprocessors, 16, Current()->device);
  REQUIRE(int(x * y * z) <= multiprocessors * kProgramsPerMultiprocessor);
  ++cooperative;
  return cuLaunchKernel(function, x, y, z, threads, 1, 1, shared, stream, params, nullptr);
}

}  // extern "C"
