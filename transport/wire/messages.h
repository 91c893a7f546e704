#pragma once

#include "transport/wire/codec.h"
#include "transport/wire/frame.h"
#include "transport/wire/messages.capnp.h"
#include "transport/wire/rows.h"

namespace fargpu::wire {

inline constexpr std::uint16_t kFirstMessage = 0x8000;

constexpr std::uint16_t callOf(Message message) { return kFirstMessage + static_cast<std::uint16_t>(message); }

inline constexpr std::size_t kMaxNameBytes = 128 * kKiB;
inline constexpr std::size_t kMaxArgumentBytes = 32 * kKiB;
inline constexpr std::size_t kMaxLaunchAttributes = 64;
inline constexpr std::size_t kMaxJitOptions = 64;
inline constexpr std::size_t kMaxJitLogBytes = 64 * kKiB;

inline void write(Rectangle::Builder out, const Rows& rows) {
  out.setAddress(rows.address);
  out.setWidth(rows.width);
  out.setCount(rows.count);
  out.setPitch(rows.pitch);
}

inline Rows read(Rectangle::Reader in) { return {in.getAddress(), in.getWidth(), in.getCount(), in.getPitch()}; }

}  // namespace fargpu::wire
