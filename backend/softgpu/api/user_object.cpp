#include <climits>

#include "backend/softgpu/api/graph.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

// What a CUuserObject names. The object lives while the program counts references, or a graph or a launch shares it.
struct UserObjectEntry {
  std::weak_ptr<void> object;
  std::shared_ptr<void> heldForProgram;
  std::uint64_t references = 0;
};

template <typename Body>
CUresult onUserObject(CUuserObject handle, unsigned count, const Body& body) {
  return onGraphPart<UserObjectEntry>(handle, [&](Driver& driver, UserObjectEntry& entry) -> Outcome<> {
    const std::shared_ptr<void> object = entry.object.lock();
    FARGPU_TRY(require(object != nullptr && count > 0 && count <= INT_MAX));
    return body(driver, entry, object);
  });
}

Outcome<> dropReferences(UserObjectEntry& entry, unsigned count) {
  FARGPU_TRY(require(count <= entry.references));
  entry.references -= count;
  if (entry.references == 0) entry.heldForProgram = nullptr;
  return Ok{};
}

}  // namespace

CUresult cuUserObjectCreate(CUuserObject* out, void* data, CUhostFn destroy, unsigned references, unsigned flags) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_TRY(require(out != nullptr && destroy != nullptr && references > 0 && references <= INT_MAX &&
                       flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    const auto entry = std::make_shared<UserObjectEntry>();
    const Handles::Handle handle = driver.handles().add(entry);
    // The last reference may go with any lock held, so the program's destructor runs on another thread.
    entry->object = entry->heldForProgram = std::shared_ptr<void>(handle, [&driver, data, destroy](void* own) {
      toStatus([&] {
        driver.background().submit({.run = [=] { runHostFunction([=] { destroy(data); }); }});
        return driver.handles().remove<UserObjectEntry>(own);
      });
    });
    entry->references = references;
    return answer(out, handle);
  });
}

CUresult cuUserObjectRetain(CUuserObject handle, unsigned count) {
  return onUserObject(handle, count, [&](Driver&, UserObjectEntry& entry, const auto& object) -> Outcome<> {
    entry.heldForProgram = object;
    entry.references += count;
    return Ok{};
  });
}

CUresult cuUserObjectRelease(CUuserObject handle, unsigned count) {
  return onUserObject(handle, count,
                      [&](Driver&, UserObjectEntry& entry, const auto&) { return dropReferences(entry, count); });
}

CUresult cuGraphRetainUserObject(CUgraph graphHandle, CUuserObject handle, unsigned count, unsigned flags) {
  return onUserObject(handle, count, [&](Driver& driver, UserObjectEntry& entry, const auto& object) -> Outcome<> {
    FARGPU_LET(graph, graphNamed(driver, graphHandle));
    FARGPU_TRY(flags == CU_GRAPH_USER_OBJECT_MOVE ? dropReferences(entry, count) : require(flags == 0));
    graph->userObjects[object] += count;
    return Ok{};
  });
}

CUresult cuGraphReleaseUserObject(CUgraph graphHandle, CUuserObject handle, unsigned count) {
  return onUserObject(handle, count, [&](Driver& driver, UserObjectEntry&, const auto& object) -> Outcome<> {
    FARGPU_LET(graph, graphNamed(driver, graphHandle));
    const auto held = graph->userObjects.find(object);
    FARGPU_TRY(require(held != graph->userObjects.end() && count <= held->second));
    held->second -= count;
    if (held->second == 0) graph->userObjects.erase(held);
    return Ok{};
  });
}
