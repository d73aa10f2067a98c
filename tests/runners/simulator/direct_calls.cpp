// Makes the library calls that no ONNX model leads to. Each line of output is a label and the numbers that came back.
#define ROCBLAS_BETA_FEATURES_API
#define ROCBLAS_NO_DEPRECATED_WARNINGS
#include <hipblaslt/hipblaslt-ext.hpp>
#include <migraphx/argument.hpp>
#include <miopen/miopen.h>
#include <rocblas/rocblas.h>

#include <iostream>
#include <numeric>

namespace migraphx {
inline namespace MIGRAPHX_INLINE_NS {
namespace gpu::device {
argument topk_largest(hipStream_t, const argument&, const argument&, const argument&, int64_t, int64_t);
argument topk_smallest(hipStream_t, const argument&, const argument&, const argument&, int64_t, int64_t);
argument fixed_pad(hipStream_t, const argument&, const argument&);
void contiguous(hipStream_t, const argument&, const argument&);
} // namespace gpu::device
} // namespace MIGRAPHX_INLINE_NS
} // namespace migraphx

namespace {

using migraphx::shape;
namespace device = migraphx::gpu::device;

// A matrix of two rows and three columns.
std::vector<float> sample{3, -1, 2, -5, 4, 0.5};

template <class Number> void print(const std::string& label, const std::vector<Number>& numbers) {
    std::cout.precision(17);
    std::cout << label << ':';
    for (const Number number : numbers)
        std::cout << ' ' << number;
    std::cout << '\n';
}

void kernels() {
    const migraphx::argument input{shape{shape::float_type, {2, 3}}, sample.data()};
    std::vector<float> values(4), padded(12, 9), transposed(6);
    std::vector<int64_t> indices(4);
    for (const auto& [label, top] :
         {std::pair{"largest", &device::topk_largest}, {"smallest", &device::topk_smallest}}) {
        top(nullptr, {shape{shape::float_type, {2, 2}}, values.data()},
            {shape{shape::int64_type, {2, 2}}, indices.data()}, input, 2, 1);
        print(label, values);
        print(label + std::string(" at"), indices);
    }
    device::fixed_pad(nullptr, {shape{shape::float_type, {3, 4}}, padded.data()}, input);
    print("padded", padded);
    device::contiguous(nullptr, {shape{shape::float_type, {2, 3}, {1, 2}}, transposed.data()}, input);
    print("transposed", transposed);
}

void miopen() {
    const auto tensor = [](std::vector<int> lens) {
        miopenTensorDescriptor_t made;
        miopenCreateTensorDescriptor(&made);
        const int strides[]{lens[1] * lens[2] * lens[3], lens[2] * lens[3], lens[3], 1};
        miopenSetTensorDescriptor(made, miopenFloat, 4, lens.data(), strides);
        return made;
    };
    miopenHandle_t handle;
    miopenCreate(&handle);
    const auto image = tensor({1, 1, 2, 3});
    const float one = 1, zero = 0;
    std::vector<float> magnitudes(6), weights{2, -1}, differences(4);
    miopenActivationDescriptor_t activation;
    miopenCreateActivationDescriptor(&activation);
    miopenSetActivationDescriptor(activation, miopenActivationABS, 0, 0, 0);
    miopenActivationForward(handle, activation, &one, image, sample.data(), &zero, image, magnitudes.data());
    print("absolute", magnitudes);

    const int zeros[]{0, 0}, ones[]{1, 1};
    miopenConvolutionDescriptor_t convolution;
    miopenCreateConvolutionDescriptor(&convolution);
    miopenInitConvolutionNdDescriptor(convolution, 2, zeros, ones, ones, miopenConvolution);
    miopenProblem_t problem;
    miopenCreateConvProblem(&problem, convolution, miopenProblemDirectionForward);
    miopenSetProblemTensorDescriptor(problem, miopenTensorConvolutionX, image);
    miopenSetProblemTensorDescriptor(problem, miopenTensorConvolutionY, tensor({1, 1, 2, 2}));
    miopenSolution_t solution, loaded;
    std::size_t found, size;
    std::vector<int> statuses;
    for (const int channels : {2, 1}) {
        miopenSetProblemTensorDescriptor(problem, miopenTensorConvolutionW, tensor({1, channels, 1, 2}));
        statuses.push_back(miopenFindSolutions(handle, problem, nullptr, &solution, &found, 1));
    }
    print("wrong and right channels", statuses);
    miopenGetSolutionSize(solution, &size);
    std::vector<char> saved(size);
    miopenSaveSolution(solution, saved.data());
    miopenDestroySolution(solution);
    miopenLoadSolution(&loaded, saved.data(), size);
    const miopenTensorArgument_t arguments[]{{miopenTensorConvolutionX, nullptr, sample.data()},
                                             {miopenTensorConvolutionW, nullptr, weights.data()},
                                             {miopenTensorConvolutionY, nullptr, differences.data()}};
    miopenRunSolution(handle, loaded, 3, arguments, nullptr, 0);
    print("loaded solution", differences);
}

void rocblas() {
    rocblas_handle handle;
    rocblas_create_handle(&handle);
    const double a[]{1, 1e-12}, b[]{1, 1}, alpha = 2, beta = 0;
    std::vector<double> d{NAN};
    const auto type = rocblas_datatype_f64_r;
    const auto multiply = [&](int ldb) -> int {
        return rocblas_gemm_ex(handle, rocblas_operation_none, rocblas_operation_none, 1, 1, 2, &alpha, a, type, 1, b,
                               type, ldb, &beta, d.data(), type, 1, d.data(), type, 1, type, rocblas_gemm_algo_standard,
                               0, 0);
    };
    print("short and right leading dimension", std::vector{multiply(1), multiply(2)});
    print("float64", d);
}

// Multiplies every bit pattern by the one that stands for 1.
void hipblaslt(const char* label, hipDataType type, std::uint8_t unit) {
    std::vector<std::uint8_t> patterns(256);
    std::iota(patterns.begin(), patterns.end(), 0);
    std::vector<float> values(256);
    hipblasLtHandle_t handle;
    hipblasLtCreate(&handle);
    hipblasLtMatmulDesc_t product;
    hipblasLtMatmulDescCreate(&product, HIPBLAS_COMPUTE_32F, HIP_R_32F);
    hipblasLtMatrixLayout_t a, b, d;
    hipblasLtMatrixLayoutCreate(&a, type, 256, 1, 256);
    hipblasLtMatrixLayoutCreate(&b, type, 1, 1, 1);
    hipblasLtMatrixLayoutCreate(&d, HIP_R_32F, 256, 1, 256);
    const float one = 1, zero = 0;
    hipblasLtMatmul(handle, product, &one, patterns.data(), a, &unit, b, &zero, values.data(), d, values.data(), d,
                    nullptr, nullptr, 0, nullptr);
    print(label, values);
}

} // namespace

int main() {
    kernels();
    miopen();
    rocblas();
    hipblaslt("float8_e4m3fn", HIP_R_8F_E4M3, 0x38);
    hipblaslt("float8_e5m2", HIP_R_8F_E5M2, 0x3C);
    hipblaslt("float8_e5m2fnuz", HIP_R_8F_E5M2_FNUZ, 0x40);
}
