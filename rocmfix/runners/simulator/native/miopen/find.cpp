// MIOpen's Find 2.0 calls. A problem has one solution, which needs no workspace and no tuning.
#include "convolution.hpp"

#include <cstring>

using namespace sim;

namespace {

struct Problem : miopenProblem {
    Convolution convolution;
};

struct Solution : miopenSolution {
    std::array<char, 16> format{"rocmfix-sim-1"};
    Convolution convolution;
};

} // namespace

// MIOpen exports this one without declaring it.
extern "C" MIOPEN_EXPORT miopenStatus_t miopenHiddenSetConvolutionFindMode(miopenConvolutionDescriptor_t, int) {
    return miopenStatusSuccess;
}

miopenStatus_t miopenConvolutionForwardGetWorkSpaceSize(miopenHandle_t, miopenTensorDescriptor_t,
                                                        miopenTensorDescriptor_t, miopenConvolutionDescriptor_t,
                                                        miopenTensorDescriptor_t, size_t* size) {
    *size = 0;
    return miopenStatusSuccess;
}

miopenStatus_t miopenCreateConvProblem(miopenProblem_t* problem, miopenConvolutionDescriptor_t settings,
                                       miopenProblemDirection_t direction) {
    if (direction != miopenProblemDirectionForward)
        gap("a MIOpen convolution's backward pass");
    *problem = new Problem{{}, {described(settings), {}, {}, {}}};
    return miopenStatusSuccess;
}

miopenStatus_t miopenDestroyProblem(miopenProblem_t problem) { return destroy<Problem>(problem); }

miopenStatus_t miopenSetProblemTensorDescriptor(miopenProblem_t problem, miopenTensorArgumentId_t role,
                                                miopenTensorDescriptor_t tensor) {
    Convolution& convolution = static_cast<Problem*>(problem)->convolution;
    if (role == miopenTensorConvolutionX)
        convolution.input = described(tensor);
    else if (role == miopenTensorConvolutionW)
        convolution.weights = described(tensor);
    else if (role == miopenTensorConvolutionY)
        convolution.output = described(tensor);
    else
        gap("MIOpen tensor argument ", role);
    return miopenStatusSuccess;
}

miopenStatus_t miopenCreateFindOptions(miopenFindOptions_t* options) { return create<miopenFindOptions>(options); }

miopenStatus_t miopenDestroyFindOptions(miopenFindOptions_t options) { return destroy<miopenFindOptions>(options); }

miopenStatus_t miopenSetFindOptionTuning(miopenFindOptions_t, int) { return miopenStatusSuccess; }

miopenStatus_t miopenSetFindOptionPreallocatedTensor(miopenFindOptions_t, miopenTensorArgumentId_t, void*) {
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetFindOptionPreallocatedWorkspace(miopenFindOptions_t, void*, size_t) {
    return miopenStatusSuccess;
}

miopenStatus_t miopenFindSolutions(miopenHandle_t, miopenProblem_t problem, miopenFindOptions_t,
                                   miopenSolution_t* solutions, size_t* found, size_t wanted) {
    *found = 0;
    if (wanted == 0)
        return miopenStatusSuccess;
    // MIGraphX destroys the first solution even when the call fails.
    solutions[0] = nullptr;
    const Convolution& convolution = static_cast<Problem*>(problem)->convolution;
    if (const char* cause = convolution.refusal())
        return refuse(cause);
    auto* solution = new Solution;
    solution->convolution = convolution;
    solutions[(*found)++] = solution;
    return miopenStatusSuccess;
}

miopenStatus_t miopenDestroySolution(miopenSolution_t solution) { return destroy<Solution>(solution); }

miopenStatus_t miopenGetSolutionWorkspaceSize(miopenSolution_t, size_t* size) {
    *size = 0;
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetSolutionSize(miopenSolution_t, size_t* size) {
    *size = sizeof(Solution);
    return miopenStatusSuccess;
}

miopenStatus_t miopenSaveSolution(miopenSolution_t solution, char* bytes) {
    std::memcpy(bytes, static_cast<Solution*>(solution), sizeof(Solution));
    return miopenStatusSuccess;
}

miopenStatus_t miopenLoadSolution(miopenSolution_t* loaded, const char* bytes, size_t size) {
    Solution solution;
    if (size != sizeof solution || std::memcmp(bytes, solution.format.data(), solution.format.size()) != 0)
        gap("a MIOpen solution that this simulator did not save");
    std::memcpy(&solution, bytes, size);
    *loaded = new Solution(solution);
    return miopenStatusSuccess;
}

miopenStatus_t miopenRunSolution(miopenHandle_t, miopenSolution_t solution, size_t count,
                                 const miopenTensorArgument_t* arguments, void*, size_t) {
    const auto buffer = [&](miopenTensorArgumentId_t role) {
        for (std::size_t i = 0; i < count; ++i)
            if (arguments[i].id == role && arguments[i].descriptor == nullptr)
                return arguments[i].buffer;
        gap("miopenRunSolution with tensors other than its problem's");
    };
    const Convolution& convolution = static_cast<Solution*>(solution)->convolution;
    const void *x = buffer(miopenTensorConvolutionX), *w = buffer(miopenTensorConvolutionW);
    const Tensor y = convolution.output.over(buffer(miopenTensorConvolutionY));
    // A double holds every sum of int8 products exactly.
    if (y.type == Type::int32)
        write(y, convolution.compute<double>(x, w).data());
    else
        write(y, convolution.compute<float>(x, w).data());
    return miopenStatusSuccess;
}
