// Random numbers without a state, so that any thread on either back end can draw the same one.
#pragma once

#include "common/types.h"

namespace vcfast {

// The SplitMix64 finaliser. For a given seed it is a bijection of the item, so draws never tie.
VCFAST_SHARED std::uint64_t random_bits(Index seed, Index item) {
  std::uint64_t bits = std::uint64_t(seed) + std::uint64_t(item) * 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31);
}

}  // namespace vcfast
