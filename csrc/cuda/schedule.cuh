// Gives each problem of a batch to a team that suits its size.
//
// Only the device knows the sizes. So one kernel has a phase for threads, one for warps and one for
// blocks, each of which passes over the others' problems. They share the same shared memory in
// turn, and only problems too large for that need another launch.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/problem.cuh"

namespace vcfast::cuda {

inline constexpr int kSmallBlockThreads = 256;

// A small block has shared memory for this many rows a thread. The odd spare puts the threads'
// shares on different banks.
inline constexpr int kRowsPerThread = 5;
inline constexpr int kWarpRows = kRowsPerThread * kWarpSize;
inline constexpr int kSmallBlockRows = kRowsPerThread * kSmallBlockThreads;
template <class T>
inline constexpr int kThreadDoubles = ceil_div(kRowsPerThread * kWorkspaceRowBytes<T>, 8) | 1;

// With 512 threads on a multiprocessor each has 128 registers, which is too few in float64.
template <class T>
inline constexpr int kLargeBlockThreads = sizeof(T) == sizeof(float) ? 512 : 256;

template <class T>
inline constexpr int kResidentSmallBlocks = kLargeBlockThreads<T> / kSmallBlockThreads;

// A thread takes longer than a warp, so it pays only where warps would have several problems each.
inline constexpr Index kLeastPairsForThreads = 8192;

struct SizeRange {
  Index least;
  Index most;
};

// Problems are numbered by candidate and then by pair index, counting only the present classes.
template <class T>
VCFAST_DEVICE Problem<T> numbered_problem(const Batch<T>& batch, Index number) {
  const Index per_candidate = batch.problem_count();
  const Index candidate =
      batch.candidates == 1 ? 0 : number / per_candidate;  // spares VCLoss a division
  return batch.problem(candidate, pair_from_number(number - candidate * per_candidate));
}

template <class T>
VCFAST_DEVICE bool is_due(const Batch<T>& batch, const Problem<T>& problem, SizeRange sizes) {
  return sizes.least <= problem.size() && problem.size() <= sizes.most &&
         batch.is_running(problem.result_at);
}

VCFAST_DEVICE double* workspace_memory() {
  return reinterpret_cast<double*>(&shared_memory<BlockTeam::Shared>() + 1);
}

// A team has every `teams`-th problem. A warp looks at 32 of them at once, one in each lane. The
// warps of a block all reach the same answer, because a status is written only by its own team, and
// only after barriers that follow the look.
//
// A Solver has a Batch<T> called op.batch, and solve(rows, workspace).
template <class T, class Team, class Solver>
VCFAST_DEVICE void solve_own_problems(const Solver& solver, SizeRange sizes, Index team,
                                      Index teams, double* memory) {
  constexpr bool kIsAlone = std::is_same_v<Team, ThreadTeam>;
  const Batch<T>& batch = solver.op.batch;
  // With a class for nearly every row no pair is large, and looking would take long.
  const Index classes = *batch.classes.count,
              others = batch.program == Program::ball ? 0 : classes - 2;
  if (batch.classes.starts[classes] - others < sizes.least) return;

  // One layout for every size keeps the vectors' addresses out of a thread's registers.
  Workspace<T, Team> workspace(memory, int(sizes.most));
  // Counted anew each time, since a solve has no register to spare for it.
  const auto problems = [&] { return batch.candidates * batch.problem_count(); };
  for (Index first = team; first < problems(); first += teams * (kIsAlone ? 1 : kWarpSize)) {
    const Index number = first + (kIsAlone ? 0 : teams * lane());
    const bool due = number < problems() && is_due(batch, numbered_problem(batch, number), sizes);
    for (unsigned lanes = kIsAlone ? due : __ballot_sync(kAllLanes, due); lanes != 0;
         lanes &= lanes - 1) {
      const Rows<T> rows(numbered_problem(batch, first + teams * (__ffs(int(lanes)) - 1)));
      solver.solve(rows, workspace);
      Team::sync();  // the next problem takes the same memory
    }
  }
}

// Neighbouring warps' problems go to different blocks, so that a few have a multiprocessor each.
template <class T, class Solver>
__global__ void __launch_bounds__(kSmallBlockThreads, kResidentSmallBlocks<T>)
    solve_small_kernel(Solver solver) {
  const auto share_of = [](int thread) { return workspace_memory() + thread * kThreadDoubles<T>; };
  Index least = 1;
  if (solver.op.batch.problem_count() >= kLeastPairsForThreads) {
    solve_own_problems<T, ThreadTeam>(solver, {1, kRowsPerThread}, thread_in_grid(),
                                      threads_in_grid(), share_of(int(threadIdx.x)));
    least = kRowsPerThread + 1;
    __syncwarp();
  }
  solve_own_problems<T, WarpTeam>(solver, {least, kWarpRows},
                                  Index(warp_in_block()) * gridDim.x + blockIdx.x, warps_in_grid(),
                                  share_of(warp_in_block() * kWarpSize));
  __syncthreads();
  solve_own_problems<T, BlockTeam>(solver, {kWarpRows + 1, kSmallBlockRows}, blockIdx.x, gridDim.x,
                                   share_of(0));
}

// Where a block keeps problems that have more rows than fit its shared memory.
struct Overflow {
  double* memory;
  Index doubles_per_block;
};

// The choice of memory is made at compile time, since a pointer that may be to either is slow.
template <class T, class Solver, bool kOverflows>
__global__ void __launch_bounds__(kLargeBlockThreads<T>, 1)
    solve_large_kernel(Solver solver, SizeRange sizes, Overflow overflow) {
  solve_own_problems<T, BlockTeam>(
      solver, sizes, blockIdx.x, gridDim.x,
      kOverflows ? overflow.memory + blockIdx.x * overflow.doubles_per_block : workspace_memory());
}

// The most problems of at least `size` rows that a batch can have, given that one class of such a
// pair has half of them.
template <class T>
Index most_problems(const Batch<T>& batch, Index size) {
  if (size > batch.rows) return 0;
  const Index large_classes = batch.rows / ceil_div(size, 2);
  return batch.candidates * min_of(batch.result_count(), large_classes * batch.classes.capacity);
}

template <class T, class Solver>
void solve_batch(const Context& context, const Solver& solver) {
  const Batch<T>& batch = solver.op.batch;
  constexpr std::size_t kTeamBytes = sizeof(BlockTeam::Shared), kRowBytes = kWorkspaceRowBytes<T>;
  const auto blocks_for = [&, all = multiprocessors(context)](Index size, Index each) {
    return min_of(most_problems(batch, size), each * all);
  };
  // All at once, or a second wave of blocks would wait while most warps of the first stand idle.
  launch(context, solve_small_kernel<T, Solver>,
         {blocks_for(1, kResidentSmallBlocks<T>), kSmallBlockThreads,
          kTeamBytes + kSmallBlockThreads * kThreadDoubles<T> * sizeof(double)},
         solver);

  // Here a second wave evens out the tail.
  const Index fitting =
      min_of<Index>(batch.rows, (shared_memory_limit(context) - kTeamBytes) / kRowBytes);
  launch(
      context, solve_large_kernel<T, Solver, false>,
      {blocks_for(kSmallBlockRows + 1, 2), kLargeBlockThreads<T>, kTeamBytes + fitting * kRowBytes},
      solver, SizeRange{kSmallBlockRows + 1, fitting}, Overflow{});

  if (fitting == batch.rows) return;
  // A second wave would only cost scratch.
  const Index blocks = blocks_for(fitting + 1, 1);
  const Index doubles = ceil_div(batch.rows * kRowBytes, sizeof(double));
  launch(context, solve_large_kernel<T, Solver, true>, {blocks, kLargeBlockThreads<T>, kTeamBytes},
         solver, SizeRange{fitting + 1, batch.rows},
         Overflow{context.scratch<double>(blocks * doubles), doubles});
}

}  // namespace vcfast::cuda
