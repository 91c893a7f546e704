#include "transport/wire/object_table.h"

#include <gtest/gtest.h>

namespace fargpu::test {
namespace {

// A context and a library, a module of both, and a function of the module.
class ObjectTable : public testing::Test {
 protected:
  static constexpr wire::Id kContext = 1, kLibrary = 2, kModule = 3, kFunction = 4;

  ObjectTable() {
    table_.insert(kContext, 'c', {});
    table_.insert(kLibrary, 'l', {});
    table_.insert(kModule, 'm', {kContext, kLibrary});
    table_.insert(kFunction, 'f', {0, kModule});
  }
  std::string living() {
    std::string values;
    for (wire::Id id = 0; id < 10; ++id) {
      if (const char* value = table_.find(id)) values += *value;
    }
    return values;
  }

  wire::ObjectTable<char> table_;
};

TEST_F(ObjectTable, RefusesZeroATakenIdAndAMissingParent) {
  EXPECT_FALSE(table_.insert(0, 'x', {}));
  EXPECT_FALSE(table_.insert(kModule, 'x', {}));
  EXPECT_FALSE(table_.insert(5, 'x', {kContext, 9}));
  EXPECT_FALSE(table_.insert(5, 'x', {5, 0}));
  EXPECT_EQ(living(), "clmf");
}

TEST_F(ObjectTable, ErasingEitherParentErasesAllThatDependOnIt) {
  table_.erase(kLibrary);
  EXPECT_EQ(living(), "c");
}

TEST_F(ObjectTable, ErasingChildrenKeepsTheParent) {
  table_.eraseChildren(kContext);
  EXPECT_EQ(living(), "cl");
}

TEST_F(ObjectTable, AReusedIdDoesNotDieWithItsFormerParent) {
  table_.erase(kContext);
  ASSERT_TRUE(table_.insert(kModule, 'x', {}));
  table_.erase(kLibrary);
  EXPECT_EQ(living(), "x");
}

}  // namespace
}  // namespace fargpu::test
