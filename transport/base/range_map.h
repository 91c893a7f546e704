#pragma once

#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <set>

namespace fargpu {

// Disjoint address ranges, each with a value.
template <typename Value>
class RangeMap {
 public:
  struct Range {
    std::uint64_t base = 0;
    std::uint64_t size = 0;
    Value value{};
  };

  void insert(std::uint64_t base, std::uint64_t size, Value value) { ranges_[base] = {base, size, std::move(value)}; }
  void erase(std::uint64_t base) { ranges_.erase(base); }

  template <typename Predicate>
  void eraseIf(Predicate matches) {
    std::erase_if(ranges_, [&](const auto& entry) { return matches(entry.second); });
  }

  // The range that holds all of [address, address + size), if one does.
  const Range* find(std::uint64_t address, std::uint64_t size = 1) const {
    auto after = ranges_.upper_bound(address);
    if (after == ranges_.begin()) return nullptr;
    const Range& range = std::prev(after)->second;
    const std::uint64_t offset = address - range.base;
    return offset < range.size && size <= range.size - offset ? &range : nullptr;
  }

 private:
  std::map<std::uint64_t, Range> ranges_;
};

// Hands out pieces of one range, smallest fit first, and merges what comes back.
class RangeAllocator {
 public:
  std::optional<std::uint64_t> take(std::uint64_t size) {
    auto fit = bySize_.lower_bound({size, 0});
    if (fit == bySize_.end()) return std::nullopt;
    const auto [room, base] = *fit;
    remove(base, room);
    if (room > size) add(base + size, room - size);
    return base;
  }

  void give(std::uint64_t base, std::uint64_t size) {
    if (auto next = byBase_.find(base + size); next != byBase_.end()) {
      size += next->second;
      remove(next->first, next->second);
    }
    if (auto after = byBase_.lower_bound(base); after != byBase_.begin()) {
      const auto [before, length] = *std::prev(after);
      if (before + length == base) {
        remove(before, length);
        base = before;
        size += length;
      }
    }
    add(base, size);
  }

 private:
  void add(std::uint64_t base, std::uint64_t size) {
    byBase_[base] = size;
    bySize_.emplace(size, base);
  }
  void remove(std::uint64_t base, std::uint64_t size) {
    byBase_.erase(base);
    bySize_.erase({size, base});
  }

  std::map<std::uint64_t, std::uint64_t> byBase_;
  std::set<std::pair<std::uint64_t, std::uint64_t>> bySize_;
};

}  // namespace fargpu
