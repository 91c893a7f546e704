#pragma once

#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <utility>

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

  // Takes the place of whatever was there.
  void insert(std::uint64_t base, std::uint64_t size, Value value) {
    clear(base, size);
    ranges_[base] = {base, size, std::move(value)};
  }
  void erase(std::uint64_t base) { ranges_.erase(base); }

  // A range that lies partly outside keeps those parts.
  void clear(std::uint64_t base, std::uint64_t size) {
    splitAt(base);
    splitAt(base + size);
    ranges_.erase(ranges_.lower_bound(base), ranges_.lower_bound(base + size));
  }

  // Of those that start within the stretch. `gone(value)` hears of each.
  template <typename Gone>
  void eraseWithin(std::uint64_t base, std::uint64_t size, Gone gone) {
    for (auto each = ranges_.lower_bound(base); each != ranges_.end() && each->first - base < size;
         each = ranges_.erase(each))
      gone(each->second.value);
  }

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
  Range* find(std::uint64_t address, std::uint64_t size = 1) {
    return const_cast<Range*>(std::as_const(*this).find(address, size));
  }

  // As find(), but the stretch may run on through neighbours for which `joins` holds. Returns the first of them.
  template <typename Joins>
  const Range* findAcross(std::uint64_t address, std::uint64_t size, Joins joins) const {
    const Range* first = find(address);
    for (const Range* each = first; each != nullptr;) {
      const std::uint64_t end = each->base + each->size;
      if (size <= end - address) return first;
      const Range* next = find(end);
      each = next != nullptr && joins(each->value, next->value) ? next : nullptr;
    }
    return nullptr;
  }

  auto begin() const { return ranges_.begin(); }
  auto end() const { return ranges_.end(); }

  bool overlaps(std::uint64_t address, std::uint64_t size) const {
    const auto next = ranges_.lower_bound(address);
    return find(address) != nullptr || (next != ranges_.end() && next->first - address < size);
  }

 private:
  void splitAt(std::uint64_t address) {
    Range* range = find(address);
    if (range == nullptr || range->base == address) return;
    ranges_[address] = {address, range->base + range->size - address, range->value};
    range->size = address - range->base;
  }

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

  std::optional<std::uint64_t> takeAligned(std::uint64_t size, std::uint64_t alignment) {
    const auto loose = take(size + alignment);
    if (!loose) return std::nullopt;
    const std::uint64_t before = (alignment - *loose % alignment) % alignment;
    if (before > 0) give(*loose, before);
    give(*loose + before + size, alignment - before);
    return *loose + before;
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

  void takeOver(RangeAllocator& other) {
    for (const auto& [base, size] : other.byBase_) give(base, size);
    other = {};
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
