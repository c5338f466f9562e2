// Memory for the kernels' own use, and advice on the large outputs that they fill.
#pragma once

#include <memory>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "cpu/parallel.h"

namespace vcfast::VCFAST_ISA {

inline constexpr Index kHugePage = 2 << 20;

// Faulting a fresh output in by small pages takes longer than computing it.
template <class T>
void prefer_huge_pages([[maybe_unused]] T* data, [[maybe_unused]] Index count) {
#ifdef MADV_HUGEPAGE
  const auto address = reinterpret_cast<std::intptr_t>(data);
  const Index begin = round_up(address, kHugePage);
  const Index end = (address + count * Index(sizeof(T))) / kHugePage * kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// Threads that meet on a fresh page each clear one, and all but one in vain. This shares the pages
// out first, for an output that the threads will fill side by side.
template <class T>
void fault_in(int threads, T* data, Index count) {
  constexpr Index kStep = kHugePage / sizeof(T);
  prefer_huge_pages(data, count);
  if (threads == 1 || count < 4 * kStep) return;
  parallel_ranges(threads, count, kStep, [&](Index begin, Index end) {
    for (Index at = begin; at < end; at += kStep) data[at] = 0;
  });
}

// Uninitialised and aligned to a cache line.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(Index count) { reserve(count); }

  // Growing forgets the contents.
  T* reserve(Index count) {
    if (count > capacity_) {
      data_.reset();
      data_.reset(static_cast<T*>(::operator new(count * sizeof(T), kAlignment)));
      capacity_ = count;
      prefer_huge_pages(data(), count);
    }
    return data();
  }

  T* data() const { return data_.get(); }
  T& operator[](Index at) const { return data()[at]; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Release {
    void operator()(T* data) const { ::operator delete(data, kAlignment); }
  };

  std::unique_ptr<T, Release> data_;
  Index capacity_ = 0;
};

}  // namespace vcfast::VCFAST_ISA
