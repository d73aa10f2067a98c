#include "assembly.hpp"

#include "../common/gap.hpp"

namespace sim {
namespace {

// Such as `row_shr:4 bank_mask:0xe`.
dpp::Step parse_dpp_modifiers(const std::string& modifiers) {
    unsigned control = 0, row_mask = 0xf, bank_mask = 0xf;
    std::istringstream words(modifiers);
    for (std::string word; words >> word;) {
        const std::size_t colon = word.find(':');
        const std::string key = word.substr(0, colon);
        const auto number = static_cast<unsigned>(std::strtoul(word.c_str() + colon + 1, nullptr, 0));
        if (key == "row_shr")
            control = dpp::row_shift_right + number;
        else if (key == "row_bcast")
            control = number == 15 ? dpp::row_broadcast_15 : dpp::row_broadcast_31;
        else if (key == "row_mask")
            row_mask = number;
        else if (key == "bank_mask")
            bank_mask = number;
        else
            gap("a kernel's assembly has the unknown modifier ", word);
    }
    return {control, row_mask, bank_mask};
}

} // namespace

std::vector<AssemblyStep> parse_assembly(const std::string& source) {
    constexpr std::string_view in_place = " $0 $0 $0 row_", from_low_byte = " $0, $1 src0_sel:BYTE_0";
    std::vector<AssemblyStep> steps;
    std::istringstream lines(source);
    for (std::string line; std::getline(lines, line);) {
        const std::string mnemonic = line.substr(0, line.find(' ')), operands = line.substr(mnemonic.size());
        if (operands.starts_with(in_place)) {
            if (steps.empty() || steps.back().name != mnemonic + "_dpp")
                steps.push_back({mnemonic + "_dpp", {}});
            steps.back().chain.push_back(parse_dpp_modifiers(operands.substr(operands.find("row_"))));
        } else if (operands == from_low_byte) {
            steps.push_back({mnemonic, {}});
        } else if (mnemonic != "s_nop") {
            gap("a kernel has assembly of an unknown form: ", line);
        }
    }
    return steps;
}

} // namespace sim
