#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <future>
#include <semaphore>
#include <thread>

#include "engine/http/transport/routes.h"
#include "engine/http/transport/server.h"
#include "engine/http/transport/work_pool.h"
#include "tests/engine/http/client.h"
#include "tests/support/rejects.h"

namespace baton::http {
namespace {

using namespace std::chrono_literals;
using test::Client;
using test::get_text;
using test::post_text;
using test::Response;
using testing::HasSubstr;
using ExchangePtr = std::shared_ptr<Exchange>;

std::string megabytes(size_t count) { return std::string(count * 1'000'000, 'x'); }

/// /echo answers with the body. /hold hands its exchange to the test.
class Transport : public testing::Test {
 protected:
  void start(const Limits& limits = {}, const std::string& host = "127.0.0.1") {
    Routes routes;
    routes.add("POST", "/echo", [](const Message& message, const ExchangePtr& exchange) {
      exchange->reply(200, "text/plain", message.body);
    });
    routes.add("GET", "/query", [](const Message& message, const ExchangePtr& exchange) {
      exchange->reply(200, "text/plain", message.query);
    });
    routes.add("GET", "/throw", [](const Message&, const ExchangePtr&) { throw std::logic_error("oops"); });
    routes.add("GET", "/hold", [this](const Message&, const ExchangePtr& exchange) {
      exchange->on_hang_up([this] { hung_up_.release(); });
      held_ = exchange;
      holding_.release();
    });
    Listener listener(host, 0);
    port_ = listener.port();
    server_.emplace(std::move(listener), routes, limits);
  }

  ExchangePtr hold(Client& client, const std::string& request = get_text("/hold")) {
    client.send(request);
    if (!holding_.try_acquire_for(1min)) throw std::runtime_error("the request did not arrive");
    return std::move(held_);
  }

  bool sees_hang_up() { return hung_up_.try_acquire_for(1min); }

  int port_ = 0;
  ExchangePtr held_;
  std::counting_semaphore<> holding_{0}, hung_up_{0};
  std::optional<Server> server_;
};

TEST_F(Transport, OneConnectionServesManyRequests) {
  start();
  Client client(port_);
  EXPECT_EQ(client.ask(post_text("/echo", "one")).body, "one");
  EXPECT_EQ(client.ask("\r\n" + post_text("/echo/", "")).status, 200);
  EXPECT_EQ(client.ask(get_text("/query?a=1&b")).body, "a=1&b");
  EXPECT_EQ(client.ask(get_text("http://test/query?c")).body, "c");
  const std::string large = megabytes(3);
  EXPECT_TRUE(client.ask(post_text("/echo", large, "Connection: close\r\n")).body == large);
  EXPECT_EQ(client.read_to_end(), "");
}

TEST_F(Transport, ARequestMayBeCutAnywhere) {
  start();
  Client client(port_), other(port_);
  const std::string request =
      "POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n2;x=y\r\nde\r\n0\r\nT: v\r\n\r\n";
  for (size_t cut = 1; cut < request.size(); ++cut) {
    client.send(request.substr(0, cut));
    other.ask(get_text("/query"));  // the server has had its turn to read the first part
    ASSERT_EQ(client.ask(request.substr(cut)).body, "abcde") << cut;
  }
}

TEST_F(Transport, PipelinedRequestsAreAnsweredInOrder) {
  start();
  Client client(port_);
  std::string requests = get_text("/hold");
  for (int i = 0; i < 1500; ++i) requests += post_text("/echo", std::to_string(i));  // past the read-ahead
  hold(client, requests)->reply(200, "text/plain", "first");
  EXPECT_EQ(client.read_response().body, "first");
  for (int i = 0; i < 1500; ++i) ASSERT_EQ(client.read_response().body, std::to_string(i));
}

TEST_F(Transport, RepliesThatAreReadyReachAClientThatHasFinishedSending) {
  start();
  Client client(port_);
  client.send(post_text("/echo", "a") + post_text("/echo", "b") + post_text("/echo", "c"));
  client.finish_sending();
  for (const char* body : {"a", "b", "c"}) EXPECT_EQ(client.read_response().body, body);
  EXPECT_EQ(client.read_to_end(), "");
}

TEST_F(Transport, AStreamArrivesPieceByPiece) {
  start();
  Client client(port_);
  const ExchangePtr exchange = hold(client);
  exchange->set_header("X-Note", "a\r\nX-Forged: é");
  exchange->begin(200, "text/event-stream");
  EXPECT_EQ(client.read_head().headers.at("X-Note"), "a%0D%0AX-Forged: %C3%A9");
  exchange->write("one");
  EXPECT_EQ(client.read_chunk(), "one");
  exchange->write("");
  exchange->write("two");
  exchange->end();
  exchange->write("too late");
  EXPECT_EQ(client.read_chunk(), "two");
  EXPECT_EQ(client.read_chunk(), std::nullopt);
  EXPECT_EQ(client.ask(post_text("/echo", "next")).body, "next");
  server_->stop(0ms);
  EXPECT_FALSE(hung_up_.try_acquire());
}

TEST_F(Transport, Http10GetsNoChunks) {
  start();
  Client client(port_);
  EXPECT_EQ(client.ask("GET /query HTTP/1.0\r\nConnection: keep-alive\r\n\r\n").headers["Connection"],
            "keep-alive");
  const ExchangePtr exchange = hold(client, "GET /hold HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
  exchange->begin(200, "text/event-stream");
  exchange->write("plain");
  exchange->end();
  const Response response = client.read_response();
  EXPECT_FALSE(response.headers.contains("Transfer-Encoding"));
  EXPECT_EQ(response.body, "plain");
}

TEST_F(Transport, HeadGetsTheLengthButNoBody) {
  start();
  Client client(port_);
  client.send("HEAD /query?abc HTTP/1.1\r\n\r\n");
  EXPECT_EQ(client.read_head().headers["Content-Length"], "3");
  EXPECT_EQ(client.ask(get_text("/query?next")).body, "next");
}

TEST_F(Transport, AClientThatExpectsToContinueIsToldToOrRefused) {
  start({.body_bytes = 10});
  Client client(port_);
  client.send("POST /echo HTTP/1.1\r\nExpect: 100-Continue\r\nContent-Length: 10\r\n\r\n");
  EXPECT_EQ(client.read_head().status, 100);
  EXPECT_EQ(client.ask("0123456789").body, "0123456789");
  EXPECT_EQ(client.ask("POST /echo HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 11\r\n\r\n").status,
            413);
}

TEST_F(Transport, BadRequestsGetJsonErrors) {
  start({.body_bytes = 1000});
  const std::string chunked = "POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
  const std::string chunk = "258\r\n" + std::string(600, 'x') + "\r\n";
  std::string many_headers;
  for (int i = 0; i < 5000; ++i) many_headers += "X-Filler: 1\r\n";
  const std::vector<std::pair<std::string, int>> cases{
      {get_text("/nowhere"), 404},
      {get_text("/echo"), 405},
      {get_text("/throw"), 500},
      {"hello\r\n\r\n", 400},
      {"POST /echo HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400},
      {"POST /echo HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\n", 400},
      {"POST /echo HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400},
      {chunked + "zz\r\n", 400},
      {chunked + "1;" + std::string(100'000, 'x'), 400},
      {chunked + chunk + chunk, 413},
      {post_text("/echo", megabytes(20)), 413},  // all of it is sent before the reply is read
      {get_text("/query", "X-Long: " + std::string(100'000, 'x') + "\r\n"), 431},
      {get_text("/query", many_headers), 431}};
  for (const auto& [request, status] : cases) {
    SCOPED_TRACE(request.substr(0, 80));
    const Response response = Client(port_).ask(request);
    EXPECT_EQ(response.status, status);
    EXPECT_EQ(response.json()["error"]["code"].as_int(), status);
  }
  EXPECT_EQ(Client(port_).ask(post_text("/query", "")).headers["Allow"], "GET, HEAD");
}

TEST_F(Transport, UploadsShareOneBudget) {
  start({.upload_bytes = 100'000});
  const std::string fits(90'000, 'x');
  EXPECT_EQ(Client(port_).ask(post_text("/echo", fits + fits)).status, 503);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(Client(port_).ask(post_text("/echo", fits)).status, 200);
}

TEST_F(Transport, S31AHangUpIsSeenWithoutWriting) {
  start();
  for (const bool streamed : {false, true}) {
    for (const size_t pipelined : {0, 80'000}) {
      Client client(port_);
      const ExchangePtr exchange = hold(client, get_text("/hold") + std::string(pipelined, 'x'));
      if (streamed) {
        exchange->begin(200, "text/event-stream");
        client.read_head();
      }
      client.close();
      ASSERT_TRUE(sees_hang_up());
      bool told_at_once = false;
      exchange->on_hang_up([&] { told_at_once = true; });
      EXPECT_TRUE(told_at_once);
    }
  }
}

TEST_F(Transport, SilentAndSlowSendersAreCutOff) {
  start({.read = 100ms});
  EXPECT_EQ(Client(port_).read_to_end(), "");
  Client slow(port_);
  slow.send("POST /echo HTTP/1.1\r\nContent-Length: 100000\r\n\r\n");
  for (int i = 0; i < 6000 && !slow.has_input(); ++i) {
    slow.send("x");
    std::this_thread::sleep_for(10ms);
  }
  EXPECT_TRUE(slow.has_input());
}

TEST_F(Transport, AStalledRequestGets408AndAnIdleConnectionIsClosed) {
  start({.idle = 50ms, .read = 2s});
  Client idle(port_);
  EXPECT_EQ(idle.ask(post_text("/echo", "a")).body, "a");
  EXPECT_EQ(Client(port_).ask("GET /query HT").status, 408);
  EXPECT_TRUE(idle.has_input());
  EXPECT_EQ(idle.read_to_end(), "");
}

TEST_F(Transport, AReplyMayTakeLongerThanAnyDeadline) {
  start({.idle = 10ms, .read = 1s, .write = 10ms});
  Client client(port_);
  const ExchangePtr exchange = hold(client);
  Client(port_).read_to_end();  // returns once the longest deadline has passed
  exchange->reply(200, "text/plain", "late");
  EXPECT_EQ(client.read_response().body, "late");
}

TEST_F(Transport, AClientThatStopsReadingIsDroppedAtTheDeadline) {
  start({.write = 50ms});
  Client client(port_);
  const ExchangePtr exchange = hold(client);
  exchange->begin(200, "text/plain");
  exchange->write(megabytes(30));
  EXPECT_TRUE(sees_hang_up());
}

TEST_F(Transport, AClientTooFarBehindIsDropped) {
  start({.unsent_bytes = 1'000'000, .write = 1h});
  Client client(port_);
  const ExchangePtr exchange = hold(client);
  exchange->begin(200, "text/plain");
  for (int i = 0; i < 100; ++i) exchange->write(std::string(500'000, 'x'));
  EXPECT_TRUE(sees_hang_up());
  EXPECT_EQ(Client(port_).ask(post_text("/echo", "fine")).body, "fine");
}

TEST_F(Transport, ASurplusClientIsAnsweredOnceAndSentAway) {
  start({.connections = 1, .surplus = 1, .turn = 1h});
  Client first(port_), second(port_), third(port_);
  EXPECT_EQ(second.ask(post_text("/echo", "second")).body, "second");
  EXPECT_EQ(second.read_to_end(), "");
  EXPECT_EQ(third.ask(post_text("/echo", "third")).body, "third");  // though `second` has not closed its end
  for (int i = 0; i < 2; ++i) EXPECT_EQ(first.ask(post_text("/echo", "first")).body, "first");
}

TEST_F(Transport, SurplusClientsThatAreSilentOrSlowMakeWay) {
  start({.connections = 1, .surplus = 1, .read = 1h, .turn = 10ms});
  Client first(port_), silent(port_), slow(port_);
  slow.send("POST /echo HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf");
  EXPECT_EQ(silent.read_response().status, 429);
  EXPECT_EQ(slow.read_response().status, 429);
  EXPECT_EQ(first.ask(post_text("/echo", "first")).body, "first");
}

TEST_F(Transport, ClientsPastTheSurplusWaitTheirTurn) {
  start({.connections = 1, .surplus = 0});
  Client first(port_), second(port_);
  second.send(post_text("/echo", "second"));
  for (int i = 0; i < 10; ++i) first.ask(get_text("/query"));
  EXPECT_FALSE(second.has_input());
  first.close();
  EXPECT_EQ(second.read_response().body, "second");
}

TEST_F(Transport, ItSurvivesRunningOutOfDescriptors) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "UBSan needs two descriptors to check a virtual call";
#endif
  start();
  Client early(port_);
  early.ask(get_text("/query"));
  rlimit before{};
  getrlimit(RLIMIT_NOFILE, &before);
  const rlimit few{.rlim_cur = 64, .rlim_max = before.rlim_max};
  setrlimit(RLIMIT_NOFILE, &few);
  std::vector<FileDescriptor> taken;
  while (taken.empty() || taken.back()) taken.emplace_back(dup(STDERR_FILENO));
  early.ask(get_text("/query"));
  taken.front() = FileDescriptor();  // one for the client's end, and none for the server's

  Client late(port_);
  late.send(post_text("/echo", "late"));
  for (int i = 0; i < 10; ++i) EXPECT_EQ(early.ask(post_text("/echo", "early")).body, "early");
  EXPECT_FALSE(late.has_input());
  taken.clear();
  setrlimit(RLIMIT_NOFILE, &before);
  EXPECT_EQ(late.read_response().body, "late");
}

TEST_F(Transport, StoppingSendsWhatIsQueuedAndCutsTheRestShort) {
  start();
  Client answered(port_), waiting(port_), streamed(port_);
  const std::string large = megabytes(20);
  hold(answered)->reply(200, "text/plain", large);
  const ExchangePtr open = hold(waiting), stream = hold(streamed);
  stream->begin(200, "text/plain", "goodbye");
  stream->write("hello, ");
  auto stopped = std::async(std::launch::async, [&] { server_->stop(1min); });
  EXPECT_TRUE(sees_hang_up() && sees_hang_up());
  EXPECT_EQ(answered.read_response().body.size(), large.size());
  stopped.get();
  EXPECT_THROW(Client{port_}, std::system_error);
  server_.reset();
  open->reply(200, "text/plain", "the server has gone");
  bool told_late = false;
  open->on_hang_up([&] { told_late = true; });
  EXPECT_TRUE(told_late);
  EXPECT_FALSE(hung_up_.try_acquire());
  EXPECT_EQ(waiting.read_response().status, 503);
  EXPECT_EQ(waiting.read_to_end(), "");
  EXPECT_EQ(streamed.read_response().body, "hello, goodbye");
  EXPECT_EQ(Listener("127.0.0.1", port_).port(), port_);  // in spite of the connections that linger
}

TEST_F(Transport, StoppingDoesNotWaitForEverForAReader) {
  start({.write = 1h});
  Client client(port_);
  hold(client)->reply(200, "text/plain", megabytes(30));
  server_->stop(10ms);
  EXPECT_LT(client.read_to_end().size(), 30'000'000);
}

TEST_F(Transport, ItServesIpv6) {
  const std::string outcome = test::rejection([&] { start({}, "[::1]"); });
  if (outcome != "(accepted)") GTEST_SKIP() << outcome;
  EXPECT_EQ(Client(port_, true).ask(post_text("/echo", "six")).body, "six");
  EXPECT_THAT(Listener("::1", 0).url(), testing::StartsWith("http://[::1]:"));
}

TEST(Listener, APortIsTakenAtOnceButRefusesClientsUntilItListens) {
  const Listener first("localhost", 0);
  EXPECT_THAT(test::rejection([&] { Listener("127.0.0.1", first.port()); }), HasSubstr("--port"));
  EXPECT_THROW(Client{first.port()}, std::system_error);
  EXPECT_THAT(test::rejection([] { Listener("127.0.0.1", 65536); }), HasSubstr("--port"));
  EXPECT_THAT(test::rejection([] { Listener("", 0); }), HasSubstr("--host"));
}

TEST(Listener, SocketsCloseOnExecAndSendWithoutDelay) {
  Listener listener("127.0.0.1", 0);
  listener.listen();
  const Client client(listener.port());
  pollfd arrival{.fd = listener.descriptor(), .events = POLLIN};
  ASSERT_EQ(poll(&arrival, 1, 60'000), 1);
  const FileDescriptor accepted(listener.accept());
  EXPECT_EQ(fcntl(listener.descriptor(), F_GETFD), FD_CLOEXEC);
  EXPECT_EQ(fcntl(accepted.get(), F_GETFD), FD_CLOEXEC);
  int no_delay = 0;
  socklen_t size = sizeof no_delay;
  getsockopt(accepted.get(), IPPROTO_TCP, TCP_NODELAY, &no_delay, &size);
  EXPECT_NE(no_delay, 0);
}

TEST(WorkPool, ALongJobHoldsItsRoomButNotTheOtherThreads) {
  std::counting_semaphore<> go{0}, done{0};
  WorkPool pool(2, 10);
  EXPECT_TRUE(pool.try_post(8, [&] { go.acquire(); }));
  EXPECT_FALSE(pool.try_post(3, [] {}));
  EXPECT_TRUE(pool.try_post(2, [&] { done.release(); }));
  EXPECT_TRUE(done.try_acquire_for(1min));
  go.release();
  pool.wait_until_idle(std::chrono::steady_clock::now() + 1min);
  EXPECT_TRUE(pool.try_post(10, [] {}));
  pool.stop();
  EXPECT_FALSE(pool.try_post(0, [] {}));
}

}  // namespace
}  // namespace baton::http
