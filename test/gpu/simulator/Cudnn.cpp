// cuDNN's routines, from their definitions in runtime/descriptor/Routines.h. What cuDNN does not
// promise is NaN or left unwritten here.

#include "runtime/cudnn/Library.h"
#include "runtime/descriptor/Routines.h"
#include "test/gpu/simulator/Machine.h"
#include "test/gpu/simulator/Memory.h"
#include "test/gpu/simulator/RoutineText.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cstdlib>
#include <fstream>

namespace strew::sim {
namespace {

namespace routines = abi::routines;
using runtime::RoutineCall;

constexpr int kBadParameter = 1;

/// An operand in device memory. A dimension of size 1 takes any index.
class Array {
public:
  Array(const Work &work, const RoutineCall::Operand &operand, const void *address, Access access)
      : sizes(operand.sizes), strides(operand.strides), type(operand.type) {
    int64_t extent = 1;
    for (size_t dim = 0; dim < sizes.size(); ++dim)
      extent += (sizes[dim] - 1) * strides[dim];
    require(reinterpret_cast<uintptr_t>(address) % routines::kOperandAlignment == 0, kBadParameter,
            "a misaligned operand");
    data = touch(work, address, extent * type.bytes(), access);
  }

  double operator[](const Shape &index) const {
    double value = 0;
    visit(index, [&](auto &element) { value = static_cast<float>(element); });
    return value;
  }

  void set(const Shape &index, double value) const {
    visit(index,
          [&]<typename T>(T &element) { element = static_cast<T>(static_cast<float>(value)); });
  }

  const Shape sizes;

private:
  void visit(const Shape &index, auto use) const {
    char *at = data;
    for (size_t dim = 0; dim < sizes.size(); ++dim)
      at += sizes[dim] == 1 ? 0 : index[dim] * strides[dim] * type.bytes();
    if (type == abi::kF16)
      use(*reinterpret_cast<__half *>(at));
    else if (type == abi::kBF16)
      use(*reinterpret_cast<__nv_bfloat16 *>(at));
    else if (type == abi::kI32)
      use(*reinterpret_cast<int32_t *>(at));
    else
      use(*reinterpret_cast<float *>(at));
  }

  const Shape strides;
  const abi::ElementType type;
  char *data;
};

void forEachIndex(const Shape &sizes, const std::function<void(const Shape &)> &visit) {
  for (Shape index(sizes.size(), 0);;) {
    visit(index);
    size_t dim = sizes.size();
    while (dim > 0 && ++index[dim - 1] == sizes[dim - 1])
      index[--dim] = 0;
    if (dim == 0)
      return;
  }
}

/// Sums in double for each element of a target.
class Sums {
public:
  explicit Sums(const Array &target) : target(target), sums(placeOf(target.sizes, -1) + 1) {}
  double &operator[](const Shape &index) { return sums[placeOf(index, 0)]; }
  void write(const std::function<bool(const Shape &)> &isWritten = nullptr) {
    forEachIndex(target.sizes, [&](const Shape &index) {
      if (!isWritten || isWritten(index))
        target.set(index, (*this)[index]);
    });
  }

private:
  int64_t placeOf(const Shape &index, int64_t shift) const {
    int64_t place = 0;
    for (size_t dim = 0; dim < index.size(); ++dim)
      place = place * target.sizes[dim] + index[dim] + shift;
    return place;
  }

  const Array target;
  std::vector<double> sums;
};

struct Run {
  Array read(const char *name) const { return operand(name, Access::Read); }
  Array written(const char *name) const { return operand(name, Access::Write); }
  Array operand(const char *name, Access access) const {
    return {work, call[name], addresses[call[name].position], access};
  }

  const Work &work;
  const RoutineCall &call;
  const std::vector<void *> &addresses;
};

void convolve(const Run &run) {
  const RoutineCall &call = run.call;
  const Array x = run.read("x"), w = run.read("w"), y = run.read("y");
  Sums sums(run.written(call.operands.back().name.c_str()));
  const Shape strides = call.numbers("strides"), dilations = call.numbers("dilations"),
              padding = call.numbers("padding");
  for (size_t dim = 0; dim < strides.size(); ++dim)
    require((x.sizes[dim + 1] + 2 * padding[dim] - (w.sizes[dim + 1] - 1) * dilations[dim] - 1) /
                        strides[dim] +
                    1 ==
                y.sizes[dim + 1],
            kBadParameter, "the sizes of a convolution do not match");
  const int64_t filtersOfGroup = w.sizes[0] / call.number("groups");
  const char made = call.operands.back().name[0];
  forEachIndex(y.sizes, [&](const Shape &ofY) {
    Shape ofFilter = w.sizes, ofX = ofY, ofW;
    ofFilter[0] = 1;
    forEachIndex(ofFilter, [&](const Shape &tap) {
      ofW = tap;
      ofW[0] = ofY.back();
      ofX.back() = ofY.back() / filtersOfGroup * w.sizes.back() + tap.back();
      for (size_t dim = 1; dim <= strides.size(); ++dim) {
        ofX[dim] = ofY[dim] * strides[dim - 1] + tap[dim] * dilations[dim - 1] - padding[dim - 1];
        if (ofX[dim] < 0 || ofX[dim] >= x.sizes[dim])
          return;
      }
      if (made == 'y')
        sums[ofY] += x[ofX] * w[ofW];
      else if (made == 'x')
        sums[ofX] += y[ofY] * w[ofW];
      else
        sums[ofW] += y[ofY] * x[ofX];
    });
  });
  sums.write();
}

class Attention {
public:
  explicit Attention(const Run &run)
      : run(run), q(run.read("q")), k(run.read("k")), v(run.read("v")),
        scale(run.call.real("scale")) {
    if (run.call.find("bias"))
      bias.emplace(run.read("bias"));
    if (run.call.find("key_lengths")) {
      queryLengths.emplace(run.read("query_lengths"));
      keyLengths.emplace(run.read("key_lengths"));
    }
  }

  void forward() const {
    const Array o = run.written("o");
    const std::optional<Array> logSumExp =
        run.call.find("log_sum_exp") ? std::optional(run.written("log_sum_exp")) : std::nullopt;
    forEachRow([&](int64_t b, int64_t h, int64_t i, const Scores &scores) {
      double most = -INFINITY, total = 0;
      for (auto [j, score] : scores)
        most = std::max(most, score);
      std::vector<double> sums(v.sizes[3]);
      for (auto [j, score] : scores) {
        const double weight = std::exp(score - most);
        total += weight;
        for (int64_t e = 0; e < v.sizes[3]; ++e)
          sums[e] += weight * v[{b, keyHead(h), j, e}];
      }
      for (int64_t e = 0; e < v.sizes[3]; ++e)
        o.set({b, h, i, e}, sums[e] / total);
      if (logSumExp)
        logSumExp->set({b, h, i, 0}, most + std::log(total));
    });
  }

  void backward() const {
    const Array o = run.read("o"), dO = run.read("do"), logSumExp = run.read("log_sum_exp");
    require(run.written("scratch").sizes[0] >=
                4 * q.sizes[0] * q.sizes[1] * q.sizes[2] * q.sizes[3],
            kBadParameter, "the scratch cannot hold dq in f32");
    Sums dq(run.written("dq")), dk(run.written("dk")), dv(run.written("dv"));
    forEachRow([&](int64_t b, int64_t h, int64_t i, const Scores &scores) {
      double mean = 0;
      for (int64_t e = 0; e < v.sizes[3]; ++e)
        mean += o[{b, h, i, e}] * dO[{b, h, i, e}];
      if (scores.empty())
        dq[{b, h, i, 0}] = NAN;
      for (auto [j, score] : scores) {
        const double weight = std::exp(score - logSumExp[{b, h, i, 0}]);
        double ofWeight = 0;
        for (int64_t e = 0; e < v.sizes[3]; ++e) {
          ofWeight += dO[{b, h, i, e}] * v[{b, keyHead(h), j, e}];
          dv[{b, keyHead(h), j, e}] += weight * dO[{b, h, i, e}];
        }
        const double ofProduct = scale * weight * (ofWeight - mean);
        for (int64_t d = 0; d < q.sizes[3]; ++d) {
          dq[{b, h, i, d}] += ofProduct * k[{b, keyHead(h), j, d}];
          dk[{b, keyHead(h), j, d}] += ofProduct * q[{b, h, i, d}];
        }
      }
    });
    dq.write();
    for (Sums *ofKeys : {&dk, &dv})
      ofKeys->write(
          [&](const Shape &index) { return index[2] < lengthOf(keyLengths, k, index[0]); });
  }

private:
  /// Of the keys that a query sees.
  using Scores = std::vector<std::pair<int64_t, double>>;

  int64_t keyHead(int64_t head) const { return head / (q.sizes[1] / k.sizes[1]); }

  static int64_t lengthOf(const std::optional<Array> &lengths, const Array &whole, int64_t b) {
    const int64_t length =
        lengths ? static_cast<int64_t>((*lengths)[{b, 0, 0, 0}]) : whole.sizes[2];
    require(length > 0 && length <= whole.sizes[2], kBadParameter, "a length out of range");
    return length;
  }

  void
  forEachRow(const std::function<void(int64_t, int64_t, int64_t, const Scores &)> &visit) const {
    const RoutineCall &call = run.call;
    forEachIndex({q.sizes[0], q.sizes[1], q.sizes[2]}, [&](const Shape &row) {
      const int64_t b = row[0], h = row[1], i = row[2], keys = lengthOf(keyLengths, k, b);
      const int64_t last = i + (call.has("from_end") ? keys - lengthOf(queryLengths, q, b) : 0);
      const int64_t begin =
          call.has("window") ? std::max<int64_t>(last - call.number("window") + 1, 0) : 0;
      const int64_t end = call.has("causal") ? std::min(last + 1, keys) : keys;
      Scores scores;
      for (int64_t j = begin; j < end; ++j) {
        double product = 0;
        for (int64_t d = 0; d < q.sizes[3]; ++d)
          product += q[{b, h, i, d}] * k[{b, keyHead(h), j, d}];
        scores.emplace_back(j, scale * product + (bias ? (*bias)[{b, h, i, j}] : 0));
      }
      visit(b, h, i, scores);
    });
  }

  const Run &run;
  const Array q, k, v;
  const double scale;
  std::optional<Array> bias, queryLengths, keyLengths;
};

void multiplyGroups(const Run &run) {
  const Array lhs = run.read("lhs"), rhs = run.read("rhs"), starts = run.read("starts"),
              y = run.written("y");
  require(starts[{0}] == 0, kBadParameter, "the first group does not start at 0");
  for (int64_t group = 0; group < starts.sizes[0]; ++group) {
    const auto begin = static_cast<int64_t>(starts[{group}]);
    const auto end =
        group + 1 < starts.sizes[0] ? static_cast<int64_t>(starts[{group + 1}]) : y.sizes[0];
    require(begin <= end && end <= y.sizes[0], kBadParameter, "the groups' starts fall");
    for (int64_t m = begin; m < end; ++m) {
      for (int64_t n = 0; n < y.sizes[1]; ++n) {
        double sum = 0;
        for (int64_t k = 0; k < lhs.sizes[1]; ++k)
          sum += lhs[{m, k}] * rhs[{group, n, k}];
        y.set({m, n}, sum);
      }
    }
  }
}

class SimulatedPlan final : public runtime::RoutinePlan {
public:
  SimulatedPlan(RoutineCall call, void *workspace) : call(std::move(call)), workspace(workspace) {}

  absl::Status run(const abi::Buffer *buffers, void *stream) override {
    std::vector<void *> addresses;
    for (const RoutineCall::Operand &operand : call.operands)
      addresses.push_back(buffers[operand.position].data);
    auto perform = [call = call, workspace = workspace, addresses](Work &work) {
      touch(work, workspace, 1, Access::Write);
      const Run run{work, call, addresses};
      if (call.name == routines::kAttention)
        Attention(run).forward();
      else if (call.name == routines::kAttentionGradient)
        Attention(run).backward();
      else if (call.name == routines::kGroupedProduct)
        multiplyGroups(run);
      else
        convolve(run);
      return true;
    };
    const int code = enter<int>("cudnnBackendExecute", [&](Machine &machine) {
      if (const char *path = std::getenv("STREW_SIMULATED_CUDNN_LOG")) {
        std::ofstream log(path, std::ios::app);
        writeRoutine(log, call);
      }
      machine.enqueue(&machine.streamOf(static_cast<cudaStream_t>(stream)),
                      {.name = "cuDNN's " + call.name, .run = perform});
    });
    return code == 0 ? absl::OkStatus() : absl::InternalError("cudnnBackendExecute failed");
  }

private:
  const RoutineCall call;
  void *workspace;
};

class SimulatedLibrary final : public runtime::RoutineLibrary {
public:
  explicit SimulatedLibrary(void *workspace) : workspace(workspace) {}

  runtime::PlannedRoutine plan(const RoutineCall &call) override {
    if (std::getenv("STREW_SIMULATED_CUDNN_DECLINES"))
      return absl::UnimplementedError("the simulated cuDNN declines");
    const int code = enter<int>("cudnnBackendFinalize", [&](Machine &machine) {
      require(machine.activeCaptures == 0, kBadParameter, "a plan is built within a capture");
    });
    if (code != 0)
      return absl::InternalError("cudnnBackendFinalize failed");
    return std::make_unique<SimulatedPlan>(call, workspace);
  }

private:
  void *workspace;
};

} // namespace
} // namespace strew::sim

void strewMakeCudnnLibrary(
    void *workspace, size_t,
    absl::StatusOr<std::unique_ptr<strew::runtime::RoutineLibrary>> &library) {
  library = std::make_unique<strew::sim::SimulatedLibrary>(workspace);
}
