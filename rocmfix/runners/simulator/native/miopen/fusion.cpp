// MIOpen's fusion plans: a convolution, then a bias, an activation or both. MIGraphX asks for them
// on gfx900, gfx906, gfx908 and gfx1030, and keeps the separate operators if one does not compile.
#include "activation.hpp"
#include "convolution.hpp"

#include <optional>

using namespace sim;

namespace {

struct Plan : miopenFusionPlanDescriptor {
    // In the only order in which they fuse.
    enum Stage { empty, convolved, biased, activated };

    Convolution convolution;
    std::optional<TensorDescriptor> bias;
    std::optional<miopenActivationMode_t> activation;
    Stage stage = empty;
    bool fusable = true;
    miopenFusionOpDescriptor step; // a plan has one step of each kind, so handles need not differ

    miopenStatus_t add(Stage next, miopenFusionOpDescriptor_t* handle) {
        fusable = fusable && next > stage && (stage != empty || next == convolved);
        stage = next;
        *handle = &step;
        return miopenStatusSuccess;
    }
};

struct Arguments : miopenOperatorArgs {
    const void* weights;
    const void* bias;
};

Plan& plan_of(miopenFusionPlanDescriptor_t handle) { return *static_cast<Plan*>(handle); }

} // namespace

miopenStatus_t miopenCreateFusionPlan(miopenFusionPlanDescriptor_t* handle, miopenFusionDirection_t,
                                      miopenTensorDescriptor_t) {
    return create<Plan>(handle);
}

miopenStatus_t miopenDestroyFusionPlan(miopenFusionPlanDescriptor_t handle) { return destroy<Plan>(handle); }

miopenStatus_t miopenCreateOpConvForward(miopenFusionPlanDescriptor_t handle, miopenFusionOpDescriptor_t* step,
                                         miopenConvolutionDescriptor_t settings, miopenTensorDescriptor_t weights) {
    plan_of(handle).convolution.settings = described(settings);
    plan_of(handle).convolution.weights = described(weights);
    return plan_of(handle).add(Plan::convolved, step);
}

miopenStatus_t miopenCreateOpBiasForward(miopenFusionPlanDescriptor_t handle, miopenFusionOpDescriptor_t* step,
                                         miopenTensorDescriptor_t bias) {
    plan_of(handle).bias = described(bias);
    return plan_of(handle).add(Plan::biased, step);
}

miopenStatus_t miopenCreateOpActivationForward(miopenFusionPlanDescriptor_t handle, miopenFusionOpDescriptor_t* step,
                                               miopenActivationMode_t mode) {
    plan_of(handle).activation = mode;
    return plan_of(handle).add(Plan::activated, step);
}

miopenStatus_t miopenCompileFusionPlan(miopenHandle_t, miopenFusionPlanDescriptor_t handle) {
    const Plan& plan = plan_of(handle);
    return plan.fusable && plan.stage > Plan::convolved ? miopenStatusSuccess : miopenStatusUnsupportedOp;
}

miopenStatus_t miopenCreateOperatorArgs(miopenOperatorArgs_t* handle) { return create<Arguments>(handle); }

miopenStatus_t miopenDestroyOperatorArgs(miopenOperatorArgs_t handle) { return destroy<Arguments>(handle); }

miopenStatus_t miopenSetOpArgsConvForward(miopenOperatorArgs_t handle, miopenFusionOpDescriptor_t, const void* alpha,
                                          const void* beta, const void* weights) {
    require_no_blending(__func__, alpha, beta);
    static_cast<Arguments*>(handle)->weights = weights;
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetOpArgsBiasForward(miopenOperatorArgs_t handle, miopenFusionOpDescriptor_t, const void* alpha,
                                          const void* beta, const void* bias) {
    require_no_blending(__func__, alpha, beta);
    static_cast<Arguments*>(handle)->bias = bias;
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetOpArgsActivForward(miopenOperatorArgs_t, miopenFusionOpDescriptor_t, const void* alpha,
                                           const void* beta, double, double, double) {
    require_no_blending(__func__, alpha, beta);
    return miopenStatusSuccess;
}

miopenStatus_t miopenExecuteFusionPlan(miopenHandle_t miopen, miopenFusionPlanDescriptor_t handle,
                                       miopenTensorDescriptor_t input, const void* x, miopenTensorDescriptor_t output,
                                       void* y, miopenOperatorArgs_t given) {
    if (miopenCompileFusionPlan(miopen, handle) != miopenStatusSuccess)
        return refuse("the fusion plan did not compile");
    const Plan& plan = plan_of(handle);
    const Arguments& arguments = *static_cast<Arguments*>(given);
    Convolution convolution = plan.convolution;
    convolution.input = described(input);
    convolution.output = described(output);
    if (const char* cause = convolution.refusal())
        return refuse(cause);

    const Tensor result = convolution.output.over(y);
    std::vector<float> values = convolution.compute<float>(x, arguments.weights);
    if (plan.bias) {
        const std::vector<float> bias = read<float>(plan.bias->over(arguments.bias));
        const Index pixels = volume(spatial_lens(result));
        for (Index plane = 0; plane < result.lens[0] * result.lens[1]; ++plane)
            for (Index pixel = 0; pixel < pixels; ++pixel)
                values[plane * pixels + pixel] += bias[plane % bias.size()];
    }
    if (plan.activation)
        activate(*plan.activation, values);
    write(result, values.data());
    return miopenStatusSuccess;
}
