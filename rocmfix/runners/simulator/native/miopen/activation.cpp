#include "activation.hpp"

#include <cmath>

using namespace sim;

namespace {

struct Activation : miopenActivationDescriptor {
    miopenActivationMode_t mode;
};

} // namespace

void sim::activate(miopenActivationMode_t mode, std::vector<float>& values) {
    if (mode != miopenActivationRELU && mode != miopenActivationABS)
        gap("MIOpen activation ", mode);
    for (float& value : values)
        value = mode == miopenActivationABS ? std::abs(value) : value > 0 ? value : 0;
}

miopenStatus_t miopenCreateActivationDescriptor(miopenActivationDescriptor_t* handle) {
    return create<Activation>(handle);
}

miopenStatus_t miopenDestroyActivationDescriptor(miopenActivationDescriptor_t handle) {
    return destroy<Activation>(handle);
}

miopenStatus_t miopenSetActivationDescriptor(miopenActivationDescriptor_t handle, miopenActivationMode_t mode, double,
                                             double, double) {
    static_cast<Activation*>(handle)->mode = mode;
    return miopenStatusSuccess;
}

miopenStatus_t miopenActivationForward(miopenHandle_t, miopenActivationDescriptor_t handle, const void* alpha,
                                       miopenTensorDescriptor_t input, const void* x, const void* beta,
                                       miopenTensorDescriptor_t output, void* y) {
    require_no_blending(__func__, alpha, beta);
    std::vector<float> values = read<float>(described(input).over(x));
    activate(static_cast<Activation*>(handle)->mode, values);
    write(described(output).over(y), values.data());
    return miopenStatusSuccess;
}
