// From simplify_algebra.cpp and rewrite_gelu.cpp of MIGraphX 2.14.
#include "finders.hpp"

#include <algorithm>
#include <cmath>

namespace sim {
namespace {

using migraphx::instruction;
using migraphx::instruction_ref;
using Names = std::initializer_list<std::string_view>;

bool is_one_of(const std::string& name, Names names) { return std::ranges::find(names, name) != names.end(); }

auto named(const char* name) {
    return [=](instruction_ref each) { return each->name() == name; };
}

bool is_broadcast(instruction_ref each) { return is_one_of(each->name(), {"broadcast", "multibroadcast"}); }

bool is_constant(instruction_ref each) { return each->can_eval(); }

bool any_input(const instruction& user, const auto& test) { return std::ranges::any_of(user.inputs(), test); }

bool reads(const Root& root, const char* name) { return any_input(root.instruction, named(name)); }

bool reads_constant(const Root& root) { return any_input(root.instruction, is_constant); }

bool reads_broadcast(const Root& root) { return any_input(root.instruction, is_broadcast); }

bool reads_only_broadcasts(const Root& root) { return std::ranges::all_of(root.instruction.inputs(), is_broadcast); }

// The root combines a constant with the result of an operator that has a constant or a convolution among its inputs.
bool follows_with_constant(const Root& root, const char* name) {
    const auto is_foldable = [](instruction_ref each) { return each->name() == "convolution" || is_constant(each); };
    const auto is_first = [&](instruction_ref each) {
        return each->name() == name && each->outputs().size() == 1 && any_input(*each, is_foldable);
    };
    return any_input(root.instruction, is_first) && reads_constant(root);
}

bool reads_sum_with_constant(const Root& root) {
    const auto is_operand = [](instruction_ref each) { return each->name() == "broadcast" || is_constant(each); };
    return any_input(root.instruction,
                     [&](instruction_ref each) { return each->name() == "add" && any_input(*each, is_operand); });
}

// MIGraphX's has_value() looks through these operators, and wants each element within a tolerance of the value.
// The first element alone rules most constants out. The tolerance is wide only in the types of few bits.
bool reads_value(const Root& root, float value) {
    return any_input(root.instruction, [&](instruction_ref each) {
        while (each->inputs().size() == 1 &&
               is_one_of(each->name(), {"broadcast", "multibroadcast", "contiguous", "convert"}))
            each = each->inputs().front();
        if (each->name() != "@literal")
            return false;
        const migraphx::literal& constant = each->get_literal();
        const migraphx::shape& layout = constant.get_shape();
        if (constant.empty() || layout.type() != migraphx::shape::float_type || layout.elements() == 0)
            return true;
        return std::abs(*reinterpret_cast<const float*>(constant.data()) - value) < 1e-3F;
    });
}

bool is_arithmetic(const Root& root) { return is_one_of(root.name, {"mul", "div", "add", "sub"}); }

bool is_sliced(const Root& root) { return std::ranges::any_of(root.instruction.outputs(), named("slice")); }

bool is_gelu_gate(instruction_ref sum) {
    return sum->name() == "add" && any_input(*sum, [](instruction_ref each) {
               const std::string name = each->name();
               return name == "erf" || name == "tanh" || (name == "mul" && any_input(*each, named("tanh")));
           });
}

// The gate may be a factor at any depth, so a deep product is not ruled out.
bool may_have_gelu_gate(const instruction& product, int depth = 0) {
    return depth == 4 || any_input(product, [&](instruction_ref each) {
               return is_gelu_gate(each) || (each->name() == "mul" && may_have_gelu_gate(*each, depth + 1));
           });
}

bool may_be_gelu(const Root& root) { return root.name == "mul" && may_have_gelu_gate(root.instruction); }

} // namespace

#define FINDER(name, condition)                                                                                        \
    Finder {                                                                                                           \
        #name, [](const Root& root) { return condition; }                                                              \
    }

constexpr std::array<Finder, 27> algebra_finders{
    FINDER(find_inner_broadcast, root.name != "@literal" && reads_only_broadcasts(root)),
    FINDER(find_dot_broadcast, root.name == "dot" && reads_only_broadcasts(root)),
    FINDER(find_double_add_lit_broadcast, root.name == "add" && reads_sum_with_constant(root) &&
                                              std::ranges::all_of(root.instruction.inputs(), named("add"))),
    FINDER(find_add_lit_broadcast,
           root.name == "add" && reads_sum_with_constant(root) && (reads(root, "broadcast") || reads_constant(root))),
    FINDER(find_add_convs, root.name == "add" && std::ranges::all_of(root.instruction.inputs(), named("convolution"))),
    FINDER(find_conv_dot_horiz_fusion, root.instruction.outputs().size() >= 2),
    FINDER(find_mul_conv, root.name == "mul" && reads(root, "convolution") && reads_broadcast(root)),
    FINDER(find_mul_slice_conv, root.name == "mul" && reads(root, "slice") && reads(root, "broadcast")),
    FINDER(find_mul_dot, root.name == "mul" && reads(root, "dot") && reads_broadcast(root)),
    FINDER(find_dot_slice, root.name == "slice" && (reads(root, "dot") || reads(root, "quant_dot"))),
    FINDER(find_dot_mul, root.name == "dot" && follows_with_constant(root, "mul")),
    FINDER(find_mul_add, root.name == "mul" && follows_with_constant(root, "add")),
    FINDER(find_unit_ops, is_arithmetic(root) && (reads_value(root, 1) || reads_value(root, 0))),
    FINDER(find_neg_unit_ops, is_arithmetic(root) && reads_value(root, root.name == "sub" ? 0 : -1)),
    FINDER(eliminate_zero_point, is_one_of(root.name, {"quantizelinear", "dequantizelinear"}) && reads_value(root, 0)),
    FINDER(find_zero_ops, is_one_of(root.name, {"mul", "div"}) && reads_value(root, 0)),
    FINDER(find_dot_add, root.name == "dot" && follows_with_constant(root, "add")),
    FINDER(find_conv_add, root.name == "convolution" && follows_with_constant(root, "add")),
    FINDER(find_div_const, root.name == "div"),
    FINDER(find_sub_const, root.name == "sub"),
    FINDER(find_rsqrt, root.name == "recip"),
    FINDER(find_concat_conv, root.name == "concat" && reads(root, "convolution")),
    FINDER(find_concat_op, root.name == "concat"),
    FINDER(find_split_concat, is_sliced(root)),
    FINDER(find_splits, is_sliced(root)),
    FINDER(find_split_reshape, root.name == "reshape" && reads(root, "contiguous")),
    FINDER(find_split_transpose, root.name == "transpose" && reads(root, "slice")),
};

constexpr std::array<Finder, 1> gelu_finders{FINDER(find_gelu_erf, may_be_gelu(root))};
constexpr std::array<Finder, 1> fast_gelu_finders{FINDER(find_tanh_fast_gelu, may_be_gelu(root))};

} // namespace sim
