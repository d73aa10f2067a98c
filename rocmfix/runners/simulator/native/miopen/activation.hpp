// The activations that MIGraphX asks of MIOpen, alone or after a convolution.
#pragma once

#include "descriptors.hpp"

namespace sim {

void activate(miopenActivationMode_t mode, std::vector<float>& values);

} // namespace sim
