#pragma once

#include <array>
#include <map>

#include "backend/softgpu/device/storage.h"

namespace fargpu::soft {

// Lends pieces of the arena to other processes on this machine. Whoever shows a ticket at this process's abstract Unix
// socket gets the arena's file. Going through /proc would need no thread, but fails for a process that is not dumpable.
class Exports {
 public:
  enum class Use : std::uint32_t { kMemory, kPoolMemory, kEvent };
  // Fits each of the driver API's opaque handles.
  struct Ticket {
    std::uint64_t lender;
    std::array<std::uint64_t, 2> secret;
    auto operator<=>(const Ticket&) const = default;
  };
  struct Piece {
    SharedBytes data;
    std::uint64_t bytes;
    int physicalIndex;  // Of its device.
  };

  explicit Exports(const Arena& arena) : arena_(arena) {}

  // The ticket is good for as long as the piece exists, and is the same each time.
  Outcome<Ticket> lend(const Piece& piece, Use use);
  Outcome<Piece> borrow(const Ticket& ticket, Use use);

 private:
  struct Terms {
    std::uint64_t offset;
    std::uint64_t bytes;
    int physicalIndex;
    Use use;
  };
  struct Loan {
    std::weak_ptr<std::byte> data;
    Terms terms;
  };

  Outcome<> startServing();
  Outcome<> answerOne();

  const Arena& arena_;
  std::mutex mutex_;  // Guards everything below.
  std::uint64_t name_ = 0;
  Fd listener_;  // Set once, before the thread starts.
  std::map<Ticket, Loan> loans_;
};

}  // namespace fargpu::soft
