// The part of LLVM's stable C interface that we call. Its own headers come only in a very large package.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace llvm_c {

using Attribute = struct OpaqueAttribute*;
using Block = struct OpaqueBlock*;
using Buffer = struct OpaqueBuffer*;
using Builder = struct OpaqueBuilder*;
using Context = struct OpaqueContext*;
using Error = struct OpaqueError*;
using Layout = struct OpaqueLayout*;
using Machine = struct OpaqueMachine*;
using Module = struct OpaqueModule*;
using PassOptions = struct OpaquePassOptions*;
using Target = struct OpaqueTarget*;
using Type = struct OpaqueType*;
using Value = struct OpaqueValue*;

enum class Opcode {
    udiv = 14,
    sdiv = 15,
    urem = 17,
    srem = 18,
    bit_and = 23,
    bit_or = 24,
    alloca = 26,
    load = 27,
    store = 28,
    fptoui = 33,
    fptosi = 34,
    call = 45,
    cmpxchg = 56,
    atomicrmw = 57,
};
enum class TypeKind { pointer = 12, vector = 13 };
enum class Linkage { internal = 8 };
enum class Predicate { equal = 32 };
enum class CallingConvention : unsigned { c = 0, amdgpu_kernel = 91 };
enum class OptimisationLevel { less = 1 };
enum class Relocation { position_independent = 2 };
enum class CodeModel { standard = 0 };
enum class FileType { object = 1 };
enum class OnInvalid { return_status = 2 };

inline constexpr unsigned function_index = ~0U;

extern "C" {
Context LLVMContextCreate();
Buffer LLVMCreateMemoryBufferWithMemoryRangeCopy(const char*, std::size_t, const char* name);
int LLVMParseIRInContext(Context, Buffer, Module*, char** message);
int LLVMVerifyModule(Module, OnInvalid, char** message);
Context LLVMGetModuleContext(Module);
void LLVMSetTarget(Module, const char* triple);
Layout LLVMGetModuleDataLayout(Module);
void LLVMSetModuleDataLayout(Module, Layout);
unsigned long long LLVMABISizeOfType(Layout, Type);

void LLVMInitializeX86TargetInfo();
void LLVMInitializeX86Target();
void LLVMInitializeX86TargetMC();
void LLVMInitializeX86AsmPrinter();
int LLVMGetTargetFromTriple(const char*, Target*, char** message);
Machine LLVMCreateTargetMachine(Target, const char* triple, const char* cpu, const char* features, OptimisationLevel,
                                Relocation, CodeModel);
Layout LLVMCreateTargetDataLayout(Machine);
int LLVMTargetMachineEmitToFile(Machine, Module, const char* path, FileType, char** message);
PassOptions LLVMCreatePassBuilderOptions();
Error LLVMRunPasses(Module, const char* passes, Machine, PassOptions);
char* LLVMGetErrorMessage(Error);

Type LLVMVoidTypeInContext(Context);
Type LLVMIntTypeInContext(Context, unsigned bits);
Type LLVMPointerTypeInContext(Context, unsigned address_space);
Type LLVMVectorType(Type, unsigned count);
Type LLVMFunctionType(Type result, Type* parameters, unsigned count, int variadic);
Type LLVMTypeOf(Value);
Type LLVMGlobalGetValueType(Value);
Type LLVMGetAllocatedType(Value);
Type LLVMGetElementType(Type);
TypeKind LLVMGetTypeKind(Type);
unsigned LLVMGetVectorSize(Type);
unsigned LLVMGetIntTypeWidth(Type);
unsigned LLVMGetPointerAddressSpace(Type);

Value LLVMConstInt(Type, unsigned long long, int sign_extend);
Value LLVMConstNull(Type);
Value LLVMConstAllOnes(Type);
Value LLVMConstVector(Value*, unsigned count);
Value LLVMConstStructInContext(Context, Value*, unsigned count, int packed);

Value LLVMGetFirstGlobal(Module);
Value LLVMGetNextGlobal(Value);
Value LLVMAddGlobal(Module, Type, const char* name);
void LLVMSetInitializer(Value, Value);
void LLVMSetThreadLocal(Value, int);
void LLVMSetLinkage(Value, Linkage);
void LLVMSetComdat(Value, void*);
void LLVMSetAlignment(Value, unsigned);

Value LLVMGetFirstFunction(Module);
Value LLVMGetNextFunction(Value);
Value LLVMGetNamedFunction(Module, const char*);
Value LLVMAddFunction(Module, const char* name, Type);
void LLVMDeleteFunction(Value);
unsigned LLVMCountParams(Value);
Value LLVMGetParam(Value, unsigned);
CallingConvention LLVMGetFunctionCallConv(Value);
void LLVMSetFunctionCallConv(Value, CallingConvention);
unsigned LLVMLookupIntrinsicID(const char*, std::size_t);
Value LLVMGetIntrinsicDeclaration(Module, unsigned id, Type* overloads, std::size_t count);

unsigned LLVMGetEnumAttributeKindForName(const char*, std::size_t);
Attribute LLVMCreateEnumAttribute(Context, unsigned kind, std::uint64_t);
void LLVMAddAttributeAtIndex(Value, unsigned index, Attribute);
void LLVMRemoveStringAttributeAtIndex(Value, unsigned index, const char*, unsigned length);
void LLVMRemoveCallSiteEnumAttribute(Value, unsigned index, unsigned kind);

Block LLVMGetFirstBasicBlock(Value);
Block LLVMGetNextBasicBlock(Block);
Block LLVMAppendBasicBlockInContext(Context, Value function, const char* name);
Value LLVMGetFirstInstruction(Block);
Value LLVMGetNextInstruction(Value);
Opcode LLVMGetInstructionOpcode(Value);
const char* LLVMGetValueName2(Value, std::size_t* length);
Value LLVMGetOperand(Value, unsigned);
void LLVMSetOperand(Value, unsigned, Value);
unsigned LLVMGetNumArgOperands(Value);
Value LLVMGetCalledValue(Value);
Value LLVMIsAInlineAsm(Value);
const char* LLVMGetInlineAsmAsmString(Value, std::size_t* length);
void LLVMReplaceAllUsesWith(Value, Value);
void LLVMInstructionEraseFromParent(Value);

Builder LLVMCreateBuilderInContext(Context);
void LLVMPositionBuilderBefore(Builder, Value);
void LLVMPositionBuilderAtEnd(Builder, Block);
Value LLVMBuildBinOp(Builder, Opcode, Value, Value, const char* name);
Value LLVMBuildICmp(Builder, Predicate, Value, Value, const char* name);
Value LLVMBuildSelect(Builder, Value, Value, Value, const char* name);
Value LLVMBuildIntCast2(Builder, Value, Type, int is_signed, const char* name);
Value LLVMBuildGEP2(Builder, Type, Value, Value* indices, unsigned count, const char* name);
Value LLVMBuildLoad2(Builder, Type, Value, const char* name);
Value LLVMBuildMemSet(Builder, Value, Value byte, Value size, unsigned alignment);
Value LLVMBuildCall2(Builder, Type, Value, Value* arguments, unsigned count, const char* name);
Value LLVMBuildRetVoid(Builder);
}

inline std::string name_of(Value value) {
    std::size_t length = 0;
    const char* name = LLVMGetValueName2(value, &length);
    return {name, length};
}

// One of LLVM's linked lists, copied so that it may be changed on the way.
template <class Item> std::vector<Item> list(Item first, Item (*next)(Item)) {
    std::vector<Item> items;
    for (Item item = first; item != nullptr; item = next(item))
        items.push_back(item);
    return items;
}

inline unsigned attribute_kind(std::string_view name) {
    return LLVMGetEnumAttributeKindForName(name.data(), name.size());
}

inline Value call(Builder builder, Value function, std::vector<Value> arguments) {
    return LLVMBuildCall2(builder, LLVMGlobalGetValueType(function), function, arguments.data(), arguments.size(), "");
}

} // namespace llvm_c
