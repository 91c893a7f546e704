#include "backend/worker/backlog.h"

namespace fargpu::worker {
namespace {

using Header = wire::RequestHeader;

enum class Contested : std::uint8_t {
  kSession,
  kContext,
  kBarriers,
  kUrgent,
  kLane,
  kBlockingStreams,
  kStream,
  kEvent
};

struct Use {
  std::uint64_t resource;
  bool sole;
  bool holds;  // Whether later requests wait for it. It waits for earlier ones either way.
};

template <typename Visit>
void forEachUse(const Header& request, Visit visit) {
  const auto key = [](Contested kind, wire::Id id = 0) { return std::uint64_t{id} << 8 | static_cast<unsigned>(kind); };
  const bool holds = !request.has(Header::kWaited) || request.has(Header::kKeepsOrder);
  if (request.has(Header::kUrgent) && wire::laneFor(request.payloadBytes) == kControlLane) {
    visit(Use{key(Contested::kUrgent), true, holds});
    return;
  }
  visit(Use{key(Contested::kUrgent), true, false});
  visit(Use{key(Contested::kSession), request.has(Header::kEveryContext), holds});
  visit(Use{key(Contested::kContext, request.context), request.has(Header::kBarrier), holds});
  // Every request follows every barrier, since one context may use memory that another is filling.
  visit(Use{key(Contested::kBarriers), true, false});
  if (request.has(Header::kBarrier)) visit(Use{key(Contested::kBarriers), false, holds});
  if (wire::laneFor(request.payloadBytes) == kBulkLane) visit(Use{key(Contested::kLane), true, true});
  if (request.has(Header::kBlockingStream)) {
    visit(Use{key(Contested::kBlockingStreams, request.context), request.stream == 0, holds});
  }
  if (request.stream != 0) visit(Use{key(Contested::kStream, request.stream), true, holds});
  for (const wire::Id event : request.events) {
    if (event != 0) visit(Use{key(Contested::kEvent, event), request.has(Header::kChangesEvent), holds});
  }
}

}  // namespace

template <typename Visit>
void Backlog::forEachPredecessor(const Header& request, Visit visit) const {
  forEachUse(request, [&](Use use) {
    const auto found = users_.find(use.resource);
    if (found == users_.end()) return;
    if (found->second.sole != nullptr) visit(found->second.sole);
    if (!use.sole) return;
    for (Entry* sharer : found->second.sharing) visit(sharer);
  });
}

Backlog::Entry* Backlog::add(const Header& request) {
  Entry& entry = entries_.emplace_back(Entry{.header = request});
  entry.place = std::prev(entries_.end());
  forEachUse(request, [&](Use use) {
    if (!use.holds) return;
    Users& users = users_[use.resource];
    if (use.sole) {
      users = {.sole = &entry};
    } else {
      users.sharing.insert(&entry);
    }
  });
  return &entry;
}

Backlog::Entry* Backlog::addStalled(const Header& request) { return add(request); }

bool Backlog::hold(Bytes frame) {
  const auto request = loadAt<Header>(frame.data());
  std::vector<Entry*> predecessors;
  forEachPredecessor(request, [&](Entry* each) { predecessors.push_back(each); });
  if (predecessors.empty()) return false;

  Entry* entry = add(request);
  entry->frame.assign(frame.begin(), frame.end());
  entry->waitsFor = predecessors.size();
  for (Entry* each : predecessors) each->followers.push_back(entry);
  bytes_ += frame.size();
  return true;
}

std::vector<Backlog::Entry*> Backlog::finish(Entry* entry) {
  forEachUse(entry->header, [&](Use use) {
    const auto found = users_.find(use.resource);
    if (found == users_.end()) return;
    Users& users = found->second;
    if (users.sole == entry) users.sole = nullptr;
    users.sharing.erase(entry);
    if (users.sole == nullptr && users.sharing.empty()) users_.erase(found);
  });
  std::vector<Entry*> ready = std::move(entry->followers);
  std::erase_if(ready, [](Entry* follower) { return --follower->waitsFor > 0; });
  bytes_ -= entry->frame.size();
  entries_.erase(entry->place);
  return ready;
}

}  // namespace fargpu::worker
