#pragma once

#include <string>
#include <vector>

/// The settings and the record of a driver that runs nothing. It fails as the real one does when a
/// call lacks a context, and as during a graph capture when an unsafe call is not relaxed.
struct FakeDriver {
  int version = 13000;  ///< 0 for the toolkit's stub.
  int init_result = 0;
  std::vector<int> compute_capabilities = {90, 86, 75};
  std::string calls;  ///< Those with arguments worth checking, each ended by ';'.
};

extern "C" FakeDriver* fake_driver();
