#include "retarget.hpp"

#include "../common/gap.hpp"
#include "../common/host_cpu.hpp"
#include "../common/kernel_abi.hpp"
#include "instructions.hpp"

namespace sim {
namespace {

using namespace llvm_c;

constexpr char host_triple[] = "x86_64-unknown-linux-gnu";

Machine host_machine() {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    Target target = nullptr;
    char* message = nullptr;
    if (LLVMGetTargetFromTriple(host_triple, &target, &message) != 0)
        gap("LLVM cannot compile for the host: ", message);
    return LLVMCreateTargetMachine(target, host_triple, host_cpu(), "", OptimisationLevel::less,
                                   Relocation::position_independent, CodeModel::standard);
}

Module parse(const std::string& ir) {
    Module module = nullptr;
    char* message = nullptr;
    Buffer buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(ir.data(), ir.size(), "kernel");
    if (LLVMParseIRInContext(LLVMContextCreate(), buffer, &module, &message) != 0)
        gap("cannot read a kernel's IR: ", message);
    return module;
}

// Adds a function that returns nothing, with the body that write(builder, function) builds.
template <class Write> Value define(Module module, const char* name, std::vector<Type> parameters, const Write& write) {
    Context context = LLVMGetModuleContext(module);
    Type type = LLVMFunctionType(LLVMVoidTypeInContext(context), parameters.data(), parameters.size(), 0);
    Value function = LLVMAddFunction(module, name, type);
    LLVMSetLinkage(function, Linkage::internal);
    Builder builder = LLVMCreateBuilderInContext(context);
    LLVMPositionBuilderAtEnd(builder, LLVMAppendBasicBlockInContext(context, function, ""));
    write(builder, function);
    LLVMBuildRetVoid(builder);
    return function;
}

Value integer(Module module, unsigned bits, std::uint64_t number) {
    return LLVMConstInt(LLVMIntTypeInContext(LLVMGetModuleContext(module), bits), number, 0);
}

// A block runs on one thread, so __shared__ is thread-local. Returns the function that fills it with NaNs.
Value define_shared_memory(Module module) {
    return define(module, "start_block", {}, [&](Builder builder, Value) {
        for (Value global : list(LLVMGetFirstGlobal(module), LLVMGetNextGlobal)) {
            if (LLVMGetPointerAddressSpace(LLVMTypeOf(global)) != shared_address_space)
                continue;
            Type type = LLVMGlobalGetValueType(global);
            LLVMSetComdat(global, nullptr);
            LLVMSetLinkage(global, Linkage::internal);
            LLVMSetInitializer(global, LLVMConstNull(type));
            LLVMSetThreadLocal(global, 1);
            Value size = integer(module, 64, LLVMABISizeOfType(LLVMGetModuleDataLayout(module), type));
            LLVMBuildMemSet(builder, global, integer(module, 8, unwritten_byte), size, 1);
        }
    });
}

Value define_entry(Module module, Value kernel) {
    Type pointer = LLVMPointerTypeInContext(LLVMGetModuleContext(module), 0);
    return define(module, "run_work_item", {pointer}, [&](Builder builder, Value entry) {
        std::vector<Value> arguments;
        for (unsigned i = 0; i < LLVMCountParams(kernel); ++i) {
            Type type = LLVMTypeOf(LLVMGetParam(kernel, i));
            if (LLVMGetTypeKind(type) != TypeKind::pointer)
                gap("kernel ", name_of(kernel), " takes an argument that is not a pointer");
            Value index = integer(module, 32, i);
            Value slot = LLVMBuildGEP2(builder, pointer, LLVMGetParam(entry, 0), &index, 1, "");
            arguments.push_back(LLVMBuildLoad2(builder, type, slot, ""));
        }
        call(builder, kernel, arguments);
    });
}

void export_kernel(Module module, Value kernel, Value start_block, const KernelNeeds& needs) {
    LLVMSetFunctionCallConv(kernel, CallingConvention::c);
    // The fields of KernelDescriptor.
    Value fields[] = {define_entry(module, kernel),
                      start_block,
                      integer(module, 32, LLVMCountParams(kernel)),
                      integer(module, 32, needs.private_bytes),
                      integer(module, 32, needs.cooperates),
                      integer(module, 32, needs.has_atomics)};
    Value descriptor = LLVMConstStructInContext(LLVMGetModuleContext(module), fields, std::size(fields), 0);
    const std::string name = name_of(kernel) + descriptor_suffix;
    LLVMSetInitializer(LLVMAddGlobal(module, LLVMTypeOf(descriptor), name.c_str()), descriptor);
}

} // namespace

void retarget_to_host(const std::string& ir, const std::filesystem::path& object) {
    Module module = parse(ir);
    Machine machine = host_machine();
    // Address spaces may stay: on x86 they all mean ordinary memory.
    LLVMSetTarget(module, host_triple);
    LLVMSetModuleDataLayout(module, LLVMCreateTargetDataLayout(machine));
    const KernelNeeds needs = rewrite_instructions(module);
    Value start_block = define_shared_memory(module);
    for (Value function : list(LLVMGetFirstFunction(module), LLVMGetNextFunction)) {
        for (const std::string_view attribute : {"target-cpu", "target-features"})
            LLVMRemoveStringAttributeAtIndex(function, function_index, attribute.data(), attribute.size());
        if (LLVMGetFunctionCallConv(function) == CallingConvention::amdgpu_kernel)
            export_kernel(module, function, start_block, needs);
    }
    // A kernel with atomics runs on one thread, so plain arithmetic does, and sums come out the same each time.
    if (Error error = LLVMRunPasses(module, "lower-atomic", machine, LLVMCreatePassBuilderOptions()))
        gap("cannot lower a kernel's atomics: ", LLVMGetErrorMessage(error));
    char* message = nullptr;
    if (LLVMVerifyModule(module, OnInvalid::return_status, &message) != 0 ||
        LLVMTargetMachineEmitToFile(machine, module, object.c_str(), FileType::object, &message) != 0)
        gap("a kernel does not compile for the host: ", message);
}

} // namespace sim
