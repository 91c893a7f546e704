#pragma once

#include <cstdint>

#include "transport/base/bytes.h"

// Where the calling thread runs, and in what company.
namespace fargpu {

// Counted from 1, so that 0 is none.
std::uint32_t thisProcessor();

// Beside a busy process a yield gives away a whole time slice. So one that returns late bans this thread from yielding
// for a while. Returns false during a ban.
bool yieldUnlessBanned(Clock::time_point now);

// Call it once for each wait or message. Every so often it looks whether there is a ban, or other threads took the
// processor in a good part of them; in between it returns false.
bool processorIsCrowded();

// Moves there once, if the thread's affinity allows it. The scheduler is free to move it again.
void moveToProcessor(std::uint32_t processor);

}  // namespace fargpu
