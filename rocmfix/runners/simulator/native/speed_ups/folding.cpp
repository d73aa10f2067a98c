// MIGraphX's host operators work out each element's address from its index, and multiply without a BLAS.
// This computes the common ones on large tensors. Everything else is left to MIGraphX.
#include "folding.hpp"

#include "../device/view.hpp"
#include "../passes/original.hpp"

#include <migraphx/instruction.hpp>

#include <algorithm>
#include <map>
#include <numeric>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {
namespace {

using sim::Tensor;
using Tensors = std::vector<Tensor>;

// Each fills `result`, or returns false.
using Fold = bool(const operation& op, const Tensors& inputs, const Tensor& result);

bool is_floating(sim::Type type) {
    using enum sim::Type;
    return type == float16 || type == bfloat16 || type == float32 || type == float64;
}

// Products of bytes are exact in float64.
bool is_quantized(const operation& op) { return op.name().starts_with("quant_"); }

bool fold_dot(const operation& op, const Tensors& inputs, const Tensor& result) {
    if (!is_floating(result.type) && !is_quantized(op))
        return false;
    sim::folding::multiply_matrices(inputs[0], inputs[1], result);
    return true;
}

bool fold_convolution(const operation& op, const Tensors& inputs, const Tensor& result) {
    const value settings = op.to_value();
    const auto list = [&](const char* name) { return settings.at(name).to_vector<sim::Index>(); };
    const bool has_given_padding = settings.at("padding_mode").to<int>() == 0;
    return (is_floating(result.type) || is_quantized(op)) && has_given_padding &&
           sim::folding::convolve(
               inputs[0], inputs[1],
               {list("padding"), list("stride"), list("dilation"), settings.at("group").to<sim::Index>()}, result);
}

bool fold_arithmetic(const operation& op, const Tensors& inputs, const Tensor& result) {
    return result.type == sim::Type::float32 && sim::folding::combine(op.name(), inputs[0], inputs[1], result);
}

bool fold_copy(const operation&, const Tensors& inputs, const Tensor& result) {
    if (inputs.size() != 1 || !result.row_major())
        return false;
    Tensor target{result.type, inputs[0].lens, inputs[0].lens, result.data};
    std::exclusive_scan(target.lens.rbegin(), target.lens.rend(), target.strides.rbegin(), sim::Index{1},
                        std::multiplies{});
    sim::copy(inputs[0], target);
    return true;
}

bool fold_concat(const operation& op, const Tensors& inputs, const Tensor& result) {
    const auto axis = op.to_value().at("axis").to<std::size_t>();
    sim::Index start = 0;
    for (const Tensor& input : inputs) {
        sim::copy(input, {result.type, input.lens, result.strides, result.at(start * result.strides.at(axis))});
        start += input.lens.at(axis);
    }
    return true;
}

Fold* fold_for(const instruction& each) {
    static const std::map<std::string, Fold*> folds{
        {"dot", fold_dot},
        {"convolution", fold_convolution},
        {"add", fold_arithmetic},
        {"sub", fold_arithmetic},
        {"mul", fold_arithmetic},
        {"div", fold_arithmetic},
        {"reshape", fold_copy},
        {"contiguous", fold_copy},
        {"concat", fold_concat},
        {"quant_dot", fold_dot},
        {"quant_convolution", fold_convolution},
    };
    const auto found = folds.find(each.name());
    const shape& result = each.get_shape();
    const bool is_plain = !result.dynamic() && result.type() != shape::tuple_type && result.computable();
    return found != folds.end() && is_plain && result.elements() > 0 && result.packed() ? found->second : nullptr;
}

// A few operators compute another shape than they declare, and MIGraphX has assertions for that.
bool is_as_declared(const argument& given, instruction_ref input, shape::type_t type) {
    const shape& layout = given.get_shape();
    return !given.empty() && layout.type() == type && layout.elements() > 0 &&
           layout.lens() == input->get_shape().lens();
}

} // namespace

argument instruction::eval(bool check_eval) const {
    static auto* const evaluate = sim::original<argument(const instruction*, bool)>("11instruction4evalEb", "K");
    Fold* const fold = fold_for(*this);
    if (fold == nullptr)
        return evaluate(this, check_eval);
    if (check_eval && !can_eval())
        return {};
    std::vector<argument> given;
    Tensors tensors;
    const shape::type_t operand_type = is_quantized(get_operator()) ? shape::int8_type : result.type();
    for (const instruction_ref input : inputs()) {
        given.push_back(input->eval(false));
        if (is_as_declared(given.back(), input, operand_type))
            tensors.push_back(sim::view(given.back()));
    }
    const operation normal = normalized_operator();
    if (tensors.size() == given.size())
        if (argument folded(result); fold(normal, tensors, sim::view(folded)))
            return folded;
    return normal.compute(result, given);
}

} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx
