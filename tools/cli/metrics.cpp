#include "tools/cli/metrics.h"

#include <kj/async-io.h>
#include <kj/compat/http.h>
#include <prometheus/text_serializer.h>

#include <thread>

#include "transport/base/log.h"

namespace fargpu::cli {
namespace {

std::string metricsOf(const Activity& now) {
  using enum prometheus::MetricType;
  std::vector<prometheus::MetricFamily> families;
  const auto begin = [&](const char* name, prometheus::MetricType type, const char* help) {
    families.push_back({name, help, type});
  };
  const auto add = [&](std::uint64_t value, std::vector<prometheus::ClientMetric::Label> labels = {}) {
    families.back().metric.push_back({std::move(labels), {static_cast<double>(value)}, {static_cast<double>(value)}});
  };
  const auto addTotals = [&](std::uint64_t Activity::Totals::* field) {
    for (const auto& [name, totals] : now.invites) add(totals.*field, {{"invite", name}});
  };
  const auto addSums = [&](auto valueOf) {
    for (const auto& [name, totals] : now.invites) {
      std::uint64_t sum = 0;
      for (const Activity::Session& each : now.sessions) sum += each.invite == name ? valueOf(each) : 0;
      add(sum, {{"invite", name}});
    }
  };

  begin("fargpu_build_info", Gauge, "The release of fargpu.");
  add(1, {{"version", FARGPU_VERSION}});
  begin("fargpu_draining", Gauge, "1 if the host starts no more sessions.");
  add(now.draining ? 1 : 0);
  begin("fargpu_refusals_total", Counter, "Connections that were turned away.");
  add(now.refusals);
  begin("fargpu_gpu_memory_bytes", Gauge, "What sessions have allocated on a GPU.");
  for (const Activity::Gpu& gpu : now.gpus) add(gpu.memory, {{"uuid", gpu.uuid}, {"name", gpu.name}});
  begin("fargpu_sessions", Gauge, "Running sessions.");
  addSums([](const Activity::Session&) { return 1U; });
  begin("fargpu_rdma_sessions", Gauge, "Running sessions whose copies go by RDMA.");
  addSums([](const Activity::Session& each) { return each.transport == "rdma" ? 1U : 0U; });
  begin("fargpu_memory_bytes", Gauge, "GPU memory that an invite's sessions have allocated.");
  addSums([](const Activity::Session& each) { return each.memory; });
  begin("fargpu_sessions_started_total", Counter, "Sessions started.");
  addTotals(&Activity::Totals::started);
  begin("fargpu_received_bytes_total", Counter, "Calls and uploads, before compression and the cache.");
  addTotals(&Activity::Totals::received);
  begin("fargpu_sent_bytes_total", Counter, "Replies and downloads, before compression.");
  addTotals(&Activity::Totals::sent);
  begin("fargpu_cache_memory_bytes", Gauge, "The host's memory that holds remembered uploads.");
  addTotals(&Activity::Totals::cached);
  return prometheus::TextSerializer().Serialize(families);
}

class Endpoints final : public kj::HttpService {
 public:
  Endpoints(const kj::HttpHeaderTable& table, const Reporter& reporter) : table_(table), reporter_(reporter) {}

  kj::Promise<void> request(kj::HttpMethod method, kj::StringPtr url, const kj::HttpHeaders& /*headers*/,
                            kj::AsyncInputStream& /*body*/, Response& response) override {
    const std::string_view target = url.cStr(), path = target.substr(0, target.find('?'));
    if (method != kj::HttpMethod::GET && method != kj::HttpMethod::HEAD)
      return response.sendError(405, "Method Not Allowed", table_);
    if (path != "/metrics" && path != "/health") return response.sendError(404, "Not Found", table_);

    const Activity now = reporter_.everything();
    const bool unfit = path == "/health" && now.draining;
    kj::String text = kj::str(path == "/metrics" ? metricsOf(now).c_str() : unfit ? "draining\n" : "ok\n");
    kj::HttpHeaders headers(table_);
    headers.add("Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    auto out = response.send(unfit ? 503 : 200, unfit ? "Service Unavailable" : "OK", headers, text.size());
    const kj::ArrayPtr<const kj::byte> piece = text.asBytes();
    auto pieces = kj::heapArray({piece});
    auto written = out->write(pieces);
    return written.attach(kj::mv(out), kj::mv(pieces), kj::mv(text));
  }

 private:
  const kj::HttpHeaderTable& table_;
  const Reporter& reporter_;
};

}  // namespace

void serveMetrics(const Fd& listening, const Reporter& reporter) {
  for (;; std::this_thread::sleep_for(std::chrono::seconds(1))) {
    try {
      kj::AsyncIoContext io = kj::setupAsyncIo();
      const kj::HttpHeaderTable table;
      Endpoints endpoints(table, reporter);
      kj::HttpServer server(io.provider->getTimer(), table, endpoints);
      auto port = io.lowLevelProvider->wrapListenSocketFd(listening.get());
      server.listenHttp(*port).wait(io.waitScope);
    } catch (const std::exception& problem) {
      log("cannot serve metrics just now: {}", problem.what());
    }
  }
}

}  // namespace fargpu::cli
