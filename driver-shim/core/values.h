#pragma once

#include "driver-shim/core/call.h"
#include "transport/wire/walk.h"

// Values behind pointer parameters. On the wire, each handle in them is an id.
namespace fargpu::shim {

using wire::Presence;

struct HandlesToIds {
  Call& call;

  template <typename Handle>
  CUresult handle(Handle& value) {
    if (value == nullptr) return CUDA_SUCCESS;
    FARGPU_LET(id, call.idFor(value));
    return store(&value, reinterpret_cast<Handle>(std::uintptr_t{id}));
  }
  CUresult reaches(std::uint64_t address) { return call.client().mirrors.expose(call, bytesOf(address)); }
  CUresult copies(const wire::Rows& span) {
    return call.client().memory.findWhole(span.address, span.width) || call.client().mirrors.find(span.address)
               ? CUDA_SUCCESS
               : CUDA_ERROR_INVALID_VALUE;
  }
  static CUresult refuse(std::string_view what, std::string_view why) { return unsupported(what, why); }
};

struct IdsToHandles : wire::OnlyHandles {
  Client& client;
  Id named;

  template <typename Handle>
  CUresult handle(Handle& value) {
    return store(&value, client.adopt<Handle>(static_cast<Id>(reinterpret_cast<std::uintptr_t>(value)), named));
  }
};

template <typename T>
CuResult<std::vector<T>> takeValues(Call& call, const void* from, std::size_t count,
                                    Presence presence = Presence::kRequired) {
  FARGPU_CHECK(wire::checkRoom<T>(from != nullptr, count, presence));
  if (from != nullptr && count > wire::kMaxInputArrayBytes / kSizeOf<T>)
    return unsupported("an array argument of more than 60 KiB", "pass it in several calls");
  std::vector<T> values(from != nullptr ? count : 0);
  copyBytes(values.data(), bytesAt(from, std::span(values).size_bytes()));
  HandlesToIds visitor{call};
  for (T& value : values) FARGPU_CHECK(wire::walk(value, visitor));
  return values;
}

template <typename T>
capnp::Data::Reader dataOf(const std::vector<T>& values) {
  return wire::asData(std::as_bytes(std::span(values)));
}

// `named` is the object that the call was about.
template <typename T>
std::vector<T> readValues(Call& call, capnp::Data::Reader data, Id named) {
  std::vector<T> values(data.size() / kSizeOf<T>);
  copyBytes(values.data(), wire::asBytes(data).first(std::span(values).size_bytes()));
  IdsToHandles visitor{{}, call.client(), named};
  for (T& value : values) wire::walk(value, visitor);
  return values;
}

template <typename T>
void giveValues(Call& call, void* to, std::size_t room, capnp::Data::Reader data, Id named) {
  const std::vector<T> values = readValues<T>(call, data, named);
  if (to != nullptr) copyBytes(to, std::as_bytes(std::span(values).first(std::min(room, values.size()))));
}

}  // namespace fargpu::shim
