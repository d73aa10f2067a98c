// The hiprtc calls that MIGraphX makes.
#include "../common/bytes.hpp"
#include "../common/kernel_abi.hpp"
#include "../common/settings.hpp"
#include "compile.hpp"

#include <hip/hiprtc.h>

struct _hiprtcProgram {
    sim::Request request;
    std::string code_object;
};

namespace {

// One template error can fill megabytes.
constexpr std::size_t longest_log = 16 * 1024;

std::string code_object(const std::string& shared_object) {
    sim::CodeObjectHeader header{.size = shared_object.size(), .checksum = sim::checksum(shared_object)};
    sim::setting("ROCMFIX_SIM_ARCH").copy(header.architecture, sizeof header.architecture - 1);
    return std::string(reinterpret_cast<const char*>(&header), sizeof header) + shared_object;
}

} // namespace

hiprtcResult hiprtcCreateProgram(hiprtcProgram* program, const char* source, const char* name, int header_count,
                                 const char** headers, const char** header_names) {
    *program = new _hiprtcProgram{{{name, source}, {}}, {}};
    for (int i = 0; i < header_count; ++i) {
        (*program)->request.sources.emplace_back(header_names[i]);
        (*program)->request.sources.emplace_back(headers[i]);
    }
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcDestroyProgram(hiprtcProgram* program) {
    delete *program;
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int option_count, const char** options) {
    program->request.options.assign(options, options + option_count);
    const sim::Verdict verdict = sim::compile(program->request);
    if (verdict.accepted) {
        program->code_object = code_object(verdict.bytes);
        return HIPRTC_SUCCESS;
    }
    if (!program->request.is_flag_probe())
        sim::print_line("\nROCMFIX-SIM-KERNEL-ERROR: ", sim::first_error(verdict.bytes), '\n',
                        verdict.bytes.substr(0, longest_log));
    return HIPRTC_ERROR_COMPILATION;
}

hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, std::size_t* size) {
    *size = program->code_object.size();
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetCode(hiprtcProgram program, char* code) {
    program->code_object.copy(code, program->code_object.size());
    return HIPRTC_SUCCESS;
}

// The log has been printed above, and MIGraphX would only print it again.
hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram, std::size_t* size) {
    *size = 0;
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcGetProgramLog(hiprtcProgram, char*) { return HIPRTC_SUCCESS; }

const char* hiprtcGetErrorString(hiprtcResult result) {
    return result == HIPRTC_SUCCESS ? "HIPRTC_SUCCESS" : "HIPRTC_ERROR_COMPILATION";
}
