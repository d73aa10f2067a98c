#include "instructions.hpp"

#include "../common/gap.hpp"
#include "assembly.hpp"

#include <algorithm>

namespace sim {
namespace {

using namespace llvm_c;

constexpr std::string_view gpu_intrinsic = "llvm.amdgcn.";

// The functions of kernel/cooperation.cpp, in which a work-item waits for others.
bool waits(std::string_view name) {
    return name.starts_with("s_barrier") || name.starts_with("ds_") || name.find("_dpp") != name.npos;
}

bool is_vector(Type type) { return LLVMGetTypeKind(type) == TypeKind::vector; }

unsigned element_bits(Type type) { return LLVMGetIntTypeWidth(is_vector(type) ? LLVMGetElementType(type) : type); }

Value splat(Type type, std::uint64_t number) {
    if (!is_vector(type))
        return LLVMConstInt(type, number, 0);
    std::vector<Value> elements(LLVMGetVectorSize(type), splat(LLVMGetElementType(type), number));
    return LLVMConstVector(elements.data(), elements.size());
}

void replace(Value instruction, Value replacement) {
    LLVMReplaceAllUsesWith(instruction, replacement);
    LLVMInstructionEraseFromParent(instruction);
}

class Rewriter {
  public:
    explicit Rewriter(Module module)
        : module(module), context(LLVMGetModuleContext(module)), builder(LLVMCreateBuilderInContext(context)),
          int32(LLVMIntTypeInContext(context, 32)) {}

    void rewrite(Value instruction) {
        LLVMPositionBuilderBefore(builder, instruction);
        switch (const Opcode opcode = LLVMGetInstructionOpcode(instruction)) {
        case Opcode::load: return rewrite_access(instruction, LLVMTypeOf(instruction));
        case Opcode::store: return rewrite_access(instruction, LLVMTypeOf(LLVMGetOperand(instruction, 0)));
        case Opcode::udiv:
        case Opcode::urem:
        case Opcode::sdiv:
        case Opcode::srem: return rewrite_division(instruction, opcode == Opcode::sdiv || opcode == Opcode::srem);
        case Opcode::fptoui:
        case Opcode::fptosi: return rewrite_conversion(instruction, opcode == Opcode::fptosi);
        case Opcode::call: return rewrite_call(instruction);
        case Opcode::alloca:
            needs.private_bytes +=
                LLVMABISizeOfType(LLVMGetModuleDataLayout(module), LLVMGetAllocatedType(instruction));
            return;
        case Opcode::cmpxchg:
        case Opcode::atomicrmw: needs.has_atomics = true; return;
        default: return;
        }
    }

    KernelNeeds needs;

  private:
    // MIGraphX reads vectors from slices at any offset. A GPU allows that, and x86's aligned moves do not.
    static void rewrite_access(Value instruction, Type type) {
        LLVMSetAlignment(instruction, 1);
        if (LLVMGetTypeKind(type) == TypeKind::pointer)
            if (const unsigned space = LLVMGetPointerAddressSpace(type);
                space == shared_address_space || space == private_address_space)
                gap("a kernel keeps a 32-bit pointer in memory");
    }

    // A GPU does not trap on x / 0 or on the lowest integer / -1. Both divide by 1 here.
    void rewrite_division(Value instruction, bool is_signed) {
        Type type = LLVMTypeOf(instruction);
        Value dividend = LLVMGetOperand(instruction, 0), divisor = LLVMGetOperand(instruction, 1);
        const auto equal = [&](Value a, Value b) { return LLVMBuildICmp(builder, Predicate::equal, a, b, ""); };
        Value traps = equal(divisor, LLVMConstNull(type));
        if (is_signed) {
            Value lowest = splat(type, std::uint64_t{1} << (element_bits(type) - 1));
            Value overflows = LLVMBuildBinOp(builder, Opcode::bit_and, equal(dividend, lowest),
                                             equal(divisor, LLVMConstAllOnes(type)), "");
            traps = LLVMBuildBinOp(builder, Opcode::bit_or, traps, overflows, "");
        }
        LLVMSetOperand(instruction, 1, LLVMBuildSelect(builder, traps, splat(type, 1), divisor, ""));
    }

    // A GPU saturates, and turns NaN into 0. It reaches a narrow integer by cutting an int32.
    void rewrite_conversion(Value instruction, bool is_signed) {
        Value source = LLVMGetOperand(instruction, 0);
        Type result = LLVMTypeOf(instruction);
        Type types[] = {result, LLVMTypeOf(source)};
        if (element_bits(result) < 32) {
            types[0] = is_vector(result) ? LLVMVectorType(int32, LLVMGetVectorSize(result)) : int32;
            is_signed = true;
        }
        const std::string_view name = is_signed ? "llvm.fptosi.sat" : "llvm.fptoui.sat";
        Value convert = LLVMGetIntrinsicDeclaration(module, LLVMLookupIntrinsicID(name.data(), name.size()), types, 2);
        replace(instruction, LLVMBuildIntCast2(builder, call(builder, convert, {source}), result, is_signed, ""));
    }

    void rewrite_call(Value instruction) {
        Value callee = LLVMGetCalledValue(instruction);
        std::vector<Value> arguments;
        for (unsigned i = 0; i < LLVMGetNumArgOperands(instruction); ++i) {
            arguments.push_back(LLVMGetOperand(instruction, i));
            LLVMRemoveCallSiteEnumAttribute(instruction, i + 1, attribute_kind("align"));
        }
        if (LLVMIsAInlineAsm(callee) != nullptr)
            return rewrite_assembly(instruction, callee, arguments);
        if (std::string name = name_of(callee); name.starts_with(gpu_intrinsic)) {
            std::ranges::replace(name, '.', '_');
            replace(instruction, call_library(name.substr(gpu_intrinsic.size()), LLVMTypeOf(instruction), arguments));
        }
    }

    void rewrite_assembly(Value instruction, Value assembly, const std::vector<Value>& inputs) {
        std::size_t length = 0;
        const char* start = LLVMGetInlineAsmAsmString(assembly, &length);
        const std::string source(start, length);
        if (inputs.size() != 1)
            gap("a kernel has assembly with ", inputs.size(), " inputs: ", source);
        Value value = inputs[0];
        for (const AssemblyStep& step : parse_assembly(source)) {
            std::vector<Value> arguments{value};
            if (!step.chain.empty())
                arguments.insert(arguments.end(), {table_of(step.chain), LLVMConstInt(int32, step.chain.size(), 0)});
            value = call_library(step.name, LLVMTypeOf(instruction), arguments);
        }
        replace(instruction, value);
    }

    Value table_of(const std::vector<dpp::Step>& chain) {
        std::vector<Value> fields;
        for (const dpp::Step& step : chain)
            for (const unsigned field : {step.control, step.row_mask, step.bank_mask})
                fields.push_back(LLVMConstInt(int32, field, 0));
        Value contents = LLVMConstStructInContext(context, fields.data(), fields.size(), 0);
        Value table = LLVMAddGlobal(module, LLVMTypeOf(contents), "dpp_chain");
        LLVMSetLinkage(table, Linkage::internal);
        LLVMSetInitializer(table, contents);
        return table;
    }

    Value call_library(const std::string& name, Type result, std::vector<Value> arguments) {
        needs.cooperates |= waits(name);
        std::vector<Type> parameters;
        for (Value& argument : arguments) {
            if (LLVMTypeOf(argument) == LLVMIntTypeInContext(context, 1)) // C++ expects a bool to be widened
                argument = LLVMBuildIntCast2(builder, argument, int32, 0, "");
            parameters.push_back(LLVMTypeOf(argument));
        }
        const std::string symbol = "amdgcn_" + name;
        Value function = LLVMGetNamedFunction(module, symbol.c_str());
        if (function == nullptr) {
            Type type = LLVMFunctionType(result, parameters.data(), parameters.size(), 0);
            function = LLVMAddFunction(module, symbol.c_str(), type);
            // An exchange is known by the address of its call, so no call may be copied or merged.
            for (const char* attribute : {"convergent", "nomerge", "nounwind"})
                LLVMAddAttributeAtIndex(function, function_index,
                                        LLVMCreateEnumAttribute(context, attribute_kind(attribute), 0));
        }
        return call(builder, function, arguments);
    }

    Module module;
    Context context;
    Builder builder;
    Type int32;
};

} // namespace

KernelNeeds rewrite_instructions(Module module) {
    Rewriter rewriter(module);
    const std::vector<Value> functions = list(LLVMGetFirstFunction(module), LLVMGetNextFunction);
    for (Value function : functions)
        for (Block block : list(LLVMGetFirstBasicBlock(function), LLVMGetNextBasicBlock))
            for (Value instruction : list(LLVMGetFirstInstruction(block), LLVMGetNextInstruction))
                rewriter.rewrite(instruction);
    for (Value function : functions)
        if (name_of(function).starts_with(gpu_intrinsic))
            LLVMDeleteFunction(function);
    return rewriter.needs;
}

} // namespace sim
