#pragma once

#include <array>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "transport/wire/frame.h"

namespace fargpu::wire {

// The objects of a session, as each end keeps them. Erasing one erases all that depend on it.
template <typename Value>
class ObjectTable {
 public:
  using Parents = std::array<Id, 2>;

  // False if the id is taken, or a parent has gone.
  bool insert(Id id, Value value, Parents parents) {
    for (Id parent : parents) {
      if (parent != 0 && !nodes_.contains(parent)) return false;
    }
    if (id == 0 || !nodes_.try_emplace(id, Node{std::move(value), parents}).second) return false;
    for (Id parent : parents) {
      if (parent != 0) nodes_.at(parent).children.insert(id);
    }
    return true;
  }

  Value* find(Id id) {
    auto found = nodes_.find(id);
    return found == nodes_.end() ? nullptr : &found->second.value;
  }

  // `gone(id, value)` hears of each one.
  template <typename Gone>
  void erase(Id id, Gone gone) {
    auto removed = nodes_.extract(id);
    if (!removed) return;
    for (Id parent : removed.mapped().parents) {
      if (auto found = nodes_.find(parent); found != nodes_.end()) found->second.children.erase(id);
    }
    for (Id child : removed.mapped().children) erase(child, gone);
    gone(id, removed.mapped().value);
  }
  void erase(Id id) {
    erase(id, [](Id, const Value&) {});
  }

  void eraseChildren(Id id) {
    auto found = nodes_.find(id);
    if (found == nodes_.end()) return;
    for (Id child : std::exchange(found->second.children, {})) erase(child);
  }

  // The second of its parents: the first is a context.
  Id ownerOf(Id id) const {
    const auto found = nodes_.find(id);
    return found == nodes_.end() ? 0 : found->second.parents[1];
  }

  // For an object that has no owner yet.
  void giveTo(Id id, Id owner) {
    if (!nodes_.contains(id) || !nodes_.contains(owner) || ownerOf(id) != 0) return;
    nodes_.at(id).parents[1] = owner;
    nodes_.at(owner).children.insert(id);
  }

 private:
  struct Node {
    Value value;
    Parents parents;
    std::unordered_set<Id> children;
  };
  std::unordered_map<Id, Node> nodes_;
};

}  // namespace fargpu::wire
