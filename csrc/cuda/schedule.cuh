// Gives each problem of a batch to a team that suits its size.
//
// Only the device knows the sizes. So the host launches one kernel for each range of sizes that
// could occur, and each kernel passes over the problems of the others.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/problem.cuh"

namespace vcfast::cuda {

inline constexpr int kWarpKernelThreads = 128;

// Up to four rows for each thread, in little enough shared memory for many blocks to be resident.
inline constexpr int kSmallBlockThreads = 128;
inline constexpr int kSmallBlockRows = 4 * kSmallBlockThreads;

// With more threads, each would have too few registers.
inline constexpr int kLargeBlockThreads = 512;

struct SizeRange {
  Index least;
  Index most;
};

// Problems are numbered by candidate and then by slot, counting only the slots in use.
template <class T>
VCFAST_DEVICE Problem<T> numbered_problem(const Batch<T>& batch, Index number) {
  const Index in_use = batch.slots_in_use();
  const Index candidate = batch.candidates == 1 ? 0 : number / in_use;  // spares VCLoss a division
  return batch.problem(candidate, pair_from_number(number - candidate * in_use));
}

template <class T>
VCFAST_DEVICE bool is_due(const Batch<T>& batch, const Problem<T>& problem, SizeRange sizes) {
  return sizes.least <= problem.size() && problem.size() <= sizes.most &&
         batch.is_running(problem.slot);
}

// A team has every `teams`-th problem, and looks at 32 of them at once, one in each lane. The warps
// of a block all reach the same answer, because a status is written only by its own team, and only
// after barriers that follow the look.
template <class T, class Body>
VCFAST_DEVICE void for_own_problems(const Batch<T>& batch, SizeRange sizes, Index team, Index teams,
                                    Body body) {
  for (Index first = team; first < batch.candidates * batch.slots_in_use();
       first += teams * kWarpSize) {
    const Index number = first + teams * lane();
    const bool due = number < batch.candidates * batch.slots_in_use() &&
                     is_due(batch, numbered_problem(batch, number), sizes);
    for (unsigned lanes = __ballot_sync(kAllLanes, due); lanes != 0; lanes &= lanes - 1) {
      body(Rows<T>(numbered_problem(batch, first + teams * (__ffs(int(lanes)) - 1))));
    }
  }
}

// A Solver has a Batch<T> called op.batch, and solve(rows, workspace).
template <class T, class Solver>
__global__ void __launch_bounds__(kWarpKernelThreads, 1)
    solve_in_warps_kernel(Solver solver, SizeRange sizes) {
  for_own_problems(solver.op.batch, sizes, warp_in_grid(), warps_in_grid(),
                   [&](const Rows<T>& rows) {
                     WarpWorkspace<T> workspace;
                     solver.solve(rows, workspace);
                   });
}

// Where a block keeps problems that have more rows than fit its shared memory.
struct Overflow {
  double* memory;  // null if they fit
  Index doubles_per_block;
};

template <class T, class Solver>
__global__ void __launch_bounds__(kLargeBlockThreads, 1)
    solve_in_blocks_kernel(Solver solver, SizeRange sizes, Overflow overflow) {
  // With a class for nearly every row no pair can be this large, and looking would take long.
  const Classes classes = solver.op.batch.classes;
  if (solver.op.batch.program == Program::hulls &&
      classes.starts[*classes.count] - (*classes.count - 2) < sizes.least) {
    return;
  }
  for_own_problems(solver.op.batch, sizes, blockIdx.x, gridDim.x, [&](const Rows<T>& rows) {
    void* memory = &shared_memory<BlockTeam::Shared>() + 1;
    if (overflow.memory) memory = overflow.memory + blockIdx.x * overflow.doubles_per_block;
    BlockWorkspace<T> workspace(memory, rows.size());
    solver.solve(rows, workspace);
    __syncthreads();  // the next problem lays out the same memory differently
  });
}

// The most problems of at least `size` rows that a batch can have, given that one class of such a
// pair has half of them.
template <class T>
Index most_problems(const Batch<T>& batch, Index size) {
  if (size > batch.rows) return 0;
  const Index large_classes = batch.rows / ceil_div(size, 2);
  return batch.candidates * min_of(batch.slots(), large_classes * batch.classes.capacity);
}

// The solvers' registers leave room for about one large block's threads on a multiprocessor. Two
// waves even out the tail; more would only add blocks that find nothing to do.
inline Grid solver_grid(const Context& context, Index blocks, int threads,
                        std::size_t shared_bytes) {
  const Index enough = Index(2 * kLargeBlockThreads / threads) * multiprocessors(context);
  return {min_of(blocks, enough), threads, shared_bytes};
}

template <class T, class Solver>
void solve_in_blocks(const Context& context, const Solver& solver, SizeRange sizes, int threads) {
  const Index problems = most_problems(solver.op.batch, sizes.least);
  if (problems == 0) return;
  constexpr std::size_t kRowBytes = BlockWorkspace<T>::kBytesPerRow;
  const Index most_rows = min_of(sizes.most, solver.op.batch.rows);
  const Index fitting =
      Index((shared_memory_limit(context) - sizeof(BlockTeam::Shared)) / kRowBytes);
  if (sizes.least <= fitting && fitting < most_rows) {
    // Problems that do not fit get a launch without shared memory, which leaves it to the cache.
    solve_in_blocks<T>(context, solver, {sizes.least, fitting}, threads);
    return solve_in_blocks<T>(context, solver, {fitting + 1, most_rows}, threads);
  }
  const Index shared_rows = most_rows <= fitting ? most_rows : 0;
  Overflow overflow{nullptr, 0};
  Grid grid =
      solver_grid(context, problems, threads, sizeof(BlockTeam::Shared) + shared_rows * kRowBytes);
  if (most_rows > fitting) {
    // Each block fills a multiprocessor's registers, so more blocks would only cost scratch.
    grid.blocks = min_of<Index>(grid.blocks, multiprocessors(context));
    overflow.doubles_per_block = ceil_div(most_rows * kRowBytes, sizeof(double));
    overflow.memory = context.scratch<double>(grid.blocks * overflow.doubles_per_block);
  }
  launch(context, solve_in_blocks_kernel<T, Solver>, grid, solver, sizes, overflow);
}

// Solves the problems that have at least `least_rows` rows.
template <class T, class Solver>
void solve_batch(const Context& context, const Solver& solver, Index least_rows) {
  const Batch<T>& batch = solver.op.batch;
  const Index warp_blocks =
      ceil_div(most_problems(batch, least_rows), kWarpKernelThreads / kWarpSize);
  launch(context, solve_in_warps_kernel<T, Solver>,
         solver_grid(context, warp_blocks, kWarpKernelThreads, 0), solver,
         SizeRange{least_rows, kWarpSize});
  solve_in_blocks<T>(context, solver, {kWarpSize + 1, kSmallBlockRows}, kSmallBlockThreads);
  // The next power of two that keeps a thread's share at four rows, while there is one.
  const int threads =
      batch.rows <= 2 * kSmallBlockRows ? 2 * kSmallBlockThreads : kLargeBlockThreads;
  solve_in_blocks<T>(context, solver, {kSmallBlockRows + 1, batch.rows}, threads);
}

}  // namespace vcfast::cuda
