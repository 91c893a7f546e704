#pragma once

#include "driver-shim/core/call.h"

namespace fargpu::shim {

enum class Return : std::uint8_t {
  kWhenQueued,  // As CUDA's Async copies do.
  kWhenDone,
  kBeforeTheRest,  // More of the same copy follows, and the last part will wait for this one.
};

// Both sides have the same width and count, neither 0. Each checks the ranges first.
CUresult upload(Call& call, const Ref<Stream>& stream, const wire::Rows& to, const wire::Rows& from, Return when);
// Reads the source when the stream gets there, since earlier work may yet write it.
CUresult uploadInOrder(Call& call, const Ref<Stream>& stream, const wire::Rows& to, const wire::Rows& from);
CUresult download(Call& call, const Ref<Stream>& stream, const wire::Rows& to, const wire::Rows& from, Return when);
CUresult copyOnDevice(Call& call, const Ref<Stream>& stream, const wire::Rows& to, const wire::Rows& from);

// As the program's own synchronisations do, but allowed while other streams are capturing.
CUresult awaitStream(Call& call, CUstream handle);

// Runs `wait(whole)` for a call that waits for work unasked, as a free does. Captures must survive that, so it is told
// whether it may synchronise a whole context, and none begins meanwhile.
CUresult waitUnasked(Call& call, const std::function<CUresult(bool)>& wait);

// Before host memory is given up, as CUDA waits for the context's work then.
CUresult awaitUsersOf(Call& call, Id context, const wire::Rows& host);

// Waits until no earlier download can write into `rows`.
CUresult awaitDownloadsInto(Call& call, const wire::Rows& rows);

}  // namespace fargpu::shim
