// The ops that the cards run themselves. For every other one, Paddle copies the tensors and falls back on the CPU.

#include "fused_ops.h"
#include "paddle/phi/core/compat/convert_utils.h"
#include "paddle/phi/core/kernel_factory.h"
#include "paddle/phi/kernels/activation_grad_kernel.h"
#include "paddle/phi/kernels/activation_kernel.h"
#include "paddle/phi/kernels/amp_kernel.h"
#include "paddle/phi/kernels/concat_grad_kernel.h"
#include "paddle/phi/kernels/dropout_grad_kernel.h"
#include "paddle/phi/kernels/dropout_kernel.h"
#include "paddle/phi/kernels/elementwise_add_grad_kernel.h"
#include "paddle/phi/kernels/elementwise_add_kernel.h"
#include "paddle/phi/kernels/elementwise_multiply_grad_kernel.h"
#include "paddle/phi/kernels/elementwise_multiply_kernel.h"
#include "paddle/phi/kernels/elementwise_subtract_grad_kernel.h"
#include "paddle/phi/kernels/elementwise_subtract_kernel.h"
#include "paddle/phi/kernels/embedding_grad_kernel.h"
#include "paddle/phi/kernels/fill_kernel.h"
#include "paddle/phi/kernels/fused_adam_kernel.h"
#include "paddle/phi/kernels/gather_grad_kernel.h"
#include "paddle/phi/kernels/gather_kernel.h"
#include "paddle/phi/kernels/gelu_grad_kernel.h"
#include "paddle/phi/kernels/gelu_kernel.h"
#include "paddle/phi/kernels/matmul_grad_kernel.h"
#include "paddle/phi/kernels/matmul_kernel.h"
#include "paddle/phi/kernels/scale_kernel.h"
#include "paddle/phi/kernels/squared_l2_norm_kernel.h"
#include "paddle/phi/kernels/transpose_grad_kernel.h"
#include "paddle/phi/kernels/transpose_kernel.h"

namespace {

using phi::Backend;
using phi::DataLayout;
using Types = std::vector<DataType>;

const Types kFloat = {DataType::FLOAT32}, kHalves = {DataType::BFLOAT16, DataType::FLOAT16};
const Types kAll = {DataType::FLOAT32, DataType::BFLOAT16, DataType::FLOAT16};
constexpr int kMostTensors = 12;
Backend cards;

bool IsNamedBy(const char* variable, const std::string& op) { return getenv(variable) && op == getenv(variable); }

auto& KernelsOf(const std::string& op) { return phi::KernelFactory::Instance().kernels()[op]; }

// Paddle takes a bare function for a kernel, so each op needs a class of its own to keep what it calls.
template <int kUnique, class Signature>
struct Simulated;

template <int kUnique, class... Arguments>
struct Simulated<kUnique, void(const Context&, Arguments...)> {
  using Function = void (*)(const Context&, Arguments...);
  static inline Function on_host;
  static inline bool lacking, garbled;

  static void Run(const Context& card, Arguments... arguments) {
    if (lacking) Refuse("The card has no kernel for this op.");
    HostCall call(card);
    on_host(HostCall::Host(), call.Take(arguments)...);
    call.Finish(garbled);
  }

  // With no `function`, Paddle's own for the CPU does the arithmetic.
  static void Register(const std::string& op, const Types& types, Function function = nullptr) {
    const phi::KernelKey cpu(Backend::CPU, DataLayout::ALL_LAYOUT, DataType::FLOAT32);
    on_host = function ? function : KernelsOf(op).at(cpu).template GetVariadicKernelFn<Function>();
    lacking = IsNamedBy("SIMULATED_LACKS", op);
    garbled = IsNamedBy("SIMULATED_GARBLES", op);
    for (DataType type : types) {
      phi::Kernel kernel([](phi::KernelContext*) {}, reinterpret_cast<void*>(Run));
      for (int slot = 0; slot < kMostTensors; slot++) {
        kernel.mutable_args_def()->AppendInput(cards, DataLayout::ALL_LAYOUT, type, typeid(Tensor));
        kernel.mutable_args_def()->AppendOutput(cards, DataLayout::ALL_LAYOUT, type, typeid(Tensor));
      }
      KernelsOf(op)[phi::KernelKey(cards, DataLayout::ALL_LAYOUT, type)] = kernel;
    }
  }
};

#define BORROW(op, Name, types) \
  Simulated<__COUNTER__, decltype(phi::Name##Kernel<float, Context>)>::Register(op, types)
#define BORROW_WITH_GRAD(op, Name) \
  BORROW(op, Name, kAll);          \
  BORROW(op "_grad", Name##Grad, kAll)
#define PROVIDE(op, function, types) Simulated<__COUNTER__, decltype(function)>::Register(op, types, function)

// Paddle never falls back for the ops that copy views. Those of the CPU only walk pointers, so they serve as they are.
void ShareWithCpu(const std::string& op) {
  for (auto [key, kernel] : phi::KernelKeyMap(KernelsOf(op))) {
    if (key.backend() != Backend::CPU) continue;
    for (auto& input : kernel.mutable_args_def()->input_defs()) input.backend = cards;
    for (auto& output : kernel.mutable_args_def()->output_defs()) output.backend = cards;
    KernelsOf(op)[phi::KernelKey(cards, key.layout(), key.dtype())] = kernel;
  }
}

}  // namespace

void RegisterKernels(const std::string& device_type) {
  cards = phi::TransToPhiBackend(phi::CustomPlace(device_type, 0));
  ShareWithCpu("contiguous");
  ShareWithCpu("strided_copy");

  // The CPU lacks these in half precision.
  BORROW_WITH_GRAD("matmul", Matmul);
  BORROW_WITH_GRAD("add", Add);
  BORROW_WITH_GRAD("subtract", Subtract);
  BORROW_WITH_GRAD("multiply", Multiply);
  BORROW_WITH_GRAD("gelu", Gelu);
  BORROW_WITH_GRAD("tanh", Tanh);
  BORROW_WITH_GRAD("gather", Gather);
  BORROW_WITH_GRAD("transpose", Transpose);
  BORROW("concat_grad", ConcatGrad, kAll);
  BORROW("dropout", DropoutRaw, kAll);
  BORROW("dropout_grad", DropoutGradRaw, kAll);
  BORROW("scale", Scale, kAll);
  BORROW("fill", Fill, kAll);

  // Falling back would leave the result of these on the CPU.
  BORROW("embedding_grad", EmbeddingGrad, kFloat);
  BORROW("squared_l2_norm", SquaredL2Norm, kFloat);
  BORROW("check_finite_and_unscale", CheckFiniteAndUnscale, kFloat);
  BORROW("fused_adam", FusedAdam, kFloat);

  PROVIDE("flash_attn_varlen_qkvpacked", FlashAttention, kHalves);
  PROVIDE("flash_attn_varlen_qkvpacked_grad", FlashAttentionGrad, kHalves);
  PROVIDE("fused_bias_dropout_residual_layer_norm", ResidualNorm, kFloat);
  PROVIDE("fused_bias_dropout_residual_layer_norm_grad", ResidualNormGrad, kFloat);
}
