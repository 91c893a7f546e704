#include "backend/softgpu/device/exports.h"

#include <sys/random.h>
#include <sys/socket.h>

#include <thread>

#include "backend/softgpu/device/work_queue.h"
#include "transport/base/local_socket.h"

namespace fargpu::soft {
namespace {

constexpr std::chrono::seconds kWaitForTicket{1};
constexpr std::chrono::seconds kWaitForLender{10};

std::string socketOfLender(std::uint64_t name) { return '\0' + ("fargpu-soft-" + std::to_string(name)); }

template <typename T>
Outcome<> randomize(T& value) {
  return require(getrandom(&value, sizeof value, 0) == sizeof value, CUDA_ERROR_OPERATING_SYSTEM);
}

}  // namespace

Outcome<> Exports::startServing() {
  FARGPU_TRY(randomize(name_));
  Result<Fd> listener = listenLocal(socketOfLender(name_));
  if (!listener) return Failure{CUDA_ERROR_OPERATING_SYSTEM, "cannot listen on a Unix socket for IPC"};
  listener_ = std::move(*listener);
  std::make_shared<WorkQueue>()->submit({.run = [this] {
    // The pause keeps a lack of descriptors from becoming a busy loop.
    for (;;) {
      if (toStatus([this] { return answerOne(); }) != CUDA_SUCCESS)
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }});
  return Ok{};
}

// A refusal is a connection that closes without an answer.
Outcome<> Exports::answerOne() {
  const Fd borrower(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  Ticket ticket{};
  FARGPU_TRY(require(borrower && receivePacket(borrower.get(), mutableBytesOf(ticket), kWaitForTicket)));
  const std::lock_guard lock(mutex_);
  const auto loan = loans_.find(ticket);
  const int file = arena_.file();
  return require(loan != loans_.end() && !loan->second.data.expired() &&
                 sendPacket(borrower.get(), bytesOf(loan->second.terms), {&file, 1}));
}

Outcome<Exports::Ticket> Exports::lend(const Piece& piece, Use use) {
  const std::lock_guard lock(mutex_);
  if (!listener_) FARGPU_TRY(startServing());
  std::erase_if(loans_, [](const auto& entry) { return entry.second.data.expired(); });
  const std::uint64_t offset = arena_.offsetOf(piece.data.get());
  for (const auto& [ticket, loan] : loans_) {
    if (loan.terms.offset == offset) return ticket;
  }
  Ticket ticket{name_};
  FARGPU_TRY(randomize(ticket.secret));
  loans_[ticket] = {piece.data, {offset, piece.bytes, piece.physicalIndex, use}};
  return ticket;
}

Outcome<Exports::Piece> Exports::borrow(const Ticket& ticket, Use use) {
  {
    const std::lock_guard lock(mutex_);
    FARGPU_TRY(require(!listener_ || ticket.lender != name_, CUDA_ERROR_INVALID_CONTEXT));
  }
  const Result<Fd> lender = connectLocal(socketOfLender(ticket.lender));
  FARGPU_TRY(require(lender && sendPacket(lender->get(), bytesOf(ticket)), CUDA_ERROR_INVALID_HANDLE));
  Terms terms{};
  const Result<std::vector<Fd>> files = receivePacket(lender->get(), mutableBytesOf(terms), kWaitForLender);
  FARGPU_TRY(require(files && files->size() == 1 && terms.use == use, CUDA_ERROR_INVALID_HANDLE));
  FARGPU_LET(data, mapMemoryFile(files->front().get(), terms.offset, terms.bytes));
  return Piece{data, terms.bytes, terms.physicalIndex};
}

}  // namespace fargpu::soft
