#include "backend/worker/visible_gpus.h"

#include <gtest/gtest.h>

namespace fargpu::test {
namespace {

std::string visible(const char* wanted) {
  worker::Gpus granted;
  for (const std::string_view uuid : {"GPU-aa11", "GPU-aa22", "GPU-bb33"}) {
    auto& place = granted.list[granted.count++].uuid;
    uuid.copy(place.data(), place.size());
  }
  return worker::visibleGpus(granted, wanted);
}

TEST(VisibleGpus, UnsetMeansAllThatWereGranted) { EXPECT_EQ(visible(nullptr), "GPU-aa11,GPU-aa22,GPU-bb33"); }

TEST(VisibleGpus, EmptyMeansNone) { EXPECT_EQ(visible(""), ""); }

TEST(VisibleGpus, IndicesKeepTheProgramsOrder) { EXPECT_EQ(visible("2, 0"), "GPU-bb33,GPU-aa11"); }

TEST(VisibleGpus, APrefixOfAUuidMustNameOneGpu) {
  EXPECT_EQ(visible("GPU-B,GPU-aa2"), "GPU-bb33,GPU-aa22");
  EXPECT_EQ(visible("GPU-aa"), "");
}

TEST(VisibleGpus, ABadEntryEndsTheList) {
  for (const char* list : {"1,3,0", "1,-1,0", "1,,0", "1,none,0", "1,GPU-cc44,0", "1,4294967296,0"}) {
    EXPECT_EQ(visible(list), "GPU-aa22") << list;
  }
}

TEST(VisibleGpus, ARepeatedGpuEmptiesTheList) { EXPECT_EQ(visible("0,1,GPU-aa11"), ""); }

}  // namespace
}  // namespace fargpu::test
