// Finds a row's class by scoring fewer than 2 * classes pairs, where a vote would score all.
#pragma once

#include <cmath>

#include "common/types.h"

namespace vcfast {

// Returns the class that wins all of its pairs, and so wins the vote, or -1 if none does.
// score(a, b) gives the score for class a against class b.
template <class Score>
VCFAST_SHARED Index knockout(Index classes, const Score& score) {
  Index winner = 0;
  for (Index rival = 1; rival < classes; ++rival) {
    const double lead = score(winner, rival);
    if (!std::isfinite(lead) || lead == 0) return -1;
    if (lead < 0) winner = rival;
  }
  // It has beaten every later class, but has met only one of the earlier ones.
  for (Index rival = 0; rival < winner; ++rival) {
    if (!(score(winner, rival) > 0)) return -1;
  }
  return winner;
}

}  // namespace vcfast
