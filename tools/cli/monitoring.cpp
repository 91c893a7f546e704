#include "tools/cli/monitoring.h"

#include <kj/async-io.h>
#include <kj/compat/http.h>
#include <prometheus/text_serializer.h>

#include <sstream>
#include <thread>

#include "transport/base/log.h"

namespace fargpu::cli {
namespace {

class Endpoints final : public kj::HttpService {
 public:
  Endpoints(const kj::HttpHeaderTable& table, const Monitored& monitored) : table_(table), monitored_(monitored) {}

  kj::Promise<void> request(kj::HttpMethod method, kj::StringPtr url, const kj::HttpHeaders& /*headers*/,
                            kj::AsyncInputStream& /*body*/, Response& response) override {
    const std::string_view target = url.cStr(), path = target.substr(0, target.find('?'));
    if (method != kj::HttpMethod::GET && method != kj::HttpMethod::HEAD)
      return response.sendError(405, "Method Not Allowed", table_);
    if (path != "/metrics" && path != "/health") return response.sendError(404, "Not Found", table_);

    const std::string problem = path == "/health" ? monitored_.whyUnfit() : "";
    const bool unfit = !problem.empty();
    const std::string body = path == "/metrics" ? monitored_.metrics().text() : unfit ? problem + "\n" : "ok\n";
    kj::String text = kj::str(body.c_str());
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
  const Monitored& monitored_;
};

}  // namespace

MetricsPage::Labels MetricsPage::withPod(Labels labels, const std::string& pod) {
  std::istringstream parts(pod);
  for (const char* name : {"namespace", "pod", "container"})
    std::getline(parts, labels.emplace_back(Labels::value_type{name}).value, '/');
  return labels;
}

void MetricsPage::add(std::uint64_t value, Labels labels) {
  families_.back().metric.push_back({std::move(labels), {static_cast<double>(value)}, {static_cast<double>(value)}});
}

std::string MetricsPage::text() const { return prometheus::TextSerializer().Serialize(families_); }

void serveMonitoring(const Fd& listening, const Monitored& monitored) {
  for (;; std::this_thread::sleep_for(std::chrono::seconds(1))) {
    try {
      kj::AsyncIoContext io = kj::setupAsyncIo();
      const kj::HttpHeaderTable table;
      Endpoints endpoints(table, monitored);
      kj::HttpServer server(io.provider->getTimer(), table, endpoints);
      auto port = io.lowLevelProvider->wrapListenSocketFd(listening.get());
      server.listenHttp(*port).wait(io.waitScope);
    } catch (const std::exception& problem) {
      log("cannot serve metrics just now: {}", problem.what());
    }
  }
}

}  // namespace fargpu::cli
