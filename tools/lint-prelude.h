// Read by clang-tidy before each file. Cap'n Proto 0.9 relies on C++20 to supply these two from their mirror images,
// which Clang 16 and later no longer do.
#pragma once

#ifdef __cplusplus
namespace kj {
class StringPtr;
bool operator==(const char*, const StringPtr&);
bool operator!=(const char*, const StringPtr&);
}  // namespace kj
#endif
