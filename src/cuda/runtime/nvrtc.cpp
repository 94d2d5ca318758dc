#include "cuda/runtime/nvrtc.h"

#include <algorithm>
#include <filesystem>
#include <memory>
#include <set>

#include "cuda/runtime/embedded_headers.h"
#include "cuda/runtime/shared_library.h"

namespace wootz::detail::cuda {
namespace {

/// The files that `source` names as an #include would, apart from the embedded headers.
std::set<std::string> files_named_in(const std::string& source) {
  std::set<std::string> files;
  for (std::size_t at = 0; (at = source.find_first_of("\"<", at)) != std::string::npos; ++at) {
    const std::size_t end = source.find_first_of(source[at] == '<' ? ">\n" : "\"\n", at + 1);
    const std::string name = source.substr(at + 1, end - at - 1);
    std::error_code error;
    if (std::filesystem::is_regular_file(name, error)) files.insert(name);
  }
  for (const char* name : embedded_headers().names) files.erase(name);
  return files;
}

}  // namespace

Nvrtc::Nvrtc(const NvrtcFiles& files) try {
  // NVRTC asks the loader for its builtins by name, which in a wheel works only if they are open.
  const SharedLibrary builtins(files.builtins);
  const SharedLibrary library(files.library);
  library.bind(error_string_, "nvrtcGetErrorString");
  library.bind(architecture_count_, "nvrtcGetNumSupportedArchs");
  library.bind(architectures_, "nvrtcGetSupportedArchs");
  library.bind(create_, "nvrtcCreateProgram");
  library.bind(destroy_, "nvrtcDestroyProgram");
  library.bind(compile_, "nvrtcCompileProgram");
  library.bind(log_size_, "nvrtcGetProgramLogSize");
  library.bind(log_, "nvrtcGetProgramLog");
  library.bind(cubin_size_, "nvrtcGetCUBINSize");
  library.bind(cubin_, "nvrtcGetCUBIN");
} catch (const DeviceError& error) {
  throw DeviceError("NVRTC does not open (" + std::string(error.what()) + "): reinstall it");
}

bool Nvrtc::supports(const std::string& architecture) const {
  int count = 0;
  check(architecture_count_(&count));
  std::vector<int> numbers(count);
  check(architectures_(numbers.data()));
  return std::ranges::any_of(numbers, [&](int number) {
    const std::string name = "sm_" + std::to_string(number);
    return architecture == name || architecture == name + "a";
  });
}

Compiled Nvrtc::compile(const std::string& source, const std::vector<std::string>& options) const {
  const EmbeddedHeaders headers = embedded_headers();
  std::vector<const char*> names(headers.names.begin(), headers.names.end());
  std::vector<const char*> texts(headers.texts.begin(), headers.texts.end());
  // The cache's key would miss an edit of such a file. Hiding it lets the preprocessor decide
  // whether it is really included.
  const std::set<std::string> files = files_named_in(source);
  for (const std::string& file : files) {
    names.push_back(file.c_str());
    texts.push_back("#error only Wootz headers can be included; pass this file as a source\n");
  }
  void* program = nullptr;
  check(create_(&program, source.c_str(), "kernel.cu", static_cast<int>(names.size()), texts.data(),
                names.data()));
  const std::unique_ptr<void*, int (*)(void**)> destroy_at_end(&program, destroy_);

  std::vector<const char*> arguments(options.size());
  std::ranges::transform(options, arguments.begin(), [](auto& option) { return option.c_str(); });
  const int result = compile_(program, static_cast<int>(arguments.size()), arguments.data());

  const auto fetch = [&](auto size_of, auto copy) {
    std::size_t bytes = 0;
    check(size_of(program, &bytes));
    std::string contents(bytes, '\0');
    check(copy(program, contents.data()));
    return contents;
  };
  std::string log = fetch(log_size_, log_);
  std::erase(log, '\0');
  if (result != 0) {
    throw DeviceError("compiling a kernel failed (" + std::string(error_string_(result)) + "):\n" +
                      log);
  }
  return {fetch(cubin_size_, cubin_), log};
}

void Nvrtc::check(int result) const {
  if (result != 0) throw DeviceError("NVRTC failed: " + std::string(error_string_(result)));
}

}  // namespace wootz::detail::cuda
