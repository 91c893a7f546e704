#include "tools/cli/metrics.h"

#include "tools/cli/monitoring.h"

namespace fargpu::cli {
namespace {

void addPods(MetricsPage& page, const Activity& now) {
  using enum prometheus::MetricType;
  const auto addEach = [&](auto valueOf) {
    for (const Activity::Pod& pod : now.pods)
      page.add(valueOf(pod), MetricsPage::withPod({{"invite", pod.invite}}, pod.name));
  };
  const auto addSums = [&](auto valueOf) {
    addEach([&](const Activity::Pod& pod) {
      std::uint64_t sum = 0;
      for (const Activity::Session& each : now.sessions)
        sum += each.invite == pod.invite && each.pod == pod.name ? valueOf(each) : 0;
      return sum;
    });
  };
  page.begin("fargpu_pod_sessions", Gauge, "A container's running sessions.");
  addSums([](const Activity::Session&) { return 1U; });
  page.begin("fargpu_pod_memory_bytes", Gauge, "GPU memory that a container has allocated.");
  addSums([](const Activity::Session& each) { return each.memory; });
  page.begin("fargpu_pod_received_bytes_total", Counter, "A container's calls and uploads.");
  addEach([](const Activity::Pod& pod) { return pod.received; });
  page.begin("fargpu_pod_sent_bytes_total", Counter, "A container's replies and downloads.");
  addEach([](const Activity::Pod& pod) { return pod.sent; });
}

MetricsPage metricsOf(const Activity& now) {
  using enum prometheus::MetricType;
  MetricsPage page;
  const auto addGpus = [&](std::uint64_t Activity::Gpu::* field) {
    for (const Activity::Gpu& gpu : now.gpus) page.add(gpu.*field, {{"uuid", gpu.uuid}, {"name", gpu.name}});
  };
  const auto addTotals = [&](std::uint64_t Activity::Totals::* field) {
    for (const auto& [name, totals] : now.invites) page.add(totals.*field, {{"invite", name}});
  };
  const auto addSums = [&](auto valueOf) {
    for (const auto& [name, totals] : now.invites) {
      std::uint64_t sum = 0;
      for (const Activity::Session& each : now.sessions) sum += each.invite == name ? valueOf(each) : 0;
      page.add(sum, {{"invite", name}});
    }
  };

  page.begin("fargpu_build_info", Gauge, "The release of fargpu.");
  page.add(1, {{"version", FARGPU_VERSION}});
  page.begin("fargpu_draining", Gauge, "1 if the host starts no more sessions.");
  page.add(now.draining ? 1 : 0);
  page.begin("fargpu_refusals_total", Counter, "Connections that were turned away.");
  page.add(now.refusals);
  page.begin("fargpu_gpu_total_bytes", Gauge, "A GPU's memory.");
  addGpus(&Activity::Gpu::total);
  page.begin("fargpu_gpu_reserved_bytes", Gauge, "What the nodes of a cluster hold of a GPU.");
  addGpus(&Activity::Gpu::reserved);
  page.begin("fargpu_gpu_memory_bytes", Gauge, "What sessions have allocated on a GPU.");
  addGpus(&Activity::Gpu::memory);
  page.begin("fargpu_sessions", Gauge, "Running sessions.");
  addSums([](const Activity::Session&) { return 1U; });
  page.begin("fargpu_rdma_sessions", Gauge, "Running sessions whose copies go by RDMA.");
  addSums([](const Activity::Session& each) { return each.transport == "rdma" ? 1U : 0U; });
  page.begin("fargpu_memory_bytes", Gauge, "GPU memory that an invite's sessions have allocated.");
  addSums([](const Activity::Session& each) { return each.memory; });
  page.begin("fargpu_sessions_started_total", Counter, "Sessions started.");
  addTotals(&Activity::Totals::started);
  page.begin("fargpu_received_bytes_total", Counter, "Calls and uploads, before compression and the cache.");
  addTotals(&Activity::Totals::received);
  page.begin("fargpu_sent_bytes_total", Counter, "Replies and downloads, before compression.");
  addTotals(&Activity::Totals::sent);
  page.begin("fargpu_cache_memory_bytes", Gauge, "The host's memory that holds remembered uploads.");
  addTotals(&Activity::Totals::cached);
  addPods(page, now);
  return page;
}

}  // namespace

void serveMetrics(const Fd& listening, const Reporter& reporter) {
  serveMonitoring(listening, {[&] { return metricsOf(reporter.everything()); },
                              [&] { return reporter.everything().draining ? "draining" : ""; }});
}

}  // namespace fargpu::cli
