"""Compiles and launches one kernel through hiprtc and HIP, as MIGraphX does. Runs under the simulator's loader."""

import ctypes
import pickle
import sys
from ctypes import byref, c_char_p, c_size_t, c_void_p

LAUNCH = "_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j"


def check(status):
    if status:
        sys.exit(f"status {status}")


def strings(words):
    return (c_char_p * len(words))(*(word.encode() for word in words))


def compile_kernel(hiprtc, source, headers, options):
    program, size = c_void_p(), c_size_t()
    texts, names = strings(list(headers.values())), strings(list(headers))
    check(hiprtc.hiprtcCreateProgram(byref(program), source.encode(), b"main.cpp", len(headers), texts, names))
    check(hiprtc.hiprtcCompileProgram(program, len(options), strings(options)))
    check(hiprtc.hiprtcGetCodeSize(program, byref(size)))
    code = ctypes.create_string_buffer(size.value)
    check(hiprtc.hiprtcGetCode(program, code))
    return code.raw


def launch(hip, code, buffers, work_items, block):
    """A buffer is its bytes, or a size to leave unwritten. Gives each one's bytes, and the card's milliseconds."""
    module, function, start, stop = (c_void_p() for _ in range(4))
    check(hip.hipModuleLoadData(byref(module), code))
    check(hip.hipModuleGetFunction(byref(function), module, b"probe"))
    sizes = [each if isinstance(each, int) else len(each) for each in buffers]
    pointers = [c_void_p() for _ in buffers]
    for index, pointer in enumerate(pointers):
        check(hip.hipMalloc(byref(pointer), c_size_t(sizes[index])))
        if isinstance(buffers[index], bytes):
            check(hip.hipMemcpy(pointer, buffers[index], c_size_t(sizes[index]), 1))
    arguments = (c_void_p * len(pointers))(*pointers)
    size = c_size_t(ctypes.sizeof(arguments))
    extra = (c_void_p * 5)(1, ctypes.addressof(arguments), 2, ctypes.addressof(size), 3)
    check(hip.hipEventCreate(byref(start)) or hip.hipEventCreate(byref(stop)))
    check(hip[LAUNCH](function, work_items, 1, 1, block, 1, 1, c_size_t(0), None, None, extra, start, stop, 0))
    elapsed = ctypes.c_float()
    check(hip.hipEventElapsedTime(byref(elapsed), start, stop))
    return [ctypes.string_at(pointer, sizes[index]) for index, pointer in enumerate(pointers)], elapsed.value


def main():
    job = pickle.load(sys.stdin.buffer)
    code = job["code"] or compile_kernel(ctypes.CDLL(job["hiprtc"]), job["source"], job["headers"], job["options"])
    buffers, elapsed = launch(ctypes.CDLL(job["hip"]), code, job["buffers"], job["work_items"], job["block"])
    pickle.dump((code, buffers, elapsed), sys.stdout.buffer)


if __name__ == "__main__":
    main()
