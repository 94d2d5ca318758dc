#include "cuda/ptxas_report.h"

#include <sstream>

#include "check.h"

namespace wootz::test {

std::vector<std::string> faults_in(const std::string& log) {
  if (!contains(log, "bytes spill stores")) return {"no report from ptxas in: " + log};
  std::vector<std::string> faults;
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    const bool spills = contains(line, "bytes spill stores") &&
                        !contains(line, " 0 bytes spill stores, 0 bytes spill loads");
    const bool serialises = contains(line, "wgmma") && contains(line, "serialized");
    const bool keeps_registers = contains(line, "setmaxnreg") && contains(line, "ignored");
    if (spills || serialises || keeps_registers) faults.push_back(line);
  }
  return faults;
}

}  // namespace wootz::test
