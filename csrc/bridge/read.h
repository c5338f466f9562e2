// Fills the structs of operations.h from named arguments. Every relation between shapes, and every
// range that an index must lie in, is checked here and nowhere else.
#pragma once

#include "bridge/arguments.h"
#include "bridge/callbacks.h"
#include "operations.h"

namespace vcfast::bridge {

// The parts that several operations share.

template <class... Extents>
Kernel read_kernel(const Arguments& outer, Extents&&... gamma_shape) {
  const Arguments in = outer.group("kernel");
  return {in.choice("measure", Measure::stored), in.choice("profile", Profile::power),
          in.array<const double>("gamma", gamma_shape...), in.number<double>("coef0"),
          int(in.integer("degree", 1, INT32_MAX))};
}

template <class T>
Samples<T> read_samples(const Arguments& outer, const char* name, Index columns = kAny) {
  const bool is_sparse = py::hasattr(outer[name], interned("begins"));
  if (!is_sparse) return {outer.matrix<const T>(name, kAny, columns)};

  const Arguments in = outer.group(name);
  Index rows = kAny, values = kAny;
  Samples<T> x{{in.array<const T>("values", values), 0, in.integer("columns", 0, INT32_MAX)}};
  x.features = in.array<const std::int32_t>("features", values);
  x.begins = in.indices("begins", rows, values + 1);
  x.ends = in.indices("ends", rows, values + 1);
  x.rows = rows;
  require(columns == kAny || x.columns == columns, name, "has another number of columns than x");
  for (Index i = 0; in.is_on_host() && i < rows; ++i) {
    bool is_sound = x.begins[i] <= x.ends[i];
    for (Index at = x.begins[i], previous = -1; at < x.ends[i]; previous = x.features[at++]) {
      is_sound &= previous < x.features[at] && x.features[at] < x.columns;
    }
    require(is_sound, name, "has a row whose columns do not rise, or are out of range");
  }
  return x;
}

template <class T>
void read_operands(const Arguments& in, Operands<T>& op) {
  op.kernel = read_kernel(in);
  op.x = read_samples<T>(in, "x");
  op.z = read_samples<T>(in, "z", op.x.columns);
  op.centre = in.optional<const T>("centre", op.x.columns);
  require(op.x.is_sparse() == op.z.is_sparse() || !op.x.rows || !op.z.rows, "z",
          "must be sparse if and only if x is");
  require(op.kernel.measure != Measure::stored, "kernel", "needs features, not a stored matrix");
  // Sparse rows without any have no `begins`, so the other side must not look sparse either.
  if (op.x.rows == 0 || op.z.rows == 0) {
    op.x = {{nullptr, op.x.rows, 0}};
    op.z = {{nullptr, op.z.rows, 0}};
    op.centre = nullptr;
  }
}

// Unless `candidates` is kAny, each of so many has starts of its own.
inline Classes read_classes(const Arguments& outer, Index rows, Index candidates = kAny) {
  const Arguments in = outer.group("classes");
  Index length = kAny;
  const Index* starts = candidates == kAny ? in.array<const Index>("starts", length)
                                           : in.array<const Index>("starts", candidates, length);
  require(candidates != 0, "starts", "is empty");
  const Classes classes{starts, in.array<const Index>("n_classes"), length - 1};
  require(length > 0, "starts", "is empty");
  if (!in.is_on_host()) return classes;
  require(0 <= *classes.count && *classes.count < length, "n_classes", "is out of range");
  for (Index candidate = 0; candidate < std::max<Index>(candidates, 1); ++candidate) {
    const Index *own = starts + candidate * length, *end = own + *classes.count + 1;
    require(own[0] == 0 && end[-1] <= rows &&
                std::adjacent_find(own, end, std::greater_equal<>()) == end,
            "starts", "must rise from 0 to at most the number of rows");
    require(end[-1] == starts[*classes.count], "starts", "must end alike for all candidates");
  }
  return classes;
}

template <class T>
struct CheckedBatch : Batch<T> {
  // An array that is laid out as the weights.
  double* tables(const Arguments& in, const char* name) const {
    const Index count = this->program == Program::ball ? 1 : this->classes.capacity;
    return in.array<double>(name, this->candidates, count, this->rows);
  }
};

template <class T>
CheckedBatch<T> read_batch(const Arguments& outer) {
  const Arguments in = outer.group("batch");
  CheckedBatch<T> batch{};
  Index matrices = kAny, candidates = kAny, rows = kAny;
  batch.program = in.choice("program", Program::hulls);
  batch.matrices = in.array<const T>("matrices", matrices, rows, rows);
  batch.ridges = in.array<const double>("ridges", candidates, rows);
  require(matrices > 0, "matrices", "is empty");
  if (in.has("matrix_of")) batch.matrix_of = in.indices("matrix_of", candidates, matrices);
  batch.candidates = candidates;
  batch.rows = rows;
  const bool has_own_classes = in.group("classes").axes("starts") == 2;
  batch.classes = read_classes(in, rows, has_own_classes ? candidates : kAny);
  batch.starts_stride = has_own_classes ? batch.classes.capacity + 1 : 0;
  batch.max_iter = in.integer("max_iter", 0);
  batch.steps = in.integer("steps", 0);

  const Index results = batch.result_count();
  batch.weights = batch.tables(in, "weights");
  batch.values = in.array<double>("values", candidates, results);
  if (in.has("status")) {
    batch.gaps = in.array<double>("gaps", candidates, results);
    batch.offsets = in.array<double>("offsets", candidates, results);
    batch.n_iter = in.array<Index>("n_iter", candidates, results);
    batch.status = in.array<std::int32_t>("status", candidates, results);
  }
  batch.history = in.optional<double>("history", batch.steps + 1);
  require(!batch.history || candidates * results == 1, "history", "needs a batch of one problem");
  return batch;
}

inline LargeProblem read_large_problem(const Arguments& outer) {
  const Arguments in = outer.group("problem");
  LargeProblem problem{};
  Index rows = kAny;
  problem.ridges = in.array<const double>("ridges", rows);
  problem.rows = rows;
  require(rows <= INT32_MAX, "ridges", "has too many rows");
  problem.first_size = in.integer("first_size", 1, rows);
  problem.program = problem.first_size == rows ? Program::ball : Program::hulls;
  problem.diagonal = in.array<const double>("diagonal", rows);
  problem.pivot_row = in.array<const double>("pivot_row", rows);
  problem.products = in.array<const double>("products", rows);
  problem.weights = in.array<double>("weights", rows);
  problem.gradient = in.array<double>("gradient", rows);
  problem.value = in.array<double>("value");
  problem.gap = in.array<double>("gap");
  problem.offset = in.array<double>("offset");
  problem.n_iter = in.array<Index>("n_iter");
  problem.status = in.array<std::int32_t>("status");
  problem.max_iter = in.integer("max_iter", 0);
  return problem;
}

inline WorkingSet read_working_set(const Arguments& outer, const LargeProblem& problem,
                                   bool is_chosen) {
  const Arguments in = outer.group("working_set");
  Index size = kAny;
  Index* rows = in.array<Index>("rows", size);
  if (is_chosen) in.indices("rows", size, problem.rows);
  const WorkingSet set{rows, size, in.integer("first_size", 1, problem.first_size),
                       in.array<Index>("support")};
  require(problem.sides() - 1 <= set.side_size(1) &&
              set.side_size(1) <= problem.rows - problem.first_size,
          "rows", "has too few or too many for the second side");
  return set;
}

// The operations.

template <class T>
void read(const Arguments& in, Gram<T>& op) {
  if (in.axes("out") == 3) {
    op.kernel = read_kernel(in, op.problems = kAny);
    require(op.kernel.measure != Measure::stored, "kernel", "needs features, not a stored matrix");
    op.x = {in.stack<const T>("x", op.problems)};
    op.z = {in.stack<const T>("z", op.problems, kAny, op.x.columns)};
    op.centre = in.optional<const T>("centre", op.problems, op.x.columns);
    op.out = in.array<T>("out", op.problems, op.x.rows, op.z.rows);
    return;
  }
  read_operands(in, op);
  op.out = in.array<T>("out", op.x.rows, op.z.rows);
  op.has_products = in.number<bool>("has_products");
  op.unneeded = in.optional<const Index>("unneeded", op.z.rows, 2);
}

template <class T>
void read(const Arguments& in, ApplyProfile<T>& op) {
  op.kernel = read_kernel(in, op.count = kAny);
  const auto measures = in.matrix<const T>("measures");
  op.measures = measures.data;
  op.entries = measures.rows * measures.columns;
  op.out = in.array<T>("out", op.count, measures.rows, measures.columns);
}

template <class T>
void read(const Arguments& in, Product<T>& op) {
  read_operands(in, op);
  op.weights = in.array<const T>("weights", op.z.rows);
  op.out = in.array<double>("out", op.x.rows);
}

template <class T>
void read(const Arguments& in, PreciseProduct<T>& op) {
  read_operands(in, op);
  op.weights = in.array<const double>("weights", op.z.rows);
  op.out = in.array<double>("out", op.x.rows);
}

template <class T>
void read(const Arguments& in, CombineRows<T>& op) {
  const auto matrix = in.tensor<const T>("matrix");
  Index rows = kAny;
  op.matrix = matrix.shaped(rows, op.columns = kAny).strided();
  op.stride = matrix.stride(0);
  require(matrix.stride(1) == 1 || op.columns < 2, "matrix", "has rows that are not contiguous");
  op.rows = in.indices("rows", op.count = kAny, rows);
  op.weights = in.array<const double>("weights", op.count);
  Index bounds = 2;
  if (in.has("starts")) op.starts = in.indices("starts", bounds = kAny, op.count + 1);
  require(bounds > 0, "starts", "is empty");
  op.sums = bounds - 1;
  op.out = in.array<double>("out", op.sums, op.columns);
}

template <class T>
void read(const Arguments& in, MultiplyRows<T>& op) {
  op.x = read_samples<T>(in, "x");
  op.weights = in.array<const double>("weights", op.x.columns);
  op.out = in.array<double>("out", op.x.rows);
}

template <class T>
void read(const Arguments& in, Gradient<T>& op) {
  // `stack` is the extent of a leading axis, or nothing.
  const auto read_shaped = [&](auto&... stack) {
    op.kernel = read_kernel(in, stack...);
    op.x = op.z = {nullptr, kAny, kAny};
    op.x.data = in.array<const T>("x", stack..., op.x.rows, op.x.columns);
    op.z.data = in.array<const T>("z", stack..., op.z.rows, op.z.columns = op.x.columns);
    const auto coefficients = in.tensor<const T>("coefficients");
    op.coefficients = coefficients.shaped(stack..., op.x.rows, op.z.rows).strided();
    op.problem_stride = coefficients.stride(0);
    op.row_stride = coefficients.stride(sizeof...(stack));
    op.column_stride = coefficients.stride(sizeof...(stack) + 1);
    op.grad_x = in.array<T>("grad_x", stack..., op.x.rows, op.x.columns);
    op.grad_gamma = in.array<double>("grad_gamma", stack..., op.x.rows);
  };
  in.axes("x") == 3 ? read_shaped(op.problems = kAny) : read_shaped();
  op.add_transpose = in.number<bool>("add_transpose");
  require(!op.add_transpose || op.x.rows == op.z.rows, "coefficients", "is not square");
}

template <class T>
void read(const Arguments& in, Objective<T>& op) {
  op.kernel = read_kernel(in);
  op.x = op.kernel.measure == Measure::stored ? in.square<const T>("x") : in.matrix<const T>("x");
  const Index rows = op.x.rows;
  require(rows > 0, "x", "is empty");
  op.on_second_side = in.optional<const bool>("on_second_side", rows);
  if (op.on_second_side && in.is_on_host()) {
    const Index second = std::count(op.on_second_side, op.on_second_side + rows, true);
    require(0 < second && second < rows, "on_second_side", "leaves a side empty");
  }
  op.logits = in.array<const T>("logits", rows);
  op.ridge = in.number<double>("ridge");
  op.value = in.array<T>("value");
  op.grad_logits = in.array<T>("grad_logits", rows);
  op.coefficients = in.array<T>("coefficients", rows);
}

template <class T>
void read(const Arguments& in, CheckGram<T>& op) {
  op.matrix = in.stack<const T>("matrix", op.problems = kAny);
  require(op.matrix.rows == op.matrix.columns, "matrix", "is not square");
  op.faults = in.array<std::int32_t>("faults", op.problems);
}

template <class T>
void read(const Arguments& in, Submatrix<T>& op) {
  op.matrix = in.square<const T>("matrix");
  op.rows = in.indices("rows", op.count = kAny, op.matrix.rows);
  if (in.has("narrow_out")) {
    op.narrow_out = in.array<float>("narrow_out", op.count, op.count);
  } else {
    op.out = in.array<T>("out", op.count, op.count);
  }
}

template <class T>
void read(const Arguments& in, SolveExact<T>& op) {
  op = {read_batch<T>(in), in.number<double>("tol"), in.number<bool>("warm")};
  op.is_second = in.optional<const bool>("is_second", Index(op.batch.rows));
  const bool is_pair = op.batch.program == Program::hulls && op.batch.classes.capacity == 2;
  require(!op.is_second || (is_pair && in.is_on_host()), "is_second", "needs a pair on the host");
}

template <class T>
void read(const Arguments& in, SolveAdam<T>& op) {
  const CheckedBatch<T> batch = read_batch<T>(in);
  op = {batch,
        in.number<double>("lr"),
        in.number<double>("tol"),
        batch.tables(in, "logits"),
        batch.tables(in, "means"),
        batch.tables(in, "squares")};
}

template <class T>
void read(const Arguments& in, TakeGap<T>& op) {
  op = {read_large_problem(in), in.number<double>("tol"), in.number<bool>("is_adam")};
}

template <class T>
void read(const Arguments& in, SelectWorkingSet<T>& op) {
  op.problem = read_large_problem(in);
  op.set = read_working_set(in, op.problem, /*is_chosen=*/false);
  op.recent_violations = in.array<double>("recent_violations", op.problem.rows);
}

template <class T>
void read(const Arguments& in, SolveWorkingSet<T>& op) {
  op.problem = read_large_problem(in);
  op.set = read_working_set(in, op.problem, /*is_chosen=*/true);
  op.block = in.array<const T>("block", op.set.size, op.set.size);
  op.changes = in.array<double>("changes", op.set.size);
  op.history = in.optional<double>("history", kMostStepsPerRow * op.set.size);
}

template <class T>
void read(const Arguments& in, Span<T>& op) {
  const CheckedBatch<T> batch = read_batch<T>(in);
  require(batch.program == Program::hulls, "program", "has no spans");
  op = {batch, in.integer("most_support", 0, batch.rows),
        in.optional<const bool>("wanted", Index(batch.rows)), batch.tables(in, "out")};
}

template <class T>
void read(const Arguments& in, SolveOnSupport<T>& op) {
  const CheckedBatch<T> batch = read_batch<T>(in);
  op = {{batch, in.integer("most_support", 0, batch.rows), nullptr, batch.tables(in, "out")},
        batch.tables(in, "right"),
        in.array<double>("pivot_shares", batch.candidates, batch.result_count())};
}

template <class T>
void read(const Arguments& in, SmallOptima<T>& op) {
  const auto read_shaped = [&](auto&... stack) {
    op.kernel = read_kernel(in, stack...);
    op.x = {nullptr, kAny, kAny};
    op.x.data = in.array<const T>("x", stack..., op.x.rows, op.x.columns);
    op.ridges = in.array<const double>("ridges", stack..., op.x.rows);
    op.labels = in.optional<const Index>("labels", stack..., op.x.rows);
    op.with_ball = in.number<bool>("with_ball");
    op.values = in.array<T>("values", stack..., op.programs());
    op.weights = in.array<double>("weights", stack..., op.programs(), op.x.rows);
    op.report = in.array<double>("report", stack..., op.programs(), 4);
    op.codes = in.array<Index>("codes", stack..., op.x.rows);
  };
  op.problems = 1;
  in.axes("x") == 3 ? read_shaped(op.problems = kAny) : read_shaped();
  require(op.kernel.measure != Measure::stored || op.x.rows == op.x.columns, "x", "is not square");
  op.tol = in.number<double>("tol");
  op.max_iter = in.integer("max_iter", 0);
  op.is_solved = in.array<bool>("is_solved");
}

template <class T>
void read(const Arguments& in, Margins<T>& op) {
  const CheckedBatch<T> batch = read_batch<T>(in);
  require(batch.program == Program::hulls, "program", "has no margins");
  require(!batch.starts_stride, "starts", "must be the same for all candidates");
  op.batch = batch;
  op.offsets = in.array<const double>("offsets", batch.candidates, batch.result_count());
  op.margins = batch.tables(in, "margins");
  op.supports = in.array<Index>("supports", batch.candidates, batch.result_count());
  if (!in.has("spans_sq")) return;
  op.spans_sq = batch.tables(in, "spans_sq");
  op.wanted = in.optional<const bool>("wanted", batch.rows);
  op.left_out_shares = in.optional<const double>("left_out_shares", batch.rows);
  op.shifts = batch.tables(in, "shifts");
}

template <class T>
void read(const Arguments& in, Predict<T>& op) {
  using Wanted = typename Predict<T>::Wanted;
  op.multipliers = in.matrix<const double>("multipliers");
  op.classes = op.multipliers.rows;
  const Index vectors = op.multipliers.columns, pairs = pair_count(op.classes);
  Index bounds = op.classes + 1;
  op.class_starts = in.indices("class_starts", bounds, vectors + 1);
  if (in.is_on_host()) {
    const Index *first = op.class_starts, *last = first + op.classes;
    const bool is_partition = *first == 0 && *last == vectors && std::is_sorted(first, last + 1);
    require(is_partition, "class_starts", "must rise from 0 to the number of vectors");
  }
  op.offsets = in.array<const double>("offsets", pairs);
  op.wanted = in.has("winners")  ? Wanted::winners
              : in.has("rivals") ? Wanted::listed_pairs
                                 : Wanted::all_pairs;
  if (op.wanted == Wanted::all_pairs) {
    op.kernel_values = in.matrix<const T>("kernel_values", vectors, kAny);
    op.rows = op.kernel_values.columns;
    op.scores = in.array<double>("scores", pairs, op.rows);
    return;
  }
  op.kernel_values = in.matrix<const T>("kernel_values", kAny, vectors);
  op.rows = op.kernel_values.rows;
  if (op.wanted == Wanted::winners) {
    op.winners = in.array<Index>("winners", op.rows);
    return;
  }
  op.scores = in.array<double>("scores", op.rows, op.listed = kAny);
  Index entries = op.rows * op.listed;
  op.own_classes = in.indices("own_classes", op.rows, op.classes);
  op.rivals = in.indices("rivals", entries, op.classes);
}

template <class T>
void read(const Arguments& in, Shapley<T>& op) {
  op.kernel = read_kernel(in);
  const Measure measure = op.kernel.measure;
  require(measure == Measure::squared_distance || measure == Measure::manhattan, "measure",
          "is no distance");
  op.x = in.matrix<const T>("x");
  op.columns = op.classes = op.count = op.nodes = kAny;
  op.vectors = in.array<const T>("vectors", op.x.columns, op.count);
  op.absent = in.array<const T>("absent", op.columns, op.count);
  op.multipliers = in.array<const T>("multipliers", op.classes, op.count);
  Index sides = 2 * op.x.rows, feature_bounds = op.columns + 1, bounds = op.classes + 1;
  op.pairs = in.indices("pairs", sides, op.classes);
  op.feature_starts = in.indices("feature_starts", feature_bounds, op.x.columns + 1);
  op.starts = in.indices("starts", bounds, op.count + 1);
  op.abscissas = in.array<const T>("abscissas", op.nodes);
  require(op.nodes <= kMostShapleyNodes, "abscissas", "has too many nodes");
  op.weights = in.array<const T>("weights", op.nodes);
  op.out = in.array<double>("out", op.x.rows, op.columns);
}

inline PrimalBatch read_primal_batch(const Arguments& in, Index rows, Index pairs) {
  const auto costs = in.matrix<const double>("costs", kAny, rows);
  return {costs,
          pairs,
          in.integer("folds", 1),
          in.number<double>("jitter"),
          in.number<double>("tol"),
          in.number<double>("least_gain"),
          in.integer("max_iter", 0),
          in.matrix<double>("weights", costs.rows),
          in.array<double>("reports", 5, costs.rows, pairs)};
}

template <class T>
void read(const Arguments& in, SolveSmallPairs<T>& op) {
  read_operands(in, op);
  require(in.is_on_host(), "x", "must be on the host");
  require(op.x.columns > 0 && !op.x.is_sparse(), "x", "has no dense rows");
  Index bounds = kAny, sides = kAny;
  op.row_starts = in.indices("row_starts", bounds, op.x.rows + 1);
  if (in.has("basis_starts")) op.basis_starts = in.indices("basis_starts", bounds, op.z.rows + 1);
  op.classes = in.indices("classes", sides, std::max<Index>(bounds - 1, 0));
  op.batch = read_primal_batch(in, op.x.rows, sides / 2);
  const Index pairs = op.batch.pairs, weights = op.batch.weights.columns;
  Index ends = pairs + 1;
  op.weight_starts = in.indices("weight_starts", ends, weights + 1);
  require(op.weight_starts[pairs] == weights, "weight_starts", "must end with the weights");
  for (Index pair = 0; pair < pairs; ++pair) {
    Index width = op.basis_starts ? 0 : op.x.columns;
    for (const Index own : {op.classes[2 * pair], op.classes[2 * pair + 1]}) {
      for (const Index* starts : {op.row_starts, op.basis_starts}) {
        require(!starts || starts[own] <= starts[own + 1], "classes",
                "names a class that ends before it starts");
      }
      if (op.basis_starts) width += op.basis_starts[own + 1] - op.basis_starts[own];
    }
    require(width > 0 && op.weight_starts[pair + 1] - op.weight_starts[pair] == width,
            "weight_starts", "must give each pair its width");
  }
}

template <class T>
void read(const Arguments& in, SolveLargePair<T>& op) {
  const Arguments passes = in.group("passes");
  op.batch = read_primal_batch(in, passes.integer("n_rows", 0), 1);
  require(op.batch.weights.columns == passes.integer("width", 1), "weights", "has the wrong width");
  op.passes = {in["passes"].ptr(), &call_back};  // the arguments keep the object alive
  op.first_rows = passes.integer("first_rows", 0, op.batch.costs.columns);
  op.has_basis = in.number<bool>("has_basis");
  op.is_wide = in.number<bool>("is_wide");
  require(!(op.has_basis && op.is_wide), "is_wide", "rules out a basis");
}

template <class T>
void read(const Arguments& in, RoundEntries<T>& op) {
  op.matrix = in.matrix<const T>("matrix");
  op.out = in.array<std::uint16_t>("out", op.matrix.rows, op.matrix.columns);
}

template <class T>
void read(const Arguments& in, CombineRounded<T>& op) {
  op.matrix = in.matrix<const std::uint16_t>("matrix");
  op.rows = in.indices("rows", op.count = kAny, op.matrix.rows);
  op.weights = in.array<const double>("weights", op.count);
  op.out = in.array<double>("out", op.matrix.columns);
}

template <class T>
void read(const Arguments& in, Nearest<T>& op) {
  op.distances_sq = in.matrix<const T>("distances_sq");
  op.least = in.array<double>("least", op.distances_sq.rows, op.count = kAny);
  op.columns = in.array<Index>("columns", op.distances_sq.rows, op.count);
}

template <class T>
void read(const Arguments& in, Quantiles<T>& op) {
  op.distances = in.square<const T>("distances");
  op.shares = in.array<const double>("shares", op.count = kAny);
  op.out = in.array<double>("out", op.count);
  for (Index q = 0; in.is_on_host() && q < op.count; ++q) {
    require(0 <= op.shares[q] && op.shares[q] <= 1, "shares", "is out of range");
  }
}

template <class T>
void read(const Arguments& in, Straightest<T>& op) {
  op.from_rows = in.matrix<const T>("from_rows");
  const Index rows = op.from_rows.rows;
  op.to_anchors = in.array<const double>("to_anchors", rows, op.anchors = kAny);
  op.from_anchors = in.array<const T>("from_anchors", rows, op.anchors, op.from_rows.columns);
  op.cosines = in.array<double>("cosines", rows, op.anchors);
  op.ends = in.array<Index>("ends", rows, op.anchors);
}

template <class T>
void read(const Arguments& in, Interpolate<T>& op) {
  op.knots = in.array<const double>("knots", op.maps = kAny, 2, op.places = kAny);
  require(op.maps > 0 && op.places > 1, "knots", "has no pieces");
  op.values = in.array<double>("values", op.count = kAny);
  if (in.has("columns")) op.columns = in.indices("columns", op.count, op.maps);
}

template <class T>
void read(const Arguments& in, Calibrate<T>& op) {
  op.candidates = op.classes = op.rows = op.parameters = kAny;
  op.margins = in.array<const double>("margins", op.candidates, op.classes, op.rows);
  require(op.classes > 0, "margins", "has no classes");
  op.targets = in.array<const double>("targets", op.classes, op.rows);
  op.weights = in.array<const double>("weights", op.rows);
  op.penalty = in.number<double>("penalty");
  op.is_fitted = in.number<bool>("is_fitted");
  op.points = in.array<double>("points", op.candidates, op.parameters);
  require(op.parameters == 1 || op.parameters == 1 + op.classes, "points", "has another width");
  op.losses = in.array<double>("losses", op.candidates);
}

template <class T>
void read(const Arguments& in, Couple<T>& op) {
  op.logits = in.array<double>("logits", op.classes = kAny, op.rows = kAny);
  op.scores = in.array<const double>("scores", pair_count(op.classes), op.rows);
  op.slope = in.number<double>("slope");
  op.biases = in.array<const double>("biases", op.classes);
}

template <class T>
void read(const Arguments& in, LearnScales<T>& op) {
  op.measure = in.choice("measure", Measure::manhattan);
  op.x = in.matrix<const T>("x");
  const Matrix<double> logs = in.matrix<double>("logs");
  require(logs.columns > 3, "logs", "has no columns");
  op.logs = logs.data;
  op.samples = logs.rows;
  op.columns = logs.columns - 3;
  op.gradients = in.array<double>("gradients", logs.rows, logs.columns);
  op.owners = in.indices("owners", op.x.columns, op.columns);
  op.codes = in.array<const Index>("codes", op.x.rows);
  op.chances = in.array<const double>("chances", op.x.rows);
  op.unit = in.number<double>("unit");
  Index bounds = op.samples + 1;
  op.starts = in.indices("starts", bounds, op.x.rows + 1);
  op.steps = in.integer("steps", 0, 1 << 20);
  op.seed = in.integer("seed", 0);
}

inline LossForm read_loss_form(const Arguments& in) {
  const bool has_target = in.has("target");
  const LossForm form{
      in.choice("objective", LossObjective::closest), in.number<double>("temperature"), has_target,
      has_target ? in.number<double>("target") : 0, in.number<double>("ridge_share")};
  require(form.temperature > 0, "temperature", "is not positive");
  return form;
}

inline Labels read_labels(const Arguments& in, Index rows, Index capacity) {
  const Labels labels{in.array<const Index>("labels", rows), in.number<Index>("ignore_index"),
                      capacity, in.optional<const Index>("seed")};
  require(0 < capacity && capacity <= rows && (labels.seed || capacity == rows), "capacity",
          "must allow a class for each row, or fewer beside a seed");
  return labels;
}

inline LossRidge read_loss_ridge(const Arguments& in) {
  return {in.number<double>("ridge"), in.number<double>("ridge_per_class_row")};
}

template <class T>
void read(const Arguments& in, GroupRows<T>& op) {
  op.x = in.matrix<const T>("x");
  const Index rows = op.x.rows;
  Index length = kAny;
  op.normalize = in.number<bool>("normalize");
  op.order = in.array<Index>("order", rows);
  op.starts = in.array<Index>("starts", length);
  op.labels = read_labels(in, rows, length - 1);
  op.count = in.array<Index>("n_classes");
  op.grouped = in.array<T>("grouped", rows, op.x.columns);
  op.lengths = in.array<double>("lengths", rows);
  op.ridge = read_loss_ridge(in);
  op.ridges = in.array<double>("ridges", 1, rows);
}

template <class T>
void read(const Arguments& in, UngroupGradient<T>& op) {
  op.grad_x = in.matrix<T>("grad_x");
  op.grouped = in.matrix<const T>("grouped", kAny, op.grad_x.columns);
  require(op.grouped.rows <= op.grad_x.rows, "grouped", "has more rows than grad_x");
  op.grad_grouped = in.array<const T>("grad_grouped", op.grouped.rows, op.grouped.columns);
  op.lengths = in.array<const double>("lengths", op.grad_x.rows);
  op.order = in.indices("order", op.grad_x.rows, op.grad_x.rows);
  op.classes = read_classes(in, op.grouped.rows);
  op.normalize = in.number<bool>("normalize");
}

template <class T>
void read(const Arguments& in, LossValue<T>& op) {
  Index rows = kAny;
  op.lengths = in.array<const double>("lengths", rows);
  op.classes = read_classes(in, rows);
  op.distances_sq = in.array<double>("distances_sq", 1, pair_count(op.classes.capacity));
  op.form = read_loss_form(in);
  if (op.form.objective == LossObjective::ratio) op.radius_sq = in.array<double>("radius_sq", 1, 1);
  op.loss = in.array<T>("loss");
  op.offset = in.optional<double>("offset");
  if (!(op.grad_scatter = in.optional<double>("grad_scatter"))) return;
  if ((op.scatters = in.optional<const double>("scatters", rows))) return;
  op.matrix = in.square<const T>("matrix");
  op.classes = read_classes(in, std::min(rows, op.matrix.rows));
}

template <class T>
void read(const Arguments& in, GramGradient<T>& op) {
  op.out = in.square<T>("out");
  op.classes = read_classes(in, op.out.rows);
  const Index capacity = op.classes.capacity;
  op.weights = in.array<const double>("weights", 1, capacity, op.out.rows);
  op.grad_distance_sq = in.array<const double>("grad_distance_sq", 1, pair_count(capacity));
  op.ball_weights = in.optional<const double>("ball_weights", 1, 1, op.out.rows);
  if (op.ball_weights) op.grad_radius_sq = in.array<const double>("grad_radius_sq", 1, 1);
  op.grad_scatter = in.optional<const double>("grad_scatter");
}

template <class T>
void read(const Arguments& in, LinearGradient<T>& op) {
  op.x = in.matrix<const T>("x");
  op.coefficients = in.array<const T>("coefficients", op.x.rows, op.x.rows);
  op.grad_x = in.array<T>("grad_x", op.x.rows, op.x.columns);
}

template <class T>
void read_loss_step_without_labels(const Arguments& in, LossStep<T>& op) {
  op.x = in.matrix<const T>("x");
  op.normalize = in.number<bool>("normalize");
  op.ridge = read_loss_ridge(in);
  op.form = read_loss_form(in);
  op.tol = in.number<double>("tol");
  op.max_iter = in.integer("max_iter", 0);
  op.loss = in.array<T>("loss");
  op.grad_x = in.optional<T>("grad_x", op.x.rows, op.x.columns);
}

template <class T>
void read(const Arguments& in, LossStep<T>& op) {
  read_loss_step_without_labels(in, op);
  op.labels = read_labels(in, op.x.rows, in.integer("capacity", 1));
}

template <class T>
void read(const Arguments& in, RidgedLoss<T>& op) {
  read_loss_step_without_labels(in, op);
  require(op.form.objective != LossObjective::ratio, "objective", "needs a ball");
  require(op.ridge.of_class(1) > 0, "ridge", "is not positive");
  op.with_scatter = in.number<bool>("with_scatter");
  if (!in.has("order")) {
    op.labels = read_labels(in, op.x.rows, in.integer("capacity", 1));
    return;
  }
  op.order = in.indices("order", op.x.rows, op.x.rows);
  op.classes = read_classes(in, op.x.rows);
  op.may_store = in.number<bool>("may_store");
  op.distances_sq = in.optional<double>("distances_sq", pair_count(op.classes.capacity));
  op.offset = in.optional<double>("offset");
}

}  // namespace vcfast::bridge
