#include "tests/crossing/recorder.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <stdexcept>

namespace fargpu::test::crossing {
namespace {

// As much as the worker needs of the calls that it makes for itself.
CUresult standingAnswer(Visit& call) {
  const std::string_view name = call.function.symbol;
  const auto give = [&](std::size_t index, const Data& value) {
    if (call.word(index) != 0) call.write(call.word(index), value.bytes);
  };
  const auto number = [&](std::size_t index) { return static_cast<int>(call.word(index)); };
  if (name == "cuDriverGetVersion") give(0, kDriverVersion);
  if (name == "cuDeviceGetCount") give(0, kDevices);
  if (name == "cuDeviceGetName") give(0, deviceName(number(2)));
  if (name == "cuDeviceGetUuid_v2") give(0, Data::raw(deviceUuid(number(1))));
  if (name == "cuDeviceTotalMem_v2") give(0, deviceBytes(number(1)));
  if (name == "cuDeviceGetAttribute") give(0, deviceAttribute(number(1), number(2)));
  if (name == "cuCtxGetStreamPriorityRange") give(1, kGreatestPriority);
  if (name == "cuMemHostAlloc") give(0, call.place({}, call.word(1)));
  if (name == "cuMemHostGetDevicePointer_v2") give(0, call.word(1));
  if (name == "cuMemAddressReserve") give(0, call.word(3));
  if (name == "cuMemGetAddressRange_v2") give(0, call.word(2)), give(1, kBlockBytes);
  if (name == "cuFuncGetParamInfo" || name == "cuKernelGetParamInfo") {
    if (call.word(1) >= kKernelLayout.size()) return CUDA_ERROR_INVALID_VALUE;
    give(2, kKernelLayout[call.word(1)][0]);
    give(3, kKernelLayout[call.word(1)][1]);
  }
  for (const char* creates :
       {"cuDevicePrimaryCtxRetain", "cuCtxFromGreenCtx", "cuStreamCreateWithPriority", "cuEventCreate",
        "cuModuleLoadData", "cuModuleGetFunction", "cuMemCreate", "cuDeviceGetDefaultMemPool"}) {
    if (name == creates) give(0, newDriverHandle());
  }
  return CUDA_SUCCESS;
}

}  // namespace

const Function& functionNamed(std::string_view symbol) {
  const auto found = std::ranges::lower_bound(catalog(), symbol, {}, &Function::symbol);
  if (found == catalog().end() || found->symbol != symbol) throw std::runtime_error("no " + std::string(symbol));
  return *found;
}

std::uint64_t newDriverHandle() {
  static std::atomic<std::uint64_t> last = 0x00d7'1e70'0000'0000;
  return last += 0x1'0000'0010;
}

Visit::Visit(int socket, const Message& call, std::uint64_t currentContext)
    : Side(true), function(functionNamed(call.bytes.c_str())), context(currentContext), socket_(socket) {
  std::size_t offset = function.symbol.size() + 1;
  for (const Parameter& each : function.parameters()) {
    arguments.push_back(call.bytes.substr(offset, each.size));
    arguments.back().resize(std::max(each.size, sizeof(std::uint64_t)));
    offset += each.size;
  }
}

Message Visit::ask(const Message& order) const {
  tell(order);
  std::optional<Message> answer = receiveMessage(socket_);
  if (!answer) throw std::runtime_error("the worker ended in " + std::string(function.symbol));
  return *answer;
}

std::string Visit::read(std::uint64_t address, std::size_t size) { return ask({Step::kRead, {address, size}}).bytes; }

void Visit::write(std::uint64_t address, std::string_view bytes) {
  tell({Step::kWrite, {address}, std::string(bytes)});
}

std::uint64_t Visit::place(std::string_view bytes, std::size_t size) {
  return ask({Step::kPlace, {size}, std::string(bytes)}).words[0];
}

void serveDriver(int socket, Script script) {
  std::map<std::uint64_t, std::uint64_t> contexts;  // By thread.
  while (const std::optional<Message> message = receiveMessage(socket)) {
    std::uint64_t& context = contexts[message->words[0]];
    Visit call(socket, *message, context);
    if (call.function.symbol == "cuCtxSetCurrent") context = call.word(0);
    const std::optional<CUresult> scripted = script(call);
    call.tell({Step::kReturn, {scripted ? *scripted : standingAnswer(call)}});
  }
}

}  // namespace fargpu::test::crossing
