#include "cuda/runtime/disk_cache.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <chrono>
#include <csignal>

#include "sandbox.h"

using namespace wootz::test;
using namespace wootz::detail::cuda;

namespace {

constexpr uid_t nobody = 65534;

std::string big_value() { return std::string(100'000, 'v') + std::string("\0\n\xff", 3); }

void set_mode(const fs::path& path, int mode) { fs::permissions(path, fs::perms(mode)); }

/// Permissions do not bind root.
void stop_being_root() {
  if (geteuid() == 0) CHECK(setgid(nobody) == 0 && setuid(nobody) == 0);
}

/// A write past the limit is cut short there. The next one raises SIGXFSZ, or fails without it.
void limit_file_size(rlim_t bytes) {
  const rlimit limit = {bytes, bytes};
  CHECK(setrlimit(RLIMIT_FSIZE, &limit) == 0);
}

}  // namespace

TEST(another_process_reads_what_was_stored) {
  const Sandbox box;
  const fs::path directory = box.path() / "a b" / "$HOME;*%s\n\xc3\xa9";
  in_child([&] {
    DiskCache(directory).store("key", big_value());
    return "";
  });
  const DiskCache cache(directory);
  CHECK(cache.load("key") == big_value());
  CHECK(!cache.load("other key"));
  CHECK(cache.status().entries == 1 && cache.status().problem.empty());
  CHECK(cache.status().bytes > std::ssize(big_value()));
}

TEST(looking_creates_nothing) {
  const Sandbox box;
  const DiskCache cache(box.path() / "not" / "yet");
  CHECK(!cache.load("key") && cache.status().problem.empty() && box.files().empty());
}

TEST(folders_and_entries_are_private_whatever_the_umask) {
  const Sandbox box;
  in_child([&] {
    umask(0);
    DiskCache(box.path() / "parent" / "cache").store("key", "value");
    return "";
  });
  int seen = 0;
  for (const auto& file : fs::recursive_directory_iterator(box.path())) {
    CHECK(file.status().permissions() == fs::perms(file.is_directory() ? 0700 : 0600));
    ++seen;
  }
  CHECK(seen == 3);
}

TEST(every_truncation_and_changed_byte_is_a_miss_until_stored_again) {
  const Sandbox box;
  DiskCache cache(box.path());
  cache.store("key", "value");
  const fs::path entry = box.files().at(0);
  const std::string intact = read_file(entry);
  for (std::size_t at = 0; at < intact.size(); ++at) {
    std::string changed = intact;
    changed[at] ^= 1;
    for (const std::string& damaged : {changed, intact.substr(0, at), intact + "x"}) {
      write_file(entry, damaged);
      CHECK(!cache.load("key"));
    }
  }
  cache.store("key", "value");
  CHECK(cache.load("key") == "value" && box.files().size() == 1);
}

TEST(an_entry_under_another_keys_name_is_a_miss) {
  const Sandbox box;
  DiskCache cache(box.path());
  cache.store("key", "first");
  const fs::path entry = box.files().at(0);
  fs::remove(entry);
  cache.store("key2", "second");
  fs::rename(box.files().at(0), entry);
  CHECK(!cache.load("key"));
}

TEST(a_pipe_in_an_entrys_place_is_replaced) {
  const Sandbox box;
  DiskCache cache(box.path());
  cache.store("key", "value");
  const fs::path entry = box.files().at(0);
  CHECK(fs::remove(entry) && mkfifo(entry.c_str(), 0600) == 0);
  CHECK(!cache.load("key"));
  cache.store("key", "value");
  CHECK(cache.load("key") == "value");
}

TEST(concurrent_processes_always_read_whole_entries) {
  const Sandbox box;
  const fs::path directory = box.path() / "made" / "by" / "all";
  const auto store_and_load = [&]() -> std::string {
    DiskCache cache(directory);
    for (int round = 0; round < 60; ++round) {
      const std::string key = std::to_string(round % 3);
      cache.store(key, key + big_value());
      if (cache.load(key) != key + big_value()) return "lost an entry";
    }
    return "ok" + cache.status().problem;
  };
  std::vector<Child> children;
  while (children.size() < 8) children.emplace_back(store_and_load);
  for (const Child& child : children) CHECK(child.finish() == "ok");
  CHECK(std::distance(fs::directory_iterator(directory), {}) == 3);
}

TEST(a_kill_in_mid_write_harms_nothing_and_its_leftover_goes) {
  const Sandbox box;
  DiskCache cache(box.path());
  cache.store("key", "old");
  write_file(box.path() / "notes.partial", "not ours");
  check_contains(in_child([&] {
                   signal(SIGXFSZ, [](int) { raise(SIGKILL); });
                   limit_file_size(1000);
                   cache.store("key", big_value());
                   return "";
                 }),
                 "died: 9");
  CHECK(cache.load("key") == "old" && cache.status().entries == 1);

  cache.store("key", "new");
  CHECK(box.files().size() == 3);  // So young a leftover could be a live writer's.
  for (const fs::path& file : box.files()) {
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::minutes(2));
  }
  cache.store("other key", "value");
  CHECK(box.files().size() == 3 && cache.status().entries == 2 && cache.load("key") == "new");
}

TEST(a_process_that_dies_or_throws_in_its_turn_holds_nobody_up) {
  const Sandbox box;
  DiskCache cache(box.path());
  const auto start = std::chrono::steady_clock::now();
  const auto make_in_child = [&](const std::function<std::string()>& make) {
    return in_child([&] { return cache.load_or_make("key", make); });
  };
  check_contains(make_in_child([]() -> std::string { _exit(1); }), "died");
  check_contains(make_in_child([]() -> std::string { throw std::runtime_error("no"); }), "threw");
  CHECK(make_in_child([] { return "value"; }) == "value");
  CHECK(make_in_child([] { return "other"; }) == "value" && box.files().size() == 1);
  CHECK(std::chrono::steady_clock::now() - start < std::chrono::seconds(20));
}

TEST(a_write_that_runs_out_of_room_is_reported_and_leaves_nothing) {
  const Sandbox box;
  check_contains(in_child([&] {
                   signal(SIGXFSZ, SIG_IGN);
                   limit_file_size(1000);
                   DiskCache cache(box.path());
                   cache.store("key", big_value());
                   return cache.status().problem;
                 }),
                 "was not stored");
  CHECK(box.files().empty());
}

TEST(a_read_only_home_is_reported) {
  const Sandbox home;
  set_mode(home.path(), 0555);
  check_contains(in_child([&] {
                   stop_being_root();
                   DiskCache cache(home.path() / ".cache" / "wootz");
                   cache.store("key", "value");
                   CHECK(!cache.load("key"));
                   return cache.status().problem;
                 }),
                 "cannot write to " + home.path().string());
}

TEST(a_file_in_the_folders_place_is_reported) {
  const Sandbox box;
  write_file(box.path() / "file", "text");
  for (const char* name : {"file", "file/cache"}) {
    DiskCache cache(box.path() / name);
    cache.store("key", "value");
    CHECK(!cache.load("key"));
    check_contains(cache.status().problem, "Not a directory");
  }
}

TEST(a_moved_cache_is_read_without_write_access) {
  const Sandbox built;
  const Sandbox moved;
  DiskCache(built.path()).store("key", "value");
  fs::copy(built.path(), moved.path());
  set_mode(moved.files().at(0), 0444);
  set_mode(moved.path(), 0555);
  check_contains(in_child([&] {
                   stop_being_root();
                   const DiskCache cache(moved.path());
                   return cache.load("key").value_or("miss") + ", " + cache.status().problem;
                 }),
                 "value, new kernels stay in memory");
}

TEST(a_folder_that_others_can_write_is_neither_read_nor_written) {
  const Sandbox box;
  DiskCache cache(box.path());
  cache.store("key", "value");
  for (const int mode : {0770, 0707, 01777}) {
    set_mode(box.path(), mode);
    cache.store("other key", "value");
    CHECK(!cache.load("key") && box.files().size() == 1);
    check_contains(cache.status().problem, "other users can write");
  }
}

TEST(an_entry_that_others_can_write_is_not_read_but_replaced) {
  const Sandbox box;
  DiskCache cache(box.path());
  cache.store("key", "value");
  set_mode(box.files().at(0), 0666);
  CHECK(!cache.load("key"));
  check_contains(cache.status().problem, "other users can write");
  cache.store("key", "value");
  CHECK(cache.load("key") == "value" && cache.status().problem.empty());
}

TEST(what_another_user_owns_is_not_read) {
  if (geteuid() != 0) throw Skip("only root can give a file away");
  const Sandbox box;
  DiskCache cache(box.path());
  cache.store("key", "value");
  for (const fs::path& path : {box.files().at(0), box.path()}) {
    CHECK(chown(path.c_str(), nobody, nobody) == 0 && !cache.load("key"));
    check_contains(cache.status().problem, "another user owns it");
    CHECK(chown(path.c_str(), 0, 0) == 0 && cache.load("key") == "value");
  }
}

TEST(the_environment_chooses_the_folder) {
  const Sandbox home;
  const auto chosen = [](const char* wootz, const char* xdg, const fs::path& home) {
    return in_child([&] {
      setenv("WOOTZ_CACHE_DIR", wootz, 1);
      setenv("XDG_CACHE_HOME", xdg, 1);
      setenv("HOME", home.c_str(), 1);
      return kernel_cache().directory().string();
    });
  };
  CHECK(chosen("/chosen", "/xdg", home.path()) == "/chosen");
  CHECK(chosen("relative", "", home.path()) == fs::current_path() / "relative");
  CHECK(chosen("", "/xdg", home.path()) == "/xdg/wootz");
  CHECK(chosen("", "relative", home.path()) == home.path() / ".cache/wootz");
  CHECK(chosen("", "", home.path() / "missing").empty());
  CHECK(chosen("", "", "").empty());
}
