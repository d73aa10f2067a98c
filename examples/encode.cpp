// Runs the bounded encoder of docs/static-models.md on MIGraphX's own API, with no Python and no rocmfix.
//
//     encode encoder.bounded.onnx 3 30 4
//
// It prints one line of numbers for each token.

#include <migraphx/migraphx.hpp>

#include <cstdint>
#include <filesystem>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

namespace fs = std::filesystem;

// A compile can take minutes, so the program is kept beside the model, where `fix --save-mxr` puts it too.
// It fits only this card and this release of MIGraphX. Delete it when either changes.
migraphx::program load_or_compile(const fs::path& model) {
    const fs::path saved = fs::path(model).replace_extension(".mxr");
    if (fs::exists(saved) && fs::last_write_time(saved) >= fs::last_write_time(model)) {
        return migraphx::load(saved.c_str());
    }
    migraphx::program program = migraphx::parse_onnx(model.c_str());
    migraphx::compile_options options;
    options.set_offload_copy(true); // the program then takes and returns host memory
    program.compile(migraphx::target("gpu"), options);

    const fs::path partial = fs::path(saved).concat(".partial");
    migraphx::save(program, partial.c_str());
    fs::rename(partial, saved);
    return program;
}

std::vector<std::vector<float>> encode(const migraphx::program& program, std::vector<std::int64_t> ids) {
    const auto shapes = program.get_parameter_shapes();
    const std::size_t room = shapes["ids"].lengths().at(1);
    if (ids.empty() || ids.size() > room) {
        throw std::runtime_error("this model takes 1 to " + std::to_string(room) + " tokens");
    }

    // Pad with zeros, and give the true size. MIGraphX copies neither buffer before the run.
    auto size = static_cast<std::int32_t>(ids.size());
    ids.resize(room, 0);
    migraphx::program_parameters inputs;
    inputs.add("ids", migraphx::argument(shapes["ids"], ids.data()));
    inputs.add("ids.size1", migraphx::argument(shapes["ids.size1"], &size));

    // The outputs have no names here. They come in the model's order: states, and then states.size1.
    const auto outputs = program.eval(inputs);
    const auto lengths = outputs[0].get_shape().lengths();
    const auto rows = static_cast<std::size_t>(*reinterpret_cast<const std::int32_t*>(outputs[1].data()));
    if (rows > lengths.at(1)) {
        throw std::runtime_error("the model marks its result as not valid");
    }

    // Crop. Every output of a model that rocmfix wrote lies in plain order.
    const auto* states = reinterpret_cast<const float*>(outputs[0].data());
    const std::size_t width = lengths.at(2);
    std::vector<std::vector<float>> cropped;
    for (std::size_t row = 0; row < rows; ++row) {
        cropped.emplace_back(states + row * width, states + (row + 1) * width);
    }
    return cropped;
}

int main(int count, char** words) try {
    if (count < 3) {
        throw std::runtime_error("usage: encode MODEL TOKEN...");
    }
    std::vector<std::int64_t> ids;
    for (int at = 2; at < count; ++at) {
        ids.push_back(std::stoll(words[at]));
    }
    for (const auto& row : encode(load_or_compile(words[1]), ids)) {
        for (const float value : row) {
            std::cout << value << ' ';
        }
        std::cout << '\n';
    }
} catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
}
