#pragma once

#include "tests/differential/buffers.h"

// What the calling thread has done, to be printed when its round ends.
inline thread_local std::string transcript;

inline CUresult noted(const char* call, CUresult result) {
  transcript += std::string(call) + " = " + std::to_string(result) + '\n';
  return result;
}

#define NOTE(function, ...) noted(#function, DRIVER(function, __VA_ARGS__))
#define CALL(function, ...) expectEqual(NOTE(function, __VA_ARGS__), CUDA_SUCCESS, #function, __FILE__, __LINE__)

// One piece of a stream's work, and the same change to the models.
struct Step {
  std::vector<Buffer*> uses;
  std::function<void(CUstream)> issue;
  std::function<void()> predict = [] {};
  bool capturable = true;
};

// The arguments of a call are evaluated in no fixed order, so each throw of the dice has a statement of its own.
struct Range {
  static Range of(Dice& dice, std::size_t limit, std::size_t most) {
    const std::size_t size = 1 + dice.below(std::min(limit, most));
    return {dice.below(limit - size + 1), size};
  }
  std::size_t at, size;
};

inline constexpr std::size_t kMostForAKernel = 1500;

inline void foldWords(Word* words, Range range, Word value) {
  for (Word& word : std::span(words + range.at, range.size)) word = folded(word, value);
}

inline Step lineCopy(Dice& dice, Buffer& to, Buffer& from) {
  const Range source = Range::of(dice, from.bytes(), to.bytes());
  const std::size_t at = dice.below(to.bytes() - source.size + 1), way = dice.below(4);
  const auto issue = [=, &to, &from](CUstream stream) {
    CUdeviceptr target = to.address() + at, origin = from.address() + source.at;
    std::size_t size = source.size, first = 0;
    CUmemcpyAttributes order{CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    const bool up = from.block->onHost(), down = to.block->onHost();
    if (way == 0 && stream != CU_STREAM_LEGACY) {
      CALL(cuMemcpyBatchAsync, &target, &origin, &size, 1, &order, &first, 1, stream);
    } else if (way == 0) {
      CALL(cuMemcpy, target, origin, size);
    } else if (way == 1 || (up && down)) {
      CALL(cuMemcpyAsync, target, origin, size, stream);
    } else if (up) {
      CALL(cuMemcpyHtoDAsync, target, reinterpret_cast<void*>(origin), size, stream);
    } else if (down) {
      CALL(cuMemcpyDtoHAsync, reinterpret_cast<void*>(target), origin, size, stream);
    } else {
      CALL(cuMemcpyDtoDAsync, target, origin, size, stream);
    }
  };
  return {{&to, &from},
          issue,
          [=, &to, &from] { std::memcpy(to.modelBytes() + at, from.modelBytes() + source.at, source.size); },
          way != 0};
}

inline Step boxCopy(Dice& dice, Buffer& to, Buffer& from) {
  CUDA_MEMCPY3D box = rowCopy(to.address(), from.address(), 0);
  box.srcHeight = box.dstHeight = 4;
  box.Height = 1 + dice.below(4);
  box.Depth = 1 + dice.below(3);
  box.srcPitch = 1 + dice.below(from.bytes() / 12);
  box.dstPitch = 1 + dice.below(to.bytes() / 12);
  box.WidthInBytes = 1 + dice.below(std::min(box.srcPitch, box.dstPitch));
  box.srcXInBytes = dice.below(box.srcPitch - box.WidthInBytes + 1);
  box.dstY = dice.below(5 - box.Height);
  return {{&to, &from},
          [=](CUstream stream) { CALL(cuMemcpy3DAsync, &box, stream); },
          [=, &to, &from] {
            for (std::size_t row = 0; row < 4 * box.Depth; ++row) {
              if (row % 4 >= box.Height) continue;
              std::memcpy(to.modelBytes() + (row + box.dstY) * box.dstPitch,
                          from.modelBytes() + row * box.srcPitch + box.srcXInBytes, box.WidthInBytes);
            }
          }};
}

inline Step byteMemset(Dice& dice, Buffer& buffer) {
  const std::size_t rows = 1 + dice.below(3), pitch = buffer.bytes() / rows;
  const Range range = Range::of(dice, pitch, pitch);
  const auto value = static_cast<std::uint8_t>(dice.word());
  const CUdeviceptr start = buffer.forKernels() + range.at;
  return {{&buffer},
          [=](CUstream stream) {
            rows == 1 ? CALL(cuMemsetD8Async, start, value, range.size, stream)
                      : CALL(cuMemsetD2D8Async, start, pitch, value, range.size, rows, stream);
          },
          [=, &buffer] {
            for (std::size_t y = 0; y < rows; ++y)
              std::memset(buffer.modelBytes() + y * pitch + range.at, value, range.size);
          }};
}

inline Step wordMemset(Dice& dice, Buffer& buffer) {
  const bool byWrite = buffer.kind() != Kind::kManaged && dice.oneIn(2);
  const Range range = Range::of(dice, buffer.model.size(), byWrite ? 1 : buffer.model.size());
  const Word value = dice.oneIn(3) ? 0 : dice.word();
  const CUdeviceptr start = buffer.forKernels() + range.at * sizeof(Word);
  return {{&buffer},
          [=](CUstream stream) {
            byWrite ? CALL(cuStreamWriteValue32, stream, start, value, 0)
                    : CALL(cuMemsetD32Async, start, value, range.size, stream);
          },
          [=, &buffer] { std::fill_n(&buffer.model[range.at], range.size, value); }};
}

template <typename... Arguments>
std::function<void(CUstream)> launching(const char* name, unsigned threads, Arguments... arguments) {
  return [=](CUstream stream) { CUDA(noted(name, tryLaunch(name, threads, stream, arguments...))); };
}

inline Step foldKernel(Dice& dice, Buffer& buffer) {
  const Range range = Range::of(dice, buffer.model.size(), kMostForAKernel);
  const Word value = dice.word();
  return {{&buffer},
          launching("fold", 64, buffer.forKernels() + range.at * sizeof(Word), static_cast<Word>(range.size), value),
          [=, &buffer] { foldWords(buffer.model.data(), range, value); }};
}

inline Step copyKernel(Dice& dice, Buffer& to, Buffer& from) {
  const Range range = Range::of(dice, std::min(to.model.size(), from.model.size()), kMostForAKernel);
  const std::size_t skipped = range.at * sizeof(Word);
  return {
      {&to, &from},
      launching("copyWords", 64, to.forKernels() + skipped, from.forKernels() + skipped, static_cast<Word>(range.size)),
      [=, &to, &from] { std::copy_n(&from.model[range.at], range.size, &to.model[range.at]); }};
}

// `slot` is device memory that nothing else uses. Only it tells the kernel where the buffer is.
inline Step indirectKernel(Dice& dice, Buffer& buffer, CUdeviceptr slot) {
  const Range range = Range::of(dice, buffer.model.size(), 1);
  const Word value = dice.word();
  const CUdeviceptr target = buffer.forKernels() + range.at * sizeof(Word);
  upload(slot, {static_cast<Word>(target), static_cast<Word>(target >> 32)});
  return {{&buffer}, launching("foldThrough", 1, slot, Word{1}, value), [=, &buffer] {
            foldWords(buffer.model.data(), range, value);
          }};
}

inline Step hostFunction(Dice& dice, Buffer& buffer) {
  const Range range = Range::of(dice, buffer.model.size(), buffer.model.size());
  const Word value = dice.word(), delay = dice.oneIn(3) ? 500 : 0;
  const CUDA_HOST_NODE_PARAMS call = hostCall([=, words = buffer.host()] {
    if (delay != 0) ::usleep(delay);
    foldWords(words, range, value);
  });
  return {{&buffer},
          [=](CUstream stream) { CALL(cuLaunchHostFunc, stream, call.fn, call.userData); },
          [=, &buffer] { foldWords(buffer.model.data(), range, value); }};
}

// Waits for what a word holds anyway by then.
inline Step valueWait(Dice& dice, Buffer& buffer) {
  const std::size_t at = dice.below(buffer.model.size());
  const auto issue = [=, &buffer](CUstream stream) {
    CALL(cuStreamWaitValue32, stream, buffer.forKernels() + at * sizeof(Word), buffer.model[at],
         CU_STREAM_WAIT_VALUE_EQ);
  };
  return {.uses = {&buffer}, .issue = issue, .capturable = false};
}

inline Step delay() { return {{}, launching("linger", 1, 500'000LL)}; }
