#pragma once

#include <string>
#include <vector>

namespace wootz::test {

/// The lines of a compiler's log that tell of a slow kernel: spilt registers, serialised wgmma, or
/// an ignored setmaxnreg. ptxas counts none of them as a warning. A log without its report is a
/// fault too.
std::vector<std::string> faults_in(const std::string& log);

}  // namespace wootz::test
