#pragma once

#include <prometheus/metric_family.h>

#include <functional>

#include "transport/base/fd.h"

// The HTTP endpoints of `fargpu serve` and of the device plugin.
namespace fargpu::cli {

class MetricsPage {
 public:
  using Labels = std::vector<prometheus::ClientMetric::Label>;

  // `pod` is NAMESPACE/POD/CONTAINER.
  static Labels withPod(Labels labels, const std::string& pod);

  void begin(const char* name, prometheus::MetricType type, const char* help) {
    families_.push_back({name, help, type});
  }
  void add(std::uint64_t value, Labels labels = {});
  std::string text() const;

 private:
  std::vector<prometheus::MetricFamily> families_;
};

struct Monitored {
  std::function<MetricsPage()> metrics;
  std::function<std::string()> whyUnfit;  // Empty if all is well.
};

// Answers GET /metrics and /health on `listening`, for as long as the process lasts.
[[noreturn]] void serveMonitoring(const Fd& listening, const Monitored& monitored);

}  // namespace fargpu::cli
