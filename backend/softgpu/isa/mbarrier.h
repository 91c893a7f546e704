#pragma once

#include "backend/softgpu/decode/decoder.h"
#include "backend/softgpu/isa/lanewise.h"

namespace fargpu::soft {

// Both take the generic address of an mbarrier, and raise a fault if there can be none.
void arriveAtMbarrier(Warp& warp, unsigned lane, U64 address);
// Tells the mbarrier that some of the bytes that it expects have been written.
void completeTransaction(Warp& warp, unsigned lane, U64 address, U64 bytes);
// The step that does so for each lane.
void emitCompletion(Decoder& d, const Address& barrier, U64 bytes);

}  // namespace fargpu::soft
