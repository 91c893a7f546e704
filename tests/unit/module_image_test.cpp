#include "transport/wire/module_image.h"

#include <elf.h>
#include <gtest/gtest.h>

namespace fargpu::test {
namespace {

using wire::measureImage;

struct Fatbin {
  std::uint32_t magic = 0xba55ed50;
  std::uint16_t version = 1, headerBytes = 16;
  std::uint64_t bodyBytes = 100;
};

struct Cubin {
  Elf64_Ehdr header{.e_ident = {ELFMAG0, 'E', 'L', 'F'},
                    .e_phoff = sizeof(Elf64_Ehdr) + sizeof(Elf64_Shdr),
                    .e_shoff = sizeof(Elf64_Ehdr),
                    .e_phnum = 1,
                    .e_shnum = 1};
  Elf64_Shdr section{.sh_type = SHT_PROGBITS};
  Elf64_Phdr segment{};
};

TEST(MeasureImage, PtxEndsWithItsNullByte) {
  EXPECT_EQ(measureImage(".version 8.0", 100), 13);
  EXPECT_EQ(measureImage("", 100), 1);
  EXPECT_EQ(measureImage(".version 8.0", 12), std::nullopt);
}

TEST(MeasureImage, AFatbinIsItsHeaderAndBody) {
  const Fatbin image;
  EXPECT_EQ(measureImage(&image, 116), 116);
  EXPECT_EQ(measureImage(&image, 115), std::nullopt);
}

TEST(MeasureImage, RefusesAFatbinWhoseLengthWrapsAround) {
  const Fatbin image{.bodyBytes = UINT64_MAX - 7};
  EXPECT_EQ(measureImage(&image, kGiB), std::nullopt);
}

TEST(MeasureImage, ACubinEndsWithWhicheverPartComesLast) {
  Cubin image;
  EXPECT_EQ(measureImage(&image, kGiB), sizeof image);
  image.section.sh_offset = image.section.sh_size = 500;
  EXPECT_EQ(measureImage(&image, kGiB), 1000);
  image.segment.p_offset = image.segment.p_filesz = 600;
  EXPECT_EQ(measureImage(&image, kGiB), 1200);
  EXPECT_EQ(measureImage(&image, 1199), std::nullopt);
}

TEST(MeasureImage, ASectionWithNoBytesInTheFileAddsNothing) {
  const Cubin image{.section = {.sh_type = SHT_NOBITS, .sh_size = kMiB}};
  EXPECT_EQ(measureImage(&image, kGiB), sizeof image);
}

TEST(MeasureImage, RefusesACubinWhoseTableLiesOutsideIt) {
  Cubin image;
  image.header.e_shoff = UINT64_MAX - 8;
  EXPECT_EQ(measureImage(&image, sizeof image), std::nullopt);
}

TEST(MeasureImage, RefusesAWrapperSinceItHoldsPointers) {
  const wire::FatbinWrapper image;
  EXPECT_EQ(measureImage(&image, sizeof image), std::nullopt);
}

}  // namespace
}  // namespace fargpu::test
