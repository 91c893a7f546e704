#include "backend/listener/listener.h"

namespace fargpu::listener {

Snapshot Listener::snapshot() {
  Snapshot now{.reserved = holdings_.reservedByUuid(Clock::now()),
               .cachedInMemory = caches_.bytesInMemory(),
               .refusals = refusals_};
  const std::lock_guard lock(mutex_);
  now.totals = totals_;
  now.pods = podTotals_;
  now.draining = draining_;
  for (const auto& [id, session] : sessions_) {
    SessionState& state = now.sessions.emplace_back(session.state);
    const Transport transport = session.usage->transport;
    state.transport = transport == Transport::kRdma ? "rdma" : transport == Transport::kTcp ? "tcp" : "";
    for (unsigned i = 0; i < session.gpus->count; ++i) {
      const worker::GpuUsage& used = (*session.usage)[i];
      if (used.contexts != 0) state.memory[session.gpus->list[i].uuid.data()] = used.bytes;
    }
    state.traffic = session.process->traffic();
    now.totals[state.invite].traffic += state.traffic;
    if (!state.pod.empty()) now.pods[{state.invite, state.pod}].traffic += state.traffic;
  }
  std::sort(now.sessions.begin(), now.sessions.end(),
            [](const auto& a, const auto& b) { return a.started < b.started; });
  return now;
}

}  // namespace fargpu::listener
