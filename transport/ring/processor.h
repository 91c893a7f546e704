#pragma once

#include <cstdint>

// Where the calling thread runs.
namespace fargpu {

// Counted from 1, so that 0 is none.
std::uint32_t thisProcessor();

// Call it once for each wait or message. Every so often it looks whether other threads took this one's processor in a
// good part of them; in between it returns false.
bool processorIsCrowded();

// Moves there once, if the thread's affinity allows it. The scheduler is free to move it again.
void moveToProcessor(std::uint32_t processor);

}  // namespace fargpu
