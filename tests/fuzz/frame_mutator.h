#pragma once

#include <random>

#include "tests/fuzz/recording.h"

extern "C" __attribute__((weak)) std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t most);

namespace fargpu::fuzz {

// libFuzzer by itself would spend its changes on payloads, or lose the boundaries between frames. This changes the
// headers and bodies of a few frames in place, or drops, repeats or moves them.
template <typename Header>
std::size_t mutateFrames(char* data, std::size_t size, std::size_t most, unsigned seed) {
  std::minstd_rand random(seed);
  Recording recording = Recording::in({data, size});
  std::vector<std::string> frames;
  for (std::string_view frame; !(frame = takeFrame<Header>(recording.control)).empty();) frames.emplace_back(frame);
  if (frames.size() < 8 || random() % 16 == 0) return ::LLVMFuzzerMutate(data, size, most);

  // The first frames set a session up, and little works once they are damaged.
  const auto pick = [&] {
    return frames.begin() + static_cast<std::ptrdiff_t>(std::max({random() % frames.size(), random() % frames.size()}));
  };
  for (auto changes = 1 + random() % 4; changes > 0; --changes) {
    const auto frame = pick();
    const std::size_t body =
        std::min<std::size_t>(loadAt<Header>(frame->data()).bodyBytes, frame->size() - sizeof(Header));
    switch (random() % 8) {
      case 0:
        frames.erase(frame);
        break;
      case 1:
        frames.insert(pick(), std::string(*frame));
        break;
      case 2:
        std::swap(*frame, *pick());
        break;
      case 3:
        ::LLVMFuzzerMutate(frame->data(), sizeof(Header), sizeof(Header));
        break;
      default:
        if (const std::size_t words = (random() % 8 == 0 ? frame->size() - sizeof(Header) : body) / 8; words > 0) {
          ::LLVMFuzzerMutate(frame->data() + sizeof(Header) + random() % words * 8, 8, 8);
        }
    }
  }
  std::string control;
  for (const std::string& frame : frames) control += frame;
  return Recording{control, recording.bulk}.text().copy(data, most);
}

}  // namespace fargpu::fuzz
