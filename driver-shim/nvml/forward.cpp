#include "driver-shim/nvml/library.h"

namespace fargpu::nvml {
namespace {

using Parameter = wire::NvmlParameter;

struct Argument {
  std::uint64_t word = 0;  // A number, a device's index, or the size of what `memory` points to.
  std::byte* memory = nullptr;
};
using Arguments = std::array<Argument, wire::kMaxNvmlParameters>;

// Finds how much of the caller's memory each pointer covers.
nvmlReturn_t measure(const Host& host, std::span<const Parameter> parameters, const std::uint64_t* given,
                     Arguments& arguments) {
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    Argument& argument = arguments[i];
    if (parameter.kind == Parameter::kNumber) {
      argument.word = given[i];
      continue;
    }
    if (parameter.kind == Parameter::kDevice) {
      const auto index = indexOf(host, reinterpret_cast<nvmlDevice_t>(given[i]));
      if (!index) return NVML_ERROR_INVALID_ARGUMENT;
      argument.word = *index;
      continue;
    }
    argument = {parameter.size, reinterpret_cast<std::byte*>(given[i])};
    if (argument.memory == nullptr) continue;
    if (parameter.kind == Parameter::kText) {
      argument.word = ::strnlen(reinterpret_cast<char*>(argument.memory), wire::kMaxNvmlBytes - 1);
    } else if (parameter.kind == Parameter::kVersioned) {
      argument.word = wire::sizeInVersion(loadAt<std::uint32_t>(argument.memory));
      if (argument.word < sizeof(std::uint32_t) || argument.word > parameter.size)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    } else if (parameter.kind == Parameter::kArray) {
      std::uint64_t count = static_cast<std::uint32_t>(given[parameter.count]);
      if (parameters[parameter.count].kind != Parameter::kNumber && given[parameter.count] != 0) {
        count = *reinterpret_cast<const unsigned*>(given[parameter.count]);
      }
      argument.word = std::min<std::uint64_t>(count, wire::kMaxNvmlBytes / parameter.size) * parameter.size;
      if (parameter.input && argument.word != count * parameter.size) return NVML_ERROR_INVALID_ARGUMENT;
    }
  }
  return NVML_SUCCESS;
}

void writeArguments(wire::NvmlCall::Builder call, std::span<const Parameter> parameters, const Arguments& arguments) {
  auto list = call.initArguments(parameters.size());
  for (unsigned i = 0; i < list.size(); ++i) {
    const auto [value, memory] = arguments[i];
    list[i].setWord(value);
    list[i].setPresent(memory != nullptr);
    if (memory != nullptr && (parameters[i].input || parameters[i].kind == Parameter::kText)) {
      list[i].setBytes({reinterpret_cast<const kj::byte*>(memory), value});
    }
  }
}

nvmlReturn_t readResults(wire::NvmlCallResult::Reader reply, std::span<const Parameter> parameters,
                         const Arguments& arguments) {
  const auto list = reply.getArguments();
  for (unsigned i = 0; i < std::min<std::size_t>(list.size(), parameters.size()); ++i) {
    const auto [size, memory] = arguments[i];
    if (memory == nullptr || !list[i].getPresent() || parameters[i].kind == Parameter::kText) continue;
    const auto bytes = list[i].getBytes();
    if (bytes.size() > size) throw wire::Malformed("a result is larger than its place");
    const std::uint64_t device = wire::anyToWord(handleOf(static_cast<unsigned>(list[i].getWord())));
    copyBytes(memory,
              parameters[i].kind == Parameter::kDeviceOut ? bytesOf(device) : bytesAt(bytes.begin(), bytes.size()));
  }
  return static_cast<nvmlReturn_t>(reply.getResult());
}

}  // namespace

nvmlReturn_t forward(std::uint16_t function, std::initializer_list<std::uint64_t> given) noexcept {
  return atBoundary([&] {
    FARGPU_LET(link, connection());
    const auto parameters = wire::nvmlCatalog()[function].parameters;
    Arguments arguments;
    if (const nvmlReturn_t result = measure(*link.host, parameters, given.begin(), arguments); result != NVML_SUCCESS)
      return result;
    return link.host->ask<wire::NvmlCall, wire::NvmlCallResult>(
        link.lock, wire::Message::NVML_CALL,
        [&](auto call) {
          call.setFunction(function);
          writeArguments(call, parameters, arguments);
        },
        [&](auto reply) { return readResults(reply, parameters, arguments); });
  });
}

}  // namespace fargpu::nvml
