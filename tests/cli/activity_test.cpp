#include "tests/system/system_test.h"
#include "transport/auth/admission.h"

namespace fargpu::test {
namespace {

using testing::ContainsRegex;

class Watching : public SystemTest {
 protected:
  nlohmann::json activity() { return statusOf(onHost({}))["serving"]["activity"]; }

  // The status code, and then the body.
  static std::string fetch(const Address& address, const std::string& target) {
    const char* script =
        "import http.client, sys; c = http.client.HTTPConnection(sys.argv[1], timeout=30);"
        "c.request('GET', sys.argv[2]); r = c.getresponse(); print(r.status, r.read().decode(), end='')";
    return mustRun({"python3", "-c", script, address.text(), target});
  }
  static Address metricsOf(const Words& fargpu) {
    return must(Address::parse(statusOf(fargpu)["serving"]["metrics"].get<std::string>()));
  }
};

TEST_F(Watching, BothSidesSeeASessionsMemoryAndTraffic) {
  serveAndPair({"--gpus", "1"});
  Process program(scenario({"upload=3", "download=1", "allocate=8", "pause"}));
  program.awaitLine("paused");
  for (const nlohmann::json& seen : {activity(), statusOf(onClient({}))["host"]["activity"]}) {
    ASSERT_EQ(seen["sessions"].size(), 1);
    const nlohmann::json& session = seen["sessions"][0];
    EXPECT_EQ(session["invite"], "alice");
    EXPECT_EQ(session["transport"], "tcp");
    EXPECT_EQ(session["pid"], program.pid());
    EXPECT_EQ(session["received"].get<std::size_t>() / kMiB, 3);
    EXPECT_EQ(session["sent"].get<std::size_t>() / kMiB, 1);
    EXPECT_EQ(session["memory"].get<std::size_t>() / kMiB, 12);
    EXPECT_EQ(seen["gpus"].back()["memory"], session["memory"]);
  }
  EXPECT_EQ(activity()["gpus"][0]["sessions"], 0);
  const auto showsIt =
      ContainsRegex("alice +127.0.0.1 +" + std::to_string(program.pid()) + " .* 12.0 MiB +3.0 MiB +1.0 MiB .*TLS");
  for (const Words& command : {onHost({"top"}), onClient({"top"}), onHost({"status"})})
    EXPECT_THAT(mustRun(command), showsIt);
}

TEST_F(Watching, AClientSeesNothingOfAnotherInviteAndCannotClearIt) {
  serveAndPair();
  Process program(scenario({"allocate=8", "pause"}));
  program.awaitLine("paused");
  const Invite bob = invite({"--gpus", "0"}, "bob");
  storePairing(bob);
  const nlohmann::json seen = statusOf(onClient({}))["host"]["activity"];
  EXPECT_THAT(seen.dump(), Not(HasSubstr("alice")));
  ASSERT_EQ(seen["gpus"].size(), 1);
  EXPECT_EQ(seen["gpus"][0]["memory"], 0);
  EXPECT_EQ(must(askHost({bob}, "clear alice")), "");
}

TEST_F(Watching, MetricsKeepTheCountsOfSessionsThatHaveEnded) {
  serveAndPair();
  mustRun(scenario({"upload=3"}));
  host().awaitLine("alice's session in process");
  Invite wrong = invite({}, "bob");
  wrong.secret.back() ^= std::byte{1};
  EXPECT_FALSE(applyTo({wrong}, false));
  host().awaitLine("refused");
  const Address metrics = metricsOf(onHost({}));
  EXPECT_EQ(metrics.host, "127.0.0.1");
  EXPECT_THAT(
      fetch(metrics, "/metrics"),
      AllOf(testing::StartsWith("200 # HELP"), HasSubstr("\nfargpu_sessions_started_total{invite=\"alice\"} 1\n"),
            ContainsRegex("\nfargpu_received_bytes_total.invite=\"alice\". 31[0-9]{5}\n"),
            HasSubstr("\nfargpu_refusals_total 1\n"), Not(HasSubstr("bob"))));
  EXPECT_THAT(fetch(metrics, "/other"), testing::StartsWith("404"));
}

TEST_F(Watching, HealthFailsWhileDraining) {
  serveAndPair();
  const Address metrics = metricsOf(onHost({}));
  Process program(scenario({"compute", "pause"}));
  program.awaitLine("paused");
  EXPECT_EQ(fetch(metrics, "/health"), "200 ok\n");
  ::kill(host().pid(), SIGTERM);
  host().awaitLine("waiting for 1 running sessions");
  EXPECT_EQ(fetch(metrics, "/health"), "503 draining\n");
}

TEST_F(Watching, TwoServersOnOneMachineEachHaveTheirMetrics) {
  serve();
  Process second(onClient({"serve", "--driver", "soft", "--listen", "127.0.0.1:0"}));
  second.awaitLine("serving on ");
  const Address first = metricsOf(onHost({}));
  EXPECT_NE(first.port, metricsOf(onClient({})).port);
  EXPECT_THAT(run(onHost({"serve", "--driver", "soft", "--listen", "127.0.0.1:0", "--metrics", first.text()})),
              FailsSaying("cannot listen on " + first.text()));
}

TEST_F(Watching, AHostOnIpv6IsReachedByItsClientAndItsOperator) {
  if (!listenTcp({"::1", 0})) GTEST_SKIP() << "this machine has no IPv6";
  serve({"--metrics", "[::1]:0"}, "[::1]:0");
  mustRun(onClient({"pair", invite().text()}));
  EXPECT_THAT(run(scenario({"compute"})), Computes());
  EXPECT_EQ(activity()["invites"]["alice"]["started"], 1);
  EXPECT_EQ(fetch(metricsOf(onHost({})), "/health"), "200 ok\n");
}

TEST_F(Watching, MetricsCanBeTurnedOff) {
  serve({"--metrics", "off"});
  EXPECT_EQ(statusOf(onHost({}))["serving"]["metrics"], "");
  EXPECT_THAT(host().stop(SIGTERM).err, Not(HasSubstr("metrics")));
}

TEST_F(Watching, StatusShowsAnInvitesLimits) {
  invite({"--sessions", "3", "--pinned", "2gb"});
  EXPECT_THAT(mustRun(onHost({"status"})), HasSubstr("at most 3 sessions, at most 2048 MiB pinned"));
  EXPECT_THAT(run(onHost({"invite", "bob", "--sessions", "0"})), FailsSaying("'0' is not a count"));
  EXPECT_THAT(run(onHost({"invite", "bob", "--sessions", "257"})), FailsSaying("at most 256 sessions"));
}

}  // namespace
}  // namespace fargpu::test
