#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "transport/base/bytes.h"
#include "transport/base/result.h"

// Values as people type them.
namespace fargpu {

std::string_view trim(std::string_view text);
std::string lowercase(std::string_view text);

// Splits at commas and trims each item. The empty string has no items.
std::vector<std::string> splitList(std::string_view text);

// "6G", "1.5 GiB", "512mb". Units are powers of 1024, and one is required.
Result<std::uint64_t> parseSize(std::string_view text);

// "7d", "12 hours", "30m".
Result<std::chrono::seconds> parseDuration(std::string_view text);

// "CUDA_ERROR_OUT_OF_MEMORY" gives "out of memory".
std::string nameInWords(std::string_view result);

// As CUDA_VISIBLE_DEVICES and NVML spell a GPU's 16 bytes.
std::string uuidText(Bytes uuid);

std::string toHex(Bytes bytes);

// False unless `text` is hexadecimal and fills `bytes` exactly.
bool fromHex(std::string_view text, MutableBytes bytes);

}  // namespace fargpu
