#include "driver-shim/core/written_pages.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

namespace fargpu::shim {
namespace {

// Linux's interface, which the headers of the systems that we build on predate.
struct PageRegion {
  std::uint64_t start, end, categories;
};
struct PageScan {
  std::uint64_t size, flags, start, end, walkEnd, regions, regionCount, maxPages;
  std::uint64_t inverted, required, anyOf, returned;
};
constexpr unsigned long kPagemapScan = _IOWR('f', 16, PageScan);
constexpr std::uint64_t kProtectMatching = 1, kFailUnlessWatched = 2, kPageIsWritten = 2;
constexpr std::uint64_t kProtectUnpopulated = 1 << 13, kProtectAsynchronously = 1 << 15;
constexpr int kUserModeOnly = 1;

// A seccomp filter may answer an unusual system call by ending the program.
Fd openFaults() {
  if (::prctl(PR_GET_SECCOMP) != 0) return {};
  Fd faults(static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC | kUserModeOnly)));
  uffdio_api api{.api = UFFD_API, .features = kProtectUnpopulated | kProtectAsynchronously};
  return faults && ::ioctl(faults.get(), UFFDIO_API, &api) == 0 ? std::move(faults) : Fd();
}

}  // namespace

bool WrittenPages::watch(wire::Span pages) {
  if (!std::exchange(tried_, true)) {
    faults_ = openFaults();
    if (faults_) pagemap_ = Fd(::open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
  }
  uffdio_register request{.range = {pages.address, pages.size}, .mode = UFFDIO_REGISTER_MODE_WP};
  return pagemap_ && ::ioctl(faults_.get(), UFFDIO_REGISTER, &request) == 0;
}

std::vector<wire::Span> WrittenPages::find(wire::Span span, bool forget) const {
  const std::uint64_t end = span.address + span.size;
  std::array<PageRegion, 256> regions;
  PageScan scan{.size = sizeof scan,
                .flags = (forget ? kProtectMatching : 0) | kFailUnlessWatched,
                .start = span.address,
                .end = roundUp(end, ::getpagesize()),
                .regions = reinterpret_cast<std::uint64_t>(regions.data()),
                .regionCount = regions.size(),
                .required = kPageIsWritten,
                .returned = kPageIsWritten};
  std::vector<wire::Span> written;
  for (; scan.start < scan.end; scan.start = scan.walkEnd) {
    const int count = ::ioctl(pagemap_.get(), kPagemapScan, &scan);
    if (count < 0 || scan.walkEnd <= scan.start) return {span};
    for (const PageRegion& each : std::span(regions).first(count))
      written.push_back({each.start, std::min(each.end, end) - each.start});
  }
  return written;
}

}  // namespace fargpu::shim
